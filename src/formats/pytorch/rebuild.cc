// A pickle stores a tensor as a call of a function that rebuilds it. The order of each such function's arguments is
// defined by PyTorch's torch/_utils.py and torch/_tensor.py, and by NumPy's __reduce__ methods.
#include "formats/pytorch/rebuild.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "encodings/transcode.h"
#include "formats/pytorch/sparse.h"
#include "plan/format.h"
#include "tensor/dequantization.h"
#include "tensor/views.h"
#include "tensorferry/detail/torch_names.h"

namespace ferry::pytorch {
namespace {

using pickle::Node;
using Kind = Node::Kind;

constexpr std::string_view kRebuild = "torch._utils._rebuild_";
constexpr std::string_view kSubclass = "torch._tensor._rebuild_from_type";

// Returns a NumPy function's name without its module, which differs between versions. It is empty for other globals.
std::string_view numpy_function(std::string_view global) {
  return global.starts_with("numpy.") ? global.substr(global.rfind('.') + 1) : std::string_view();
}

std::optional<DType> dtype_named(std::string_view name) {
  const std::optional<Encoding> encoding = find_encoding(name);
  return encoding && !encoding->is_quantized() ? std::optional(encoding->dtype()) : std::nullopt;
}

// Returns the dtype for the argument of a pickled numpy.dtype, which is a code such as "f4" or a class of ml_dtypes.
std::optional<DType> numpy_dtype(std::string_view code) {
  if (code.starts_with("ml_dtypes.")) {
    const std::string_view name = code.substr(code.rfind('.') + 1);
    const std::optional<DType> dtype = dtype_named(name);
    return dtype && torch_name(*dtype) == name ? dtype : std::nullopt;
  }
  if (code == "b1") return DType::kBool;
  const auto width = parse_number<uint8_t>(code.substr(std::min<size_t>(code.size(), 1)));
  return width && code[0] >= 'a' ? dtype_named(fmt::format("{}{}", code[0], 8 * *width)) : std::nullopt;
}

// Returns the node's value if it is a non-negative integer.
std::optional<uint64_t> count_in(const Node& node) {
  if (node.kind != Node::Kind::kInteger || node.integer < 0) return std::nullopt;
  return static_cast<uint64_t>(node.integer);
}

// Negates a little-endian integer in two's complement.
void negate_integer(std::span<std::byte> number) {
  unsigned carry = 1;
  for (std::byte& byte : number) {
    carry += static_cast<unsigned>(~byte);
    byte = static_cast<std::byte>(carry);
    carry >>= 8;
  }
}

// Returns `base` negated, conjugated, both or neither, as torch's resolve_neg() and resolve_conj() would.
TensorDataPtr sign_flipped(const TensorDataPtr& base, bool negate, bool conjugate) {
  const Encoding encoding = base->encoding();
  const bool complex = is_complex(encoding);
  if (!negate && !(conjugate && complex)) return base;

  const bool has_sign_bit = complex || encoding.spec().kind == ferry::Kind::kFloat;
  const size_t width = encoding.block_bytes() / (complex ? 2 : 1);
  const auto flip = [=](const Box& /*box*/, std::span<const std::byte> in, std::span<std::byte> out) {
    std::ranges::copy(in, out.begin());
    for (size_t i = 0; i < out.size() / width; ++i) {
      if (negate == (complex && conjugate && i % 2 == 1)) continue;
      const std::span<std::byte> number = out.subspan(i * width, width);
      has_sign_bit ? static_cast<void>(number.back() ^= std::byte{0x80}) : negate_integer(number);
    }
  };
  return derived_view(base, encoding.dtype(), flip);
}

class Rebuilder {
 public:
  Rebuilder(const Source& source, const std::string& name, const FindStorage& find_storage)
      : source_(source), name_(name), find_storage_(find_storage) {}

  Rebuilt run(const Node& node) {
    Rebuilt result = of(node);
    result.copied = copied_;
    return result;
  }

 private:
  Rebuilt of(const Node& node) {
    if (const std::optional<StorageId> id = storage_id(node)) return view(*id, id->dtype, 0, {id->view_count}, {1});
    if (node.kind != Kind::kObject) malformed();
    return call(node.global(), *node.arguments, node.state);
  }

  [[noreturn]] void malformed() const {
    fail_in(source_, "the pickle's description of tensor {} is corrupt", quote(name_));
  }

  const Node& item(const Node& sequence, size_t index) const {
    if (index >= sequence.items.size()) malformed();
    return *sequence.items[index];
  }

  uint64_t count(const Node& node) const {
    if (!count_in(node)) malformed();
    return *count_in(node);
  }

