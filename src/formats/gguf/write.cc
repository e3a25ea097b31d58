// Writes version 3, little-endian, with the tensors packed in order as ggml demands.
#include <algorithm>
#include <bit>
#include <limits>

#include "base/arithmetic.h"
#include "formats/gguf/gguf.h"
#include "tensor/value.h"

namespace ferry::gguf {
namespace {

constexpr uint32_t kVersion = 3;

// Returns the alignment, and rewrites any general.alignment key as the u32 that readers require. That key is a string
// if the metadata came through safetensors, which holds only strings.
uint32_t settle_alignment(Metadata& metadata) {
  const Value* value = metadata.find(kAlignmentKey);
  if (value == nullptr) return kDefaultAlignment;
  const auto* text = value->get_if<std::string>();
  const uint64_t alignment = (text != nullptr ? parse_number<uint64_t>(*text) : as_count(value)).value_or(0);
  if (!std::has_single_bit(alignment) || alignment > std::numeric_limits<uint32_t>::max()) {
    fail<UnsupportedError>("{} must be a power of two, not {}; set it with --metadata", kAlignmentKey,
                           quote(text != nullptr ? *text : value->to_json()));
  }
  metadata.set(std::string(kAlignmentKey), static_cast<uint32_t>(alignment));
  return static_cast<uint32_t>(alignment);
}

// Returns the start of a file, up to its table of tensors.
std::string keys_and_values(const Metadata& metadata, uint64_t tensor_count, size_t capacity) {
  std::string header(kMagic);
  header.reserve(capacity);
  put<uint32_t>(header, kVersion);
  put<uint64_t>(header, tensor_count);
  put<uint64_t>(header, metadata.size());
  for (const auto& [key, value] : metadata) {
    write_string(header, key);
    write_value(header, value);
  }
  return header;
}

std::string tensor_table(std::span<const OutputTensor> tensors, uint32_t alignment) {
  std::string table;
  uint64_t offset = 0;
  for (const OutputTensor& tensor : tensors) {
    const Shape& shape = tensor.source.shape();
    write_string(table, tensor.name());
    put<uint32_t>(table, static_cast<uint32_t>(shape.size()));
    for (size_t axis = shape.size(); axis-- > 0;) put<uint64_t>(table, shape[axis]);
    put<uint32_t>(table, row_for(types(), tensor.encoding)->code);
    put<uint64_t>(table, offset);
    offset += round_up(tensor.nbytes(), alignment);
  }
  return table;
}

// The layout keeps the metadata and not its bytes. A vocabulary takes megabytes, and the files of a set share its
// values.
Layout plan_file(std::vector<OutputTensor> tensors, const Metadata& metadata, uint32_t alignment) {
  std::string table = tensor_table(tensors, alignment);
  const size_t size = keys_and_values(metadata, tensors.size(), 0).size() + table.size();
  Layout layout;
  layout.tensors = std::move(tensors);
  layout.gap_size = [size, alignment](size_t index, uint64_t offset) {
    return index == 0 ? round_up(size, alignment) : padding_for(offset, alignment);
  };
  layout.gap_bytes = [metadata, table = std::move(table), size](size_t index, std::span<const Placed> placed) {
    return index == 0 ? keys_and_values(metadata, placed.size(), size) + table : std::string();
  };
  return layout;
}

}  // namespace

std::vector<OutputFile> plan(PlanRequest request) {
  Metadata metadata = request.metadata;
  const uint32_t alignment = settle_alignment(metadata);
  const size_t tensor_count = request.tensors.size();
  auto shards = split_into_shards(std::move(request.tensors), request.options);
  if (shards.size() > std::numeric_limits<uint16_t>::max()) {
    fail<UnsupportedError>("GGUF cannot be split into {} files; raise --max-shard-size", with_commas(shards.size()));
  }
  // The source's split keys describe other files, and would make the new files unreadable.
  if (shards.size() > 1 || as_count(metadata.find(kSplitCountKey)) != 0) {
    for (const std::string_view key : kSplitKeys) metadata.erase(key);
  }

  std::vector<OutputFile> files;
  for (size_t i = 0; i < shards.size(); ++i) {
    if (i == 1) metadata = {};
    if (i == 1 && alignment != kDefaultAlignment) metadata.set(std::string(kAlignmentKey), alignment);
    if (shards.size() > 1) {
      metadata.set(std::string(kSplitIndexKey), static_cast<uint16_t>(i));
      metadata.set(std::string(kSplitCountKey), static_cast<uint16_t>(shards.size()));
      metadata.set(std::string(kSplitTensorsKey), static_cast<int32_t>(tensor_count));
    }
    files.push_back(
        {shard_name(request.stem, i, shards.size(), kExtension), plan_file(std::move(shards[i]), metadata, alignment)});
  }
  // The first shard, which readers open, is committed last.
  std::rotate(files.begin(), files.begin() + 1, files.end());
  return files;
}

}  // namespace ferry::gguf
