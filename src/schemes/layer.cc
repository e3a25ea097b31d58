#include "schemes/layer.h"

#include <algorithm>

#include "base/bytes.h"
#include "encodings/spec.h"

namespace ferry::schemes {
namespace {

constexpr std::string_view kWeight = "weight";

constexpr std::string_view kKnownMethods[] = {
    "",    "gptq",       "awq",   "auto-round", "intel/auto-round",   "bitsandbytes", "bits-and-bytes",
    "fp8", "fbgemm-fp8", "mxfp4", "mxfp8",      "compressed-tensors", "sparseml",     "mlx",
};

bool ends_in_word(std::string_view name, std::string_view word) {
  return name.ends_with(word) && (name.size() == word.size() || name[name.size() - word.size() - 1] == '.');
}

std::string replace_end(std::string_view name, std::string_view end, std::string_view with) {
  return std::string(name.substr(0, name.size() - end.size())).append(with);
}

}  // namespace

std::string name_of_part(std::string_view weight, PartName part) {
  if (part.starts_with('*')) return replace_end(weight, "", part.substr(1));
  return ends_in_word(weight, kWeight) ? replace_end(weight, kWeight, part) : "";
}

std::string name_of_weight(std::string_view name, PartName part) {
  if (part.starts_with('*')) return name.ends_with(part.substr(1)) ? replace_end(name, part.substr(1), "") : "";
  return ends_in_word(name, part) ? replace_end(name, part, kWeight) : "";
}

bool is_integer(Encoding encoding) {
  return encoding.spec().kind == Kind::kSigned || encoding.spec().kind == Kind::kUnsigned;
}

bool is_float8(Encoding encoding) {
  using enum DType;
  return encoding == kF8E4M3 || encoding == kF8E5M2 || encoding == kF8E4M3Fnuz || encoding == kF8E5M2Fnuz;
}

Checkpoint::Checkpoint(const Archive& archive, OpenBeside open, const OpenOptions& options)
    : archive_(archive),
      open_(std::move(open)),
      options_(options),
      override_(parse_override(options)),
      has_inverse_scales_(std::ranges::any_of(
          archive.tensors, [](const Tensor& tensor) { return tensor.name().ends_with("weight_scale_inv"); })) {}

const Settings& Checkpoint::settings() {
  if (settings_) return *settings_;
  try {
    return settings_.emplace(open_, archive_.metadata, override_, limits());
  } catch (const RemoteError&) {
    throw;
  } catch (const Error& error) {
    settings_error_ = error.what();
  }
  return settings_.emplace();
}

std::string Layer::module() const { return name_.ends_with(".weight") ? replace_end(name_, ".weight", "") : name_; }

bool Layer::is_foreign() const {
  const std::string& method = settings().method();
  return !method.starts_with("modelopt") && std::ranges::count(kKnownMethods, method) == 0;
}

const Tensor* Layer::find(PartName part) const {
  const std::string name = name_of_part(name_, part);
  return name.empty() ? nullptr : checkpoint_.tensors().find(name);
}

bool Layer::has(PartName part, std::initializer_list<DType> types) const {
  const Tensor* tensor = find(part);
  return tensor != nullptr && std::ranges::any_of(types, [&](DType type) { return tensor->encoding() == type; });
}

void Layer::recognize(std::string_view layout) {
  layout_ = layout;
  checkpoint_.settings();
  if (!checkpoint_.settings_error().empty()) throw FormatError(checkpoint_.settings_error());
}

void Layer::refuse(std::string_view layout) {
  layout_ = layout;
  throw UnsupportedError("tensorferry does not decode this layout");
}

const Tensor* Layer::take(PartName part) {
  const Tensor* tensor = find(part);
  return tensor == nullptr ? nullptr : &take(*tensor);
}

const Tensor& Layer::take(const Tensor& part) {
  if (part.size() == 0) fail<FormatError>("its part {} is empty", quote(part.name()));
  if (std::ranges::count(taken_, &part) == 0) taken_.push_back(&part);
  return part;
}

const Tensor& Layer::require(PartName part) {
  if (const Tensor* tensor = take(part)) return *tensor;
  fail<FormatError>("its part {} is missing; if this is one shard of several, give their folder",
                    quote(name_of_part(name_, part)));
}

const Tensor& Layer::require(PartName part, std::initializer_list<DType> types) {
  const Tensor& tensor = require(part);
  if (has(part, types)) return tensor;
  fail<FormatError>("its part {} is {}, not {}", quote(tensor.name()), tensor.encoding().name(),
                    dtype_name(*types.begin()));
}

const Tensor& Layer::require_integers(PartName part) {
  using enum DType;
  return require(part, {kI32, kU32, kI64, kU64, kI16, kU16, kI8, kU8});
}

const Tensor& Layer::require_floats(PartName part) {
  using enum DType;
  return require(part, {kF32, kF16, kBF16, kF64, kF8E4M3, kF8E5M2, kF8E4M3Fnuz, kF8E5M2Fnuz, kF8E8M0});
}

void check_shape(const Tensor& part, const Shape& expected) {
  if (part.shape() == expected) return;
  fail<FormatError>("its part {} has shape {}, where the others call for {}", quote(part.name()),
                    format_shape(part.shape()), format_shape(expected));
}

void check_rank(const Tensor& part, size_t least, size_t most) {
  if (part.shape().size() >= least && part.shape().size() <= most) return;
  fail<FormatError>("its part {} has shape {}, but needs {}{} dimensions", quote(part.name()),
                    format_shape(part.shape()), most == kMaxRank ? "at least " : "", least);
}

Json Layer::read_json(PartName part) {
  constexpr uint64_t kLongest = 16 << 10;
  const Tensor& tensor = require(part, {DType::kU8});
  if (tensor.size() > kLongest) fail<FormatError>("its part {} is too long to be settings", quote(tensor.name()));
  std::string text(tensor.size(), ' ');
  tensor.read(DType::kU8, writable_bytes_of(text));
  return parse_json_file(std::move(text), "its part " + quote(tensor.name()), checkpoint_.limits());
}

}  // namespace ferry::schemes