  Shape counts(const Node& node) const {
    const Node& sequence = node.global() == "torch.Size" && node.arguments != nullptr ? item(*node.arguments, 0) : node;
    if (!sequence.is_sequence() || sequence.items.size() > kMaxRank) malformed();
    Shape numbers;
    for (const Node* number : sequence.items) numbers.push_back(count(*number));
    return numbers;
  }

  Rebuilt call(std::string_view function, const Node& arguments, const Node* state) {
    constexpr int kMostWrappers = 16;
    if (++calls_ > kMostWrappers) malformed();
    if (function.starts_with(kSubclass)) return call(item(arguments, 0).global(), item(arguments, 2), nullptr);
    if (!numpy_function(function).empty()) return numpy_array(numpy_function(function), arguments, state);

    const std::string_view what = function.starts_with(kRebuild) ? function.substr(kRebuild.size()) : function;
    if (what.starts_with("parameter") || what.starts_with("device_tensor_from_")) return of(item(arguments, 0));
    if (what == "tensor" || what == "tensor_v2") return with_flags(dense(arguments, nullptr), arguments, 6);
    if (what == "tensor_v3") return with_flags(dense(arguments, &item(arguments, 6)), arguments, 7);
    if (what == "qtensor") return quantized(arguments);
    if (what.starts_with("sparse")) return sparse(item(arguments, 0), item(arguments, 1));
    if (what.starts_with("meta_tensor"))
      return {.data = nullptr, .reason = "a tensor with no data", .holds_values = false};
    return {nullptr, fmt::format("a special kind of tensor ({})", what)};
  }

  // The arguments are (storage, offset, shape, strides, ...). If `dtype` is null, the storage's type is the tensor's.
  Rebuilt dense(const Node& arguments, const Node* dtype) const {
    const std::optional<StorageId> id = storage_id(item(arguments, 0));
    if (!id) malformed();
    const uint64_t offset = count(item(arguments, 1));
    Shape shape = counts(item(arguments, 2));
    const Shape strides = counts(item(arguments, 3));
    if (strides.size() != shape.size()) malformed();
    if (dtype == nullptr) return view(*id, id->dtype, offset, shape, strides);

    if (dtype->global() == "torch.float4_e2m1fn_x2" && id->dtype && !shape.empty()) {
      const TensorDataPtr pairs = view(*id, DType::kU8, offset, shape, strides).data;
      if (simplest(pairs)->shape().size() == 1 && elements_spanned(shape, strides) == element_count(shape)) {
        Storage storage = find_storage_(*id, name_);
        storage.offset += id->view_offset + offset;
        shape.back() *= 2;
        return {strided_data(shape, DType::kF4E2M1, std::move(storage))};
      }
    }
    const std::optional<DType> named = dtype_named(dtype->global());
    if (!named || Encoding(*named).block_values() != 1) return unknown(shape, dtype->global());
    return view(*id, named, offset, shape, strides);
  }

  Rebuilt unknown(const Shape& shape, std::string_view type) const {
    declared_nbytes(source_, name_, shape, kUnknownEncoding);
    return {unreadable_data(
        shape,
        fmt::format("{}: tensor {} has the type {}, which tensorferry does not read; leave it out with --exclude",
                    printable(source_.name()), quote(name_), quote(type)))};
  }

  Rebuilt view(const StorageId& id, std::optional<DType> dtype, uint64_t offset, const Shape& shape,
               const Shape& strides) const {
    if (!dtype || !id.dtype) return unknown(shape, id.type);
    const uint64_t width = Encoding(*dtype).block_bytes();
    const bool empty = declared_nbytes(source_, name_, shape, *dtype) == 0;
    const uint64_t start = empty ? 0 : saturating_mul(saturating_add(id.view_offset, offset), width);
    const uint64_t end = saturating_add(start, saturating_mul(elements_spanned(shape, strides), width));
    if (end > id.nbytes())
      fail_in(source_, "tensor {} reaches byte {} of a storage that has {}", quote(name_), end, id.nbytes());

    Storage storage = find_storage_(id, name_);
    storage.offset += start;
    storage.strides = strides;
    return {strided_data(shape, *dtype, std::move(storage))};
  }

