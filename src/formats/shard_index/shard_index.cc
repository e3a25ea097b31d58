#include "formats/shard_index/shard_index.h"

#include <map>
#include <unordered_map>

#include "base/fail.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/names.h"
#include "io/config_file.h"
#include "io/paths.h"
#include "tensor/archive_details.h"

namespace ferry::shard_index {
namespace {

bool probe(std::string_view head) { return trimmed(text_file_as_utf8(std::string(head))).starts_with('{'); }

Json read_weight_map(const OpenContext& context) {
  const Source& source = *context.source;
  const Limits& limits = context.options.limits;
  Json root = parse_json_file(read_whole(source, limits), source.name(), limits);
  for (Json& member : root.items) {
    if (member.key != "weight_map" || member.kind != Json::Kind::kObject) continue;
    check_tensor_count(limits, source.name(), member.items.size());
    return std::move(member);
  }
  fail_in(source,
          "this is JSON, but not a shard index, as it has no \"weight_map\"; give the weights' file or their folder");
}

Archive open(const OpenContext& context) {
  const Source& source = *context.source;
  const Json weight_map = read_weight_map(context);
  if (!context.open_part) fail_in(source, "a shard cannot be an index itself");

  std::unordered_map<std::string, std::string> file_of;
  std::map<std::string, Archive, decltype(&natural_less)> shards(natural_less);
  std::vector<std::string> paths;  // In the order in which the index first names them.
  for (const Json& entry : weight_map.items) {
    if (entry.kind != Json::Kind::kString)
      fail_in(source, "the shard of tensor {} is not a file name", quote(entry.key));
    const std::optional<std::string> path = path_inside("", entry.text);
    if (!path) fail_in(source, "the shard {} is not a file inside the index's folder", quote(entry.text));
    if (file_of.emplace(entry.key, *path).first->second != *path)
      fail_in(source, "tensor {} is given two shards", quote(entry.key));
    if (shards.try_emplace(*path).second) paths.push_back(*path);
  }
  if (context.expect_parts) context.expect_parts(paths);
  for (const std::string& path : paths) shards[path] = context.open_part(path);
  for (const Json& entry : weight_map.items) {
    const std::string& path = file_of[entry.key];
    if (shards[path].tensors.find(entry.key) == nullptr) {
      fail_in(source, "tensor {} is not in {}, where the index puts it; the files may be of different versions",
              quote(entry.key), quote(path));
    }
  }

  Archive merged{.format = shards.empty() ? "safetensors" : shards.begin()->second.format};
  std::vector<std::string> unlisted;
  for (const auto& [path, shard] : shards) {
    for (const auto& [key, value] : shard.metadata) {
      if (merged.metadata.find(key) == nullptr) merged.metadata.set(key, value);
    }
    if (&shard != &shards.begin()->second) edit_details(merged).shard_starts.push_back(merged.tensors.size());
    merged.skipped.insert(merged.skipped.end(), shard.skipped.begin(), shard.skipped.end());
    for (const Tensor& tensor : shard.tensors) {
      const auto listed = file_of.find(tensor.name());
      if (listed == file_of.end()) unlisted.push_back(tensor.name());
      if (listed == file_of.end() || listed->second == path) add_tensor(context, merged, tensor);
    }
  }
  if (!unlisted.empty()) {
    warn(context.options.on_warning, "{}: the shards hold tensors that the index does not list, which are read too: {}",
         printable(source.name()), quote_some(unlisted));
  }
  return merged;
}

}  // namespace

constexpr Format kFormat{.name = "shard index", .probe = probe, .open = open};

}  // namespace ferry::shard_index
