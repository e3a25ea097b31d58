// Recognizes stacks that have one directory for all their frames. ImageJ writes stacks of over 4 GB that way, tifffile
// does with `truncate=True`, and MetaMorph (STK) always does. The frames follow each other, uncompressed, with no gaps.
#include <algorithm>

#include "base/fail.h"
#include "formats/tiff/chain.h"
#include "formats/tiff/sidecars/text_fields.h"
#include "formats/tiff/storage.h"

namespace ferry::tiff {
namespace {

bool is_imagej(std::string_view description) {
  return description.starts_with("ImageJ=") || description.starts_with("SCIFIO=");
}

// tifffile's "shaped" description is JSON, such as {"shape": [5, 32, 32], "truncated": true}.
bool is_shaped(std::string_view description) {
  return (description.starts_with('{') && description.find("\"shape\":") != description.npos) ||
         description.starts_with("shape=");
}

// Returns the text between `start` and the next `end`, or an empty string if `start` is absent.
std::string_view between(std::string_view text, std::string_view start, char end) {
  const size_t at = text.find(start);
  if (at == text.npos) return {};
  text.remove_prefix(at + start.size());
  return text.substr(0, text.find(end));
}

std::string description_of(const Directory& directory) {
  const Field* field = directory.find(Tag::kImageDescription);
  return field != nullptr && field->type == Type::kAscii ? directory.text(Tag::kImageDescription) : "";
}

uint64_t declared_frames(const Directory& directory, bool is_only_page) {
  const Field* planes = directory.find(Tag::kStkUic2);
  if (planes != nullptr && is_only_page) return planes->count;
  const std::string description = description_of(directory);
  if (is_imagej(description) && is_only_page)
    return parse_number<uint64_t>(trimmed(between(description, "\nimages=", '\n'))).value_or(1);
  if (!is_shaped(description) || (!is_only_page && description.find("\"truncated\": true") == std::string::npos))
    return 1;
  uint64_t frames = 1;
  for (const std::string_view side : fields_of(between(description, "\"shape\":", ']'), "[,"))
    frames = saturating_mul(frames, parse_number<uint64_t>(side).value_or(0));
  for (const Tag tag : {Tag::kImageWidth, Tag::kImageLength, Tag::kSamplesPerPixel})
    frames /= std::max<uint64_t>(directory.integer(tag).value_or(1), 1);
  return frames;
}

// Whether the directory or the start of its pixels lies in [begin, end).
bool lies_in(const Directory& directory, uint64_t begin, uint64_t end) {
  const auto is_inside = [&](uint64_t offset) { return offset >= begin && offset < end; };
  return is_inside(directory.offset()) || std::ranges::any_of(directory.fields(), [&](const Field& field) {
           const bool lists_chunks = field.tag == Tag::kStripOffsets || field.tag == Tag::kTileOffsets;
           return lists_chunks && field.count != 0 && is_integer(field.type) &&
                  is_inside(directory.integer(field.tag).value_or(0));
         });
}

}  // namespace

// A program that saves one frame of a stack may keep the stack's description. So the declared frames count only if the
// strips are contiguous and nothing else lies where the further frames would be.
Stack stack_of(Chain& chain, size_t page) {
  const Directory directory = chain.page(page);
  const uint64_t frames = declared_frames(directory, chain.page_count() == 1);
  if (frames <= 1) return {};
  const Storage storage(directory, "");
  if (storage.compression != kNone || storage.tiled) {
    if (directory.find(Tag::kStkUic2) == nullptr) return {};
    fail_in<UnsupportedError>(*storage.source, "this is a compressed MetaMorph stack; save it without compression");
  }
  ChunkLocator locator(storage);
  const uint64_t start = locator.locate(0).offset;
  uint64_t end = start;
  for (uint64_t chunk = 0; chunk < storage.grid.count(); ++chunk) {
    const ByteRange range = locator.locate(chunk);
    if (range.size == 0 || range.offset != end) return {};
    end += range.size;
  }
  const uint64_t frame_bytes = end - start;
  const uint64_t stack_end = saturating_add(start, saturating_mul(frames, frame_bytes));
  std::vector<Directory> nearby = chain.subfiles(page);
  nearby.push_back(directory);
  if (page + 1 < chain.page_count()) nearby.push_back(chain.page(page + 1));
  const bool holds_other =
      std::ranges::any_of(nearby, [&](const Directory& other) { return lies_in(other, end, stack_end); });
  if (holds_other || storage.source->size() <= end + 1) return {};
  if (stack_end > storage.source->size())
    fail_truncated(*storage.source, fmt::format("a stack of {} frames", frames), stack_end);
  return {frames, frame_bytes};
}

bool describes_layout(std::string_view description) {
  return is_imagej(description) || is_shaped(description) || trimmed(description).ends_with("OME>");
}

}  // namespace ferry::tiff