  // PyTorch negates and conjugates lazily, by setting a flag and leaving the storage unchanged. This applies the flags
  // "neg" and "conj" from the dict that is the argument at `position`, if there is one.
  Rebuilt with_flags(Rebuilt tensor, const Node& arguments, size_t position) const {
    if (position >= arguments.items.size() || tensor.data->encoding() == kUnknownEncoding) return tensor;
    constexpr size_t kMostFlags = 16;  // One huge dict that all tensors share would take quadratic time.
    if (arguments.items[position]->entries.size() > kMostFlags) malformed();
    const auto flag = [&](std::string_view key) {
      const Node* value = arguments.items[position]->find(key);
      return value != nullptr && value->integer != 0;
    };
    return {sign_flipped(tensor.data, flag("neg"), flag("conj"))};
  }

  // The fifth argument is (scheme, scale, zero point), or (scheme, scales, zero points, axis).
  Rebuilt quantized(const Node& arguments) {
    const TensorDataPtr codes = dense(arguments, nullptr).data;
    if (codes->encoding() == kUnknownEncoding) return {codes};
    const Node& scheme = item(arguments, 4);
    const bool per_channel = scheme.items.size() > 3;
    const uint64_t axis = per_channel ? count(item(scheme, 3)) : 0;
    if (per_channel && axis >= codes->shape().size()) malformed();
    if (!can_transcode(codes->encoding(), DType::kF64)) throw FormatError("quantized codes must be integers");
    const Shape& shape = codes->shape();
    Shape table(shape.size(), 1);
    if (per_channel) table[axis] = shape[axis];
    const Tensor scales = numbers(item(scheme, 1), element_count(table));
    const Tensor zero_points = numbers(item(scheme, 2), element_count(table));
    // Each step has the precision of PyTorch's CPU kernels. They subtract a per-tensor zero point as an integer, which
    // f32 does exactly for 8-bit codes and f64 for wider ones. They multiply by per-channel scales in f64, unless the
    // zero points are f32.
    const bool subtracts_in_f64 = !per_channel && codes->encoding().block_bytes() > 1;
    const bool multiplies_in_f64 = per_channel && zero_points.encoding() != DType::kF32;
    const auto step = [&](Operation operation, const Tensor& operands, bool in_f64) {
      return broadcast_step(operation, reshape_view(operands.data(), table), shape, in_f64 ? DType::kF64 : DType::kF32);
    };
    return {dequantized_view({shape,
                              {codes, Codes::kUnpacked},
                              {step(Operation::kSubtract, zero_points, subtracts_in_f64),
                               step(Operation::kMultiply, scales, multiplies_in_f64)}})};
  }

  // `layout` is a call on a name such as "torch.sparse_csr". `parts` is (indices, values, shape, ...) for COO, and
  // (compressed indices, plain indices, values, shape) for the others.
  Rebuilt sparse(const Node& layout, const Node& parts) {
    if (layout.kind != Kind::kObject) malformed();
    const std::string& name = item(*layout.arguments, 0).text;
    const bool by_rows = name == "torch.sparse_csr" || name == "torch.sparse_bsr";
    const bool in_blocks = name == "torch.sparse_bsr" || name == "torch.sparse_bsc";
    const bool compressed = by_rows || in_blocks || name == "torch.sparse_csc";
    if (!compressed && name != "torch.sparse_coo") return {nullptr, "a sparse tensor of an unknown layout"};

    std::vector<Tensor> stored;
    uint64_t nbytes = 0;
    for (size_t i = 0; i < (compressed ? 3U : 2U); ++i) {
      const TensorDataPtr data = is_tensor(item(parts, i)) ? of(item(parts, i)).data : nullptr;
      if (!data || data->encoding() == kUnknownEncoding) return {nullptr, "a sparse tensor whose parts cannot be read"};
      nbytes = saturating_add(nbytes, stored.emplace_back(name_, data).nbytes());
    }
    // Reading loads all the indices and values into memory, and with strides of 0 a tiny file can declare any number.
    constexpr uint64_t kMostInflation = 64;
    if (nbytes / kMostInflation > source_.size()) return {nullptr, "a sparse tensor that is far larger than its file"};
    const Shape shape = counts(item(parts, stored.size()));
    // A huge and very sparse tensor, such as a large graph's adjacency matrix, would fill the disk if made dense.
    constexpr uint64_t kAlwaysDense = uint64_t{1} << 30;
    constexpr uint64_t kMostGrowth = 1000;
    if (const uint64_t dense = checked_nbytes(shape, stored.back().encoding()).value_or(kSaturated);
        dense > kAlwaysDense && dense / kMostGrowth > nbytes)
      return {nullptr,
              fmt::format("a sparse tensor of shape {}, which is too large to make dense", format_shape(shape))};
    const SparseParts sparse{
        shape,   stored.back(), stored[stored.size() - 2], compressed ? std::optional(stored[0]) : std::nullopt,
        by_rows, in_blocks};
    const TensorDataPtr data =
        dense_view(sparse, fmt::format("{}: tensor {}", printable(source_.name()), quote(name_)));
    if (!data) malformed();
    return {data};
  }

