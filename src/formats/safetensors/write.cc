// Writes the same bytes as the official writer, except that the metadata keys are sorted and not in random order.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/fail.h"
#include "base/json.h"
#include "base/names.h"
#include "formats/safetensors/safetensors.h"
#include "tensor/value.h"

namespace ferry::safetensors {
namespace {

constexpr std::string_view kExtension = ".safetensors";

std::string literal(std::string_view text) { return json_string(text, JsonEscapes::kRequired); }

bool is_text(const Value& value) {
  if (const auto* text = value.get_if<std::string>()) return is_utf8(*text);
  if (const auto* texts = value.get_if<std::vector<std::string>>()) return std::ranges::all_of(*texts, is_utf8);
  const auto* arrays = value.get_if<std::vector<Value>>();
  return arrays == nullptr || std::ranges::all_of(*arrays, is_text);
}

// Returns the JSON of the header's first member, "__metadata__", or "" if there is no metadata.
std::string metadata_member(const Metadata& metadata, const PlanOptions& options) {
  check_is_text(metadata, options);
  std::map<std::string_view, std::string> members;
  for (const auto& [key, value] : metadata) members[key] = literal(key) + ':' + literal(as_text(value));
  std::string out;
  for (const auto& [key, member] : members) (out += out.empty() ? literal(kMetadataKey) + ":{" : ",") += member;
  return out.empty() ? out : out + '}';
}

// Plans one file. `metadata` may be large, so all shards share one copy.
Layout plan_file(std::vector<OutputTensor> tensors, const std::shared_ptr<const std::string>& metadata) {
  std::ranges::sort(tensors, [](const OutputTensor& a, const OutputTensor& b) {
    return a.encoding == b.encoding ? a.name() < b.name() : row_for(types(), a.encoding) > row_for(types(), b.encoding);
  });

  std::string json;  // The part of the header after the metadata.
  uint64_t offset = 0;
  for (const OutputTensor& tensor : tensors) {
    if (tensor.name() == kMetadataKey || !is_utf8(tensor.name())) {
      fail<UnsupportedError>("safetensors cannot hold a tensor named {}; change the name with --rename",
                             quote(tensor.name()));
    }
    json += fmt::format(R"({}{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                        json.empty() && metadata->empty() ? "" : ",", literal(tensor.name()),
                        row_for(types(), tensor.encoding)->code, fmt::join(tensor.source.shape(), ","), offset,
                        offset + tensor.nbytes());
    offset += tensor.nbytes();
  }
  json += '}';
  const uint64_t size = round_up(1 + metadata->size() + json.size(), 8);
  json.resize(size - 1 - metadata->size(), ' ');
  if (size > kLargestHeader) {
    fail<LimitError>("the safetensors header would be {}, over the format's limit of {}; use {}GGUF", format_size(size),
                     format_size(kLargestHeader), metadata->size() < kLargestHeader ? "--max-shard-size, or " : "");
  }

  Layout layout;
  layout.tensors = std::move(tensors);
  layout.gap_size = [size](size_t index, uint64_t /*offset*/) { return index == 0 ? sizeof size + size : 0; };
  layout.gap_bytes = [size, metadata, json = std::move(json)](size_t index, std::span<const Placed> /*placed*/) {
    std::string header;
    if (index != 0) return header;
    put<uint64_t>(header, size);
    return std::move(header) + '{' + *metadata + json;
  };
  return layout;
}

// Returns the shard index, formatted as huggingface_hub writes it.
std::string index_of(const std::vector<OutputFile>& shards) {
  std::map<std::string_view, std::string_view> files;
  uint64_t total_size = 0;
  for (const OutputFile& shard : shards) {
    total_size += shard.layout.data_size();
    for (const OutputTensor& tensor : shard.layout.tensors) files[tensor.name()] = shard.name;
  }
  std::string members;
  for (const auto& [name, file] : files) {
    members += fmt::format("{}    {}: {}", members.empty() ? "" : ",\n", json_string(name), json_string(file));
  }
  return fmt::format("{{\n  \"metadata\": {{\n    \"total_size\": {}\n  }},\n  \"weight_map\": {{\n{}\n  }}\n}}\n",
                     total_size, members);
}

}  // namespace

void check_is_text(const Metadata& metadata, const StageOptions& options) {
  std::vector<std::string> altered;
  for (const auto& [key, value] : metadata) {
    if (!is_utf8(key) || !is_text(value)) altered.push_back(key);
  }
  if (!altered.empty()) {
    inexact(options, "safetensors holds only UTF-8, so other bytes become U+FFFD in the metadata {}",
            quote_some(altered));
  }
}

std::vector<OutputFile> plan(PlanRequest request) {
  const auto metadata = std::make_shared<const std::string>(metadata_member(request.metadata, request.options));
  if (request.options.max_shard_size != 0) {
    // Sorting by name keeps each layer together, and makes the shards independent of the input's order.
    std::ranges::stable_sort(request.tensors, natural_less, [](const OutputTensor& tensor) -> const std::string& {
      return tensor.part_of ? tensor.part_of->source.name() : tensor.name();
    });
  }
  auto shards = split_into_shards(std::move(request.tensors), request.options);

  std::vector<OutputFile> files;
  for (size_t i = 0; i < shards.size(); ++i) {
    files.push_back(
        {shard_name(request.stem, i, shards.size(), kExtension), plan_file(std::move(shards[i]), metadata)});
  }
  if (files.size() > 1)
    files.push_back({request.stem + ".safetensors.index.json", layout_with_header(index_of(files))});
  return files;
}

}  // namespace ferry::safetensors
