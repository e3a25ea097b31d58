#include "formats/safetensors/edit.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/json.h"
#include "formats/safetensors/safetensors.h"
#include "io/sources.h"
#include "tensor/identical.h"
#include "tensor/value.h"

namespace ferry::safetensors {
namespace {

// Appends a value with no spaces, as the official writer does.
void append_compactly(std::string& out, const Json& value) {
  const bool is_object = value.kind == Json::Kind::kObject;
  if (!is_object && value.kind != Json::Kind::kArray) {
    out += value.kind == Json::Kind::kString ? json_string(value.text, JsonEscapes::kRequired) : value.text;
    return;
  }
  out += is_object ? '{' : '[';
  for (const Json& item : value.items) {
    if (&item != value.items.data()) out += ',';
    if (is_object) out += json_string(item.key, JsonEscapes::kRequired) + ':';
    append_compactly(out, item);
  }
  out += is_object ? '}' : ']';
}

// Returns the object `stored` with the keys `after`. The members that keep their values keep their JSON too.
Json edited_metadata(Json stored, const Metadata& before, const Metadata& after, const StageOptions& options) {
  std::erase_if(stored.items, [&](const Json& member) { return !after.contains(member.key); });
  Metadata changed;
  for (const auto& [key, value] : after) {
    if (identical(before.find(key), &value)) continue;
    changed.set(key, value);
    if (!before.contains(key)) stored.items.push_back({.key = key, .text = {}, .items = {}});
  }
  check_is_text(changed, options);
  for (Json& member : stored.items) {
    if (const Value* value = changed.find(member.key)) member = {Json::Kind::kString, member.key, as_text(*value), {}};
  }
  return stored;
}

}  // namespace

NewHead edited_header(const Source& source, const Metadata& before, const Metadata& after,
                      const StageOptions& options) {
  constexpr uint64_t kLengthSize = sizeof(uint64_t);
  const auto old_size = load<uint64_t>(read_string(source, 0, kLengthSize).data());
  std::string old = read_string(source, kLengthSize, old_size);
  old.erase(old.find_last_not_of(std::string_view("\0 ", 2)) + 1);

  Json stored = json_object();
  std::string members;  // Each member is followed by a comma.
  size_t metadata_position = 0;
  const auto text_of_member = [](std::string_view key, const Json& value) {
    std::string text = json_string(key, JsonEscapes::kRequired) + ':';
    append_compactly(text, value);
    return text + ',';
  };
  parse_json_members(old, source.name(), options.limits, [&](const Json& member) {
    if (member.key != kMetadataKey) {
      members += text_of_member(member.key, member);
      return;
    }
    metadata_position = members.size();
    stored.items.insert(stored.items.end(), member.items.begin(), member.items.end());
  });
  if (!after.empty()) {
    members.insert(metadata_position,
                   text_of_member(kMetadataKey, edited_metadata(std::move(stored), before, after, options)));
  }
  if (!members.empty()) members.pop_back();

  const uint64_t unpadded = members.size() + 2;
  const uint64_t size = unpadded + (old_size - unpadded) % kSharedBlockSize;
  if (size > std::max(kLargestHeader, old_size)) {
    fail_in<LimitError>(source, "the header would be {}, over the format's limit of {}", format_size(size),
                        format_size(kLargestHeader));
  }
  std::string header;
  put<uint64_t>(header, size);
  ((header += '{') += members) += '}';
  header.resize(kLengthSize + size, ' ');
  return {std::move(header), kLengthSize + old_size, kLengthSize + size};
}

}  // namespace ferry::safetensors