  // Returns `expected` numbers from a node that is a number, a list or a tensor.
  Tensor numbers(const Node& node, uint64_t expected) {
    if (is_tensor(node)) {
      const TensorDataPtr data = of(node).data;
      if (!data || element_count(data->shape()) != expected) malformed();
      if (!can_transcode(data->encoding(), DType::kF64) || data->encoding().block_values() != 1) malformed();
      return {name_, data};
    }
    if (expected != 1 && node.items.size() != expected) malformed();
    copied_ += expected * sizeof(double);
    std::vector<double> values;
    for (size_t i = 0; i < expected; ++i) {
      const Node& number = node.is_sequence() ? item(node, i) : node;
      if (number.kind != Kind::kFloat && number.kind != Kind::kInteger) malformed();
      values.push_back(number.kind == Kind::kFloat ? number.real : static_cast<double>(number.integer));
    }
    return Tensor::from_vector(name_, {expected}, std::move(values));
  }

  Rebuilt numpy_array(std::string_view function, const Node& arguments, const Node* state) {
    if (function == "scalar") return numpy_values({}, item(arguments, 0), false, item(arguments, 1));
    if (function == "_frombuffer") {
      const std::string& order = item(arguments, 3).text;
      const Shape stored = counts(item(arguments, 2));
      const Shape axes = order == "K" ? counts(item(arguments, 4)) : Shape();
      return numpy_values(stored, item(arguments, 1), order == "F", item(arguments, 0), axes);
    }
    if (state == nullptr || state->items.size() != 5) return {nullptr, "a special kind of NumPy array"};
    return numpy_values(counts(item(*state, 1)), item(*state, 2), item(*state, 3).integer != 0, item(*state, 4));
  }

  // `dtype` is a call of numpy.dtype on a code such as "f4", with the byte order in its state. `axes`, if given,
  // transposes the stored array.
  Rebuilt numpy_values(const Shape& shape, const Node& dtype, bool fortran_order, const Node& data,
                       const Shape& axes = {}) {
    const std::string_view code = dtype.kind == Kind::kObject && !dtype.arguments->items.empty()
                                      ? dtype.arguments->items[0]->text
                                      : std::string_view();
    const std::optional<DType> type = numpy_dtype(code);
    if (code.starts_with('O') && shape.size() <= 1)
      return {.data = nullptr, .reason = "a NumPy array of arrays", .objects = shape.empty() ? &item(data, 0) : &data};
    if (code.starts_with('U') && shape.size() <= 1 && dtype.state != nullptr) {
      if (std::optional<Value> strings = numpy_strings(shape, code, item(*dtype.state, 1).text == ">", data))
        return {.data = nullptr, .strings = std::move(strings)};
    }
    if (!type || dtype.state == nullptr) {
      // A scalar date, duration or byte string is taken for a setting of the training run, and not for weights. So an
      // output without it still counts as complete.
      const bool is_setting = shape.empty() && code.find_first_of("MmS") == 0 && !code.starts_with("ml_dtypes.");
      return {.data = nullptr,
              .reason = fmt::format("a NumPy array of the type {}", quote(code)),
              .holds_values = !is_setting};
    }

    std::vector<std::byte> bytes = bytes_in(data);
    copied_ += bytes.size();
    if (declared_nbytes(source_, name_, shape, *type) != bytes.size()) malformed();
    Storage storage{plain_extent(memory_source(std::move(bytes))), 0,
                    fortran_order ? column_major_strides(shape) : Shape(), item(*dtype.state, 1).text == ">"};
    if (axes.empty()) return {strided_data(shape, *type, std::move(storage))};

    const Shape reversed_strides = column_major_strides({shape.rbegin(), shape.rend()});
    Shape transposed;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (axes.size() != shape.size() || std::ranges::count(axes, axis) != 1) malformed();
    }
    for (const uint64_t axis : shape.empty() ? Shape() : axes) {
      transposed.push_back(shape[axis]);
      storage.strides.push_back(reversed_strides[shape.size() - 1 - axis]);
    }
    return {strided_data(transposed, *type, std::move(storage))};
  }

