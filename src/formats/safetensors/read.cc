#include <algorithm>

#include "base/arithmetic.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/safetensors/safetensors.h"
#include "io/cursor.h"
#include "io/sources.h"
#include "tensor/strided.h"

namespace ferry::safetensors {
namespace {

struct Entry {
  std::string name;
  Shape shape;
  Encoding encoding;
  uint64_t begin;
  uint64_t end;
};

std::optional<std::vector<uint64_t>> numbers_in(const Json* list) {
  if (list == nullptr || list->kind != Json::Kind::kArray) return std::nullopt;
  std::vector<uint64_t> numbers;
  for (const Json& item : list->items) {
    const std::optional<uint64_t> number = item.as_unsigned();
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

Entry read_entry(const Source& source, const Json& json) {
  const std::string& name = json.key;
  const auto field = [&](std::string_view key) {
    if (std::ranges::count(json.items, key, &Json::key) > 1)
      fail_in(source, "tensor {} gives its {} twice", quote(name), key);
    return json.find(key);
  };
  const Json* dtype = field("dtype");
  auto shape = numbers_in(field("shape"));
  const auto offsets = numbers_in(field("data_offsets"));
  if (dtype == nullptr || dtype->kind != Json::Kind::kString) fail_in(source, "tensor {} has no dtype", quote(name));
  if (!shape) fail_in(source, "tensor {} has no shape, or one that is not a list of whole numbers", quote(name));
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) {
    fail_in(source, "tensor {} has no data_offsets, or ones that are not a start and an end", quote(name));
  }
  const std::optional<Encoding> encoding = encoding_for(types(), dtype->text);
  if (!encoding)
    fail_in<UnsupportedError>(source, "tensor {} has the unknown dtype {}", quote(name), quote(dtype->text));

  const uint64_t nbytes = declared_nbytes(source, name, *shape, *encoding);
  if (nbytes != offsets->back() - offsets->front()) {
    fail_in(source, "tensor {} is {} {}, which is {} bytes, but its data_offsets span {}", quote(name),
            encoding->name(), format_shape(*shape), nbytes, offsets->back() - offsets->front());
  }
  return {name, std::move(*shape), *encoding, offsets->front(), offsets->back()};
}

// Warns of a defect that the official library refuses, but that leaves no doubt about the tensors.
void tolerate(const OpenContext& context, std::string_view fault) {
  warn(context.options.on_warning, "{}: {}, which the safetensors library refuses", printable(context.source->name()),
       fault);
}

void read_metadata(const OpenContext& context, const Json& json, Metadata& metadata) {
  if (json.kind == Json::Kind::kNull) return;
  if (json.kind != Json::Kind::kObject) fail_in(*context.source, "{} is not an object", kMetadataKey);
  std::vector<std::string> not_strings;
  for (const Json& member : json.items) {
    if (member.kind != Json::Kind::kString) not_strings.push_back(member.key);
    metadata.set(member.key, member.kind == Json::Kind::kString ? member.text : member.dump());
  }
  if (!not_strings.empty())
    tolerate(context, "there are metadata values that are not strings (" + quote_some(not_strings) + ")");
}

// Sorts the entries into the order of the data, and checks their ranges against each other and the file.
void check_ranges(const OpenContext& context, std::vector<Entry>& entries, uint64_t data_start) {
  const Source& source = *context.source;
  std::ranges::stable_sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  CutFinder cuts(source);
  for (const Entry& entry : entries) cuts.note(entry.name, saturating_add(data_start, entry.end));
  cuts.check();
  const Entry* previous = nullptr;
  uint64_t used = 0;
  for (const Entry& entry : entries) {
    if (entry.begin == entry.end) continue;
    if (previous != nullptr && entry.begin < previous->end) {
      if (entry.name == previous->name) fail_in(source, "two tensors are named {}", quote(entry.name));
      fail_in(source, "the data of tensors {} and {} overlap", quote(previous->name), quote(entry.name));
    }
    used += entry.end - entry.begin;
    previous = &entry;
  }
  const uint64_t end = previous == nullptr ? 0 : previous->end;
  if (used < end) tolerate(context, fmt::format("gaps between the tensors take {}", count_of(end - used, "byte")));
  if (const uint64_t after = source.size() - data_start - end; after > 0) {
    const std::string stray = read_string(source, data_start + end, std::min<uint64_t>(after, kProbeBytes));
    if (kFormat.probe(stray) && stray.size() > 8 && load<uint64_t>(stray.data()) < after) {
      return inexact(
          context.options,
          "{}: another safetensors file follows the first in it, and is not read; shards cannot be joined with cat",
          printable(source.name()));
    }
    tolerate(context, fmt::format("the last tensor is followed by {}", count_of(after, "stray byte")));
  }
}

Archive open(const OpenContext& context) {
  const Source& source = *context.source;
  const Limits& limits = context.options.limits;
  const std::string where = source.name();
  Cursor in(source);
  const auto header_size = in.number<uint64_t>("the header's length");
  check_header_size(limits, where, header_size);
  in.require(header_size, "the header");
  std::string header = read_string(source, in.position(), header_size);
  header.erase(header.find_last_not_of(std::string_view("\0 ", 2)) + 1);

  Archive archive;
  std::vector<Entry> entries;
  parse_json_members(header, where, limits, [&](const Json& member) {
    if (member.key == kMetadataKey) return read_metadata(context, member, archive.metadata);
    if (context.options.poll) context.options.poll();
    check_tensor_count(limits, where, entries.size() + 1);
    entries.push_back(read_entry(source, member));
  });
  if (read_string(source, in.position() + header.size(), header_size - header.size()).find('\0') != std::string::npos) {
    tolerate(context, "the header is padded with NULs");
  }

  const uint64_t data_start = in.position() + header_size;
  check_ranges(context, entries, data_start);
  const auto extent = plain_extent(context.source);
  for (Entry& entry : entries) {
    add_tensor(context, archive,
               {std::move(entry.name),
                strided_data(std::move(entry.shape), entry.encoding, {extent, data_start + entry.begin})});
  }
  return archive;
}

// The format has no magic number. Its first 8 bytes are the header's length, so unlike a text file's they include a
// zero byte. The "{" of the JSON header follows them.
bool probe(std::string_view head) {
  return head.size() > 8 && head.substr(0, 8).find('\0') != std::string_view::npos &&
         trimmed(head.substr(8)).starts_with('{');
}

bool holds(Encoding encoding) { return row_for(types(), encoding) != nullptr; }

}  // namespace

const std::vector<TypeCode<std::string_view>>& types() {
  using enum DType;
  static const std::vector<TypeCode<std::string_view>> table = {
      {"BOOL", kBool},
      {"F4", kF4E2M1},
      {"F6_E2M3", kF6E2M3},
      {"F6_E3M2", kF6E3M2},
      {"U8", kU8},
      {"I8", kI8},
      {"F8_E5M2", kF8E5M2},
      {"F8_E4M3", kF8E4M3},
      {"F8_E8M0", kF8E8M0},
      {"F8_E4M3FNUZ", kF8E4M3Fnuz},
      {"F8_E5M2FNUZ", kF8E5M2Fnuz},
      {"I16", kI16},
      {"U16", kU16},
      {"F16", kF16},
      {"BF16", kBF16},
      {"I32", kI32},
      {"U32", kU32},
      {"F32", kF32},
      {"C64", kC64},
      {"F64", kF64},
      {"I64", kI64},
      {"U64", kU64},
  };
  return table;
}

constexpr Format kFormat{
    .name = "safetensors", .probe = probe, .open = open, .holds = holds, .plan = plan, .shards = true};

}  // namespace ferry::safetensors
