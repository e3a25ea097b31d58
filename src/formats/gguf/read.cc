#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/limits.h"
#include "encodings/spec.h"
#include "formats/gguf/edit.h"
#include "formats/gguf/gguf.h"
#include "tensor/archive_details.h"
#include "tensor/geometry.h"
#include "tensor/strided.h"
#include "tensor/value.h"

namespace ferry::gguf {
namespace {

struct TensorInfo {
  std::string name;
  Shape shape;
  uint32_t type = 0;
  Encoding encoding = kUnknownEncoding;
  uint64_t offset = 0;
  uint64_t nbytes = 0;
};

void read_version(Cursor& in) {
  auto version = in.number<uint32_t>("the GGUF version");
  if (version != 0 && (version & 0xFFFF) == 0) {
    in.set_big_endian(true);
    version = byte_swapped(version);
  }
  if (version == 1)
    in.fail<UnsupportedError>("GGUF version 1 is obsolete, and ggml no longer reads it; get a newer file");
  if (version != 2 && version != 3) in.fail<UnsupportedError>("GGUF version {} is unknown; 2 and 3 are read", version);
}

Metadata read_metadata(Cursor& in, uint64_t count, const Limits& limits) {
  constexpr uint64_t kSmallestEntry = 13;
  in.require(saturating_mul(count, kSmallestEntry), "the metadata");
  Metadata metadata;
  for (uint64_t i = 0; i < count; ++i) {
    std::string key = read_string(in, "the name of a key");
    if (metadata.find(key) != nullptr) in.fail("the key {} appears twice", quote(key));
    Value value = read_value(in, key, limits);
    metadata.set(std::move(key), std::move(value));
  }
  return metadata;
}

uint64_t alignment_of(const Source& source, const Metadata& metadata) {
  const Value* value = metadata.find(kAlignmentKey);
  if (value == nullptr) return kDefaultAlignment;
  const auto* alignment = value->get_if<uint32_t>();
  if (alignment == nullptr || !std::has_single_bit(*alignment)) {
    fail_in(source, "{} must be a u32 power of two, not the {} {}", kAlignmentKey, value->type_name(),
            quote(value->to_json()));
  }
  return *alignment;
}

TensorInfo read_tensor_info(Cursor& in, const Source& source) {
  TensorInfo info;
  info.name = read_string(in, "the name of a tensor");
  const std::string what = "the description of tensor " + quote(info.name);
  const auto rank = in.number<uint32_t>(what);
  if (rank > kMaxRank) in.fail("tensor {} has {} dimensions; the limit is {}", quote(info.name), rank, kMaxRank);
  info.shape.resize(rank);
  for (size_t axis = rank; axis-- > 0;) info.shape[axis] = in.number<uint64_t>(what);  // Stored innermost first.
  info.type = in.number<uint32_t>(what);
  info.offset = in.number<uint64_t>(what);
  info.encoding = encoding_for(types(), info.type).value_or(kUnknownEncoding);
  info.nbytes = declared_nbytes(source, info.name, info.shape, info.encoding);
  return info;
}

// Forks of llama.cpp used type 43 for smaller types of their own before ggml assigned it to F8_E4M3. If a tensor of
// that type would run into the next tensor, the file is from a fork, and all such tensors get the unknown encoding.
void detect_forked_type(std::vector<TensorInfo>& infos, uint64_t data_size) {
  const auto is_contested = [](const TensorInfo& info) { return info.encoding == DType::kF8E4M3; };
  if (std::ranges::none_of(infos, is_contested)) return;
  std::vector<uint64_t> starts;
  starts.reserve(infos.size());
  for (const TensorInfo& info : infos) starts.push_back(info.offset);
  std::ranges::sort(starts);
  const bool overruns = std::ranges::any_of(infos, [&](const TensorInfo& info) {
    const auto next = std::ranges::upper_bound(starts, info.offset);
    return is_contested(info) && next != starts.end() && *next <= data_size && info.nbytes > *next - info.offset;
  });
  for (TensorInfo& info : infos) {
    if (overruns && is_contested(info)) info = {info.name, info.shape, info.type, kUnknownEncoding, info.offset};
  }
}

void check_fit(const Source& source, const std::vector<TensorInfo>& infos, uint64_t data_start) {
  CutFinder cuts(source);
  for (const TensorInfo& info : infos) {
    if (info.nbytes != 0) cuts.note(info.name, saturating_add(saturating_add(data_start, info.offset), info.nbytes));
  }
  cuts.check();
}

// Two tensors may share all of their bytes, as tied weights could. A partial overlap means that the file is damaged.
void check_overlaps(const Source& source, const std::vector<TensorInfo>& infos) {
  std::vector<const TensorInfo*> sorted;
  for (const TensorInfo& info : infos) {
    if (info.nbytes != 0) sorted.push_back(&info);
  }
  std::ranges::stable_sort(sorted, {}, &TensorInfo::offset);
  for (size_t i = 1; i < sorted.size(); ++i) {
    const TensorInfo& a = *sorted[i - 1];
    const TensorInfo& b = *sorted[i];
    if (b.offset < a.offset + a.nbytes && (a.offset != b.offset || a.nbytes != b.nbytes || a.type != b.type)) {
      fail_in(source, "the data of tensors {} and {} overlap", quote(a.name), quote(b.name));
    }
  }
}

Archive open_file(const OpenContext& context) {
  const Source& source = *context.source;
  const Limits& limits = context.options.limits;
  const std::string where = source.name();
  Cursor in(source, kMagic.size(), [&](uint64_t reach) { check_metadata_size(limits, where, reach); });
  read_version(in);
  const auto tensor_count = in.number<uint64_t>("the GGUF header");
  const auto key_count = in.number<uint64_t>("the GGUF header");
  check_tensor_count(limits, where, tensor_count);

  Archive archive{.metadata = read_metadata(in, key_count, limits)};
  std::vector<TensorInfo> infos;
  for (uint64_t i = 0; i < tensor_count; ++i) infos.push_back(read_tensor_info(in, source));
  const uint64_t data_start = round_up(in.position(), alignment_of(source, archive.metadata));
  detect_forked_type(infos, source.size() - std::min(source.size(), data_start));
  check_fit(source, infos, data_start);
  check_overlaps(source, infos);

  const auto extent = plain_extent(context.source);
  for (TensorInfo& info : infos) {
    const auto data =
        info.encoding != kUnknownEncoding
            ? strided_data(std::move(info.shape), info.encoding,
                           {.extent = extent, .offset = data_start + info.offset, .big_endian = in.big_endian()})
            : unreadable_data(
                  std::move(info.shape),
                  fmt::format("{}: tensor {} has the unknown type {}, which may be retired, new, or from a fork "
                              "of llama.cpp; leave it out with --exclude",
                              printable(where), quote(info.name), info.type));
    add_tensor(context, archive, {std::move(info.name), data});
  }
  return archive;
}

// Adds the tensors of the other files of a split model to those of the first.
void merge_splits(const OpenContext& context, Archive& archive, uint64_t count) {
  const Source& source = *context.source;
  const uint64_t own_index = as_count(archive.metadata.find(kSplitIndexKey)).value_or(0);
  // The other files are assumed to spell the extension in the same case as this file.
  const std::string ending = lower_case(context.file_name).ends_with(kExtension)
                                 ? context.file_name.substr(context.file_name.size() - kExtension.size())
                                 : std::string(kExtension);
  const std::string suffix = shard_name("", own_index, count, ending);
  const bool conventional = context.file_name.ends_with(suffix);
  const std::string stem =
      conventional ? context.file_name.substr(0, context.file_name.size() - suffix.size()) : "NAME";
  if (own_index != 0 || !conventional) {
    fail_in(source,
            "this is file {} of a GGUF split in {}; open the first, which must be named {}, with the others beside it",
            own_index + 1, count, printable(shard_name(stem, 0, count, kExtension)));
  }

  constexpr uint64_t kMostExpected = 1024;
  std::vector<std::string> names;
  for (uint64_t index = 1; index < std::min(count, kMostExpected); ++index)
    names.push_back(shard_name(stem, index, count, ending));
  if (context.expect_parts) context.expect_parts(names);
  for (uint64_t index = 1; index < count; ++index) {
    const std::string name = shard_name(stem, index, count, ending);
    const Archive part = context.open_part(name);
    if (as_count(part.metadata.find(kSplitIndexKey)) != index ||
        as_count(part.metadata.find(kSplitCountKey)) != count) {
      fail_in(source, "{} is not file {} of {} of a split GGUF, by its own keys", quote(name), index + 1, count);
    }
    edit_details(archive).shard_starts.push_back(archive.tensors.size());
    for (const Tensor& tensor : part.tensors) add_tensor(context, archive, tensor);
  }
  const uint64_t declared = as_count(archive.metadata.find(kSplitTensorsKey)).value_or(archive.tensors.size());
  if (declared != archive.tensors.size()) {
    fail_in(source, "the split files hold {} tensors, not the {} declared; they may be of different models",
            archive.tensors.size(), declared);
  }
}

}  // namespace

HeaderMap map_header(const Source& source, const Limits& limits) {
  Cursor in(source, kMagic.size());
  read_version(in);
  const auto tensor_count = in.number<uint64_t>("the GGUF header");
  const auto key_count = in.number<uint64_t>("the GGUF header");
  std::vector<uint64_t> key_starts{in.position()};
  for (uint64_t i = 0; i < key_count; ++i) {
    read_value(in, read_string(in, "the name of a key"), limits);
    key_starts.push_back(in.position());
  }
  for (uint64_t i = 0; i < tensor_count; ++i) read_tensor_info(in, source);
  return {in.big_endian(), std::move(key_starts), in.position()};
}

Archive open(const OpenContext& context) {
  Archive archive = open_file(context);
  // A file that llama-gguf-split merged still has the split.* keys, with a split.count of 0.
  const uint64_t count = as_count(archive.metadata.find(kSplitCountKey)).value_or(0);
  if (count > 1 && context.open_part) {
    merge_splits(context, archive, count);
    for (const std::string_view key : kSplitKeys) archive.metadata.erase(key);
  }
  if (!context.options.parts && context.open_part) restore_shapes(*context.source, archive);
  return archive;
}

}  // namespace ferry::gguf