  // NumPy's type "U8" stores each string as 8 code points of UTF-32, padded with zeros. Returns nothing if the code
  // points are not valid Unicode.
  std::optional<Value> numpy_strings(const Shape& shape, std::string_view code, bool big_endian, const Node& data) {
    const std::vector<std::byte> bytes = bytes_in(data);
    const uint64_t length = parse_number<uint32_t>(code.substr(1)).value_or(0);
    const uint64_t count = element_count(shape);
    if (saturating_mul(count, 4 * length) != bytes.size() || (length == 0 && count > 1)) malformed();
    copied_ += bytes.size() + count * sizeof(std::string);
    for (size_t at = 0; at < bytes.size(); at += 4) {
      const uint32_t unit = big_endian ? byte_swapped(load<uint32_t>(&bytes[at])) : load<uint32_t>(&bytes[at]);
      if (unit > 0x10FFFF || (unit >= 0xD800 && unit < 0xE000)) return std::nullopt;
    }
    const std::string all =
        to_utf8({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, big_endian ? "UTF-32BE" : "UTF-32LE");
    std::vector<std::string> strings;
    for (std::string_view rest = all; strings.size() < count;) {
      const std::string_view padded = first_code_points(rest, length);
      strings.emplace_back(padded.substr(0, padded.find_last_not_of('\0') + 1));
      rest.remove_prefix(padded.size());
    }
    return shape.empty() ? Value(std::move(strings[0])) : Value(std::move(strings));
  }

  // Returns the contents of a bytes object. Pickle protocol 2 stores one as a call of _codecs.encode(text, "latin1").
  std::vector<std::byte> bytes_in(const Node& node) const {
    if (node.kind != Kind::kObject) return {bytes_of(node.text).begin(), bytes_of(node.text).end()};
    std::vector<std::byte> bytes;
    if (node.global() != "_codecs.encode") return bytes;  // The only other call is the empty bytes().
    for (std::string_view text = item(*node.arguments, 0).text; !text.empty();) {
      const CodePoint next = first_code_point(text);
      bytes.push_back(static_cast<std::byte>(next.value));
      text.remove_prefix(next.length);
    }
    return bytes;
  }

  const Source& source_;
  const std::string& name_;
  const FindStorage& find_storage_;
  int calls_ = 0;
  uint64_t copied_ = 0;
};

std::optional<DType> dtype_of_storage(std::string_view global) {
  using enum DType;
  constexpr std::pair<std::string_view, DType> kTypes[] = {
      {"FloatStorage", kF32},   {"DoubleStorage", kF64}, {"HalfStorage", kF16},         {"BFloat16Storage", kBF16},
      {"LongStorage", kI64},    {"IntStorage", kI32},    {"ShortStorage", kI16},        {"CharStorage", kI8},
      {"ByteStorage", kU8},     {"BoolStorage", kBool},  {"ComplexFloatStorage", kC64}, {"ComplexDoubleStorage", kC128},
      {"QInt8Storage", kI8},    {"QUInt8Storage", kU8},  {"QInt32Storage", kI32},       {"UntypedStorage", kU8},
      {"_UntypedStorage", kU8},
  };
  for (const auto& [name, dtype] : kTypes) {
    if (global.substr(global.rfind('.') + 1) == name) return dtype;
  }
  return std::nullopt;
}

}  // namespace

bool is_tensor(const Node& node) {
  if (node.kind != Kind::kObject) return storage_id(node).has_value();
  const std::string_view numpy = numpy_function(node.global());
  return node.global().starts_with(kRebuild) || node.global().starts_with(kSubclass) || numpy == "_reconstruct" ||
         numpy == "scalar" || numpy == "_frombuffer" || numpy == "_mareconstruct";
}

Rebuilt rebuild(const Node& node, const Source& source, const std::string& name, const FindStorage& find_storage) {
  return Rebuilder(source, name, find_storage).run(node);
}

uint64_t StorageId::nbytes() const { return saturating_mul(count, Encoding(dtype.value()).block_bytes()); }

std::optional<StorageId> storage_id(const Node& node) {
  constexpr size_t kLongestKey = 1000;
  if (node.kind != Node::Kind::kPersistent) return std::nullopt;
  const std::vector<Node*>& id = node.arguments->items;
  if (id.size() < 5 || id[0]->text != "storage" || id[2]->text.size() > kLongestKey || !count_in(*id[4]))
    return std::nullopt;

  StorageId storage{id[2]->text, std::string(id[1]->global()), dtype_of_storage(id[1]->global()), *count_in(*id[4])};
  storage.view_count = storage.count;
  if (id.size() > 5 && id[5]->items.size() == 3) {
    storage.view_offset = count_in(*id[5]->items[1]).value_or(kSaturated);
    storage.view_count = count_in(*id[5]->items[2]).value_or(kSaturated);
  }
  return storage;
}

}  // namespace ferry::pytorch
