// Reads and writes the tags that describe an image and change none of its samples: texts, resolution, orientation,
// colour profile, XMP, EXIF and GPS. Reading turns each tag into a metadata key, and writing turns the key back into
// that tag.
#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "formats/tiff/chain.h"
#include "formats/tiff/geo/geo.h"
#include "formats/tiff/sidecars/text_fields.h"
#include "raster/sample.h"

namespace ferry::tiff {
namespace {

// The form that a tag's values take in the metadata.
enum class Form : uint8_t {
  kText,
  kBytes,
  kShort,
  kShorts,
  kRationals,
  // The last three are numbers that GDAL reports as text.
  kRationalText,
  kUnitText,
  kSampleText,
};

struct Row {
  Tag tag;
  Form form;
  const char* key;
};

// The keys under "geo.tag." have GDAL's names. A tag that no other code mentions is given by its number.
constexpr Row kRows[] = {
    {Tag{269}, Form::kText, "geo.tag.TIFFTAG_DOCUMENTNAME"},
    {Tag::kImageDescription, Form::kText, "geo.tag.TIFFTAG_IMAGEDESCRIPTION"},
    {Tag{305}, Form::kText, "geo.tag.TIFFTAG_SOFTWARE"},
    {Tag{306}, Form::kText, "geo.tag.TIFFTAG_DATETIME"},
    {Tag{315}, Form::kText, "geo.tag.TIFFTAG_ARTIST"},
    {Tag{316}, Form::kText, "geo.tag.TIFFTAG_HOSTCOMPUTER"},
    {Tag{33432}, Form::kText, "geo.tag.TIFFTAG_COPYRIGHT"},
    {Tag{282}, Form::kRationalText, key::kXResolution},
    {Tag{283}, Form::kRationalText, key::kYResolution},
    {Tag{296}, Form::kUnitText, key::kResolutionUnit},
    {Tag{280}, Form::kSampleText, "geo.tag.TIFFTAG_MINSAMPLEVALUE"},
    {Tag{281}, Form::kSampleText, "geo.tag.TIFFTAG_MAXSAMPLEVALUE"},
    {Tag{50908}, Form::kText, "geo.tag.TIFF_RSID"},
    {Tag{271}, Form::kText, "geo.tiff.make"},
    {Tag{272}, Form::kText, "geo.tiff.model"},
    {Tag{285}, Form::kText, "geo.tiff.page_name"},
    {Tag{274}, Form::kShort, "geo.tiff.orientation"},
    {Tag{286}, Form::kRationals, "geo.tiff.x_position"},
    {Tag{287}, Form::kRationals, "geo.tiff.y_position"},
    {Tag::kTransferFunction, Form::kShorts, "geo.tiff.transfer_function"},
    {Tag{318}, Form::kRationals, "geo.tiff.white_point"},
    {Tag{319}, Form::kRationals, "geo.tiff.primary_chromaticities"},
    {Tag{332}, Form::kShort, key::kInkSet},
    {Tag::kYCbCrCoefficients, Form::kRationals, "geo.tiff.ycbcr_coefficients"},
    {Tag::kReferenceBlackWhite, Form::kRationals, "geo.tiff.reference_black_white"},
    {Tag::kIccProfile, Form::kBytes, "geo.tiff.icc_profile"},
    {Tag{700}, Form::kBytes, "geo.tiff.xmp"},
    {Tag::kIptc, Form::kBytes, "geo.tiff.iptc"},
    {Tag{34377}, Form::kBytes, "geo.tiff.photoshop"},
    {Tag{50909}, Form::kBytes, "geo.tiff.geo_metadata"},
};

// The EXIF and GPS directories. Each of their tags becomes a key made of the prefix and the tag's number. The value is
// the name of the tag's type followed by its values, such as "rational 1 250" or "ascii N".
constexpr std::pair<Tag, std::string_view> kChildren[] = {{Tag::kExif, "geo.exif."}, {Tag::kGps, "geo.gps."}};

// The names of TIFF's field types, indexed by the value of `Type` minus 1.
constexpr std::string_view kTypeNames[] = {"byte",      "ascii",  "short", "long",      "rational", "sbyte",
                                           "undefined", "sshort", "slong", "srational", "float",    "double"};
constexpr std::string_view kUnitNames[] = {"unitless", "pixels/inch", "pixels/cm"};

// Returns the type of a rational's numerator and denominator, and any other type unchanged.
Type component_of(Type type) {
  return type == Type::kRational ? Type::kLong : type == Type::kSignedRational ? Type::kSignedLong : type;
}

template <class Read>
void unless_damaged(Read read) try {
  read();
} catch (const FormatError&) {  // NOLINT(bugprone-empty-catch): a damaged tag is skipped; no pixel needs it.
}

std::optional<Value> value_of_tag(const Directory& directory, const Field& field, Form form) {
  if (form == Form::kText) {
    std::string text = field.type == Type::kAscii ? directory.text(field.tag) : "";
    return text.empty() ? std::nullopt : std::optional<Value>(std::move(text));
  }
  if (form == Form::kBytes) {
    const std::string bytes = directory.stored(field);
    return std::vector<uint8_t>(bytes.begin(), bytes.end());
  }
  const std::vector<double> numbers = directory.numbers(field.tag);
  if (!std::ranges::all_of(numbers, [](double number) { return number >= 0 && number <= UINT32_MAX; })) return {};
  std::vector<uint16_t> shorts(numbers.size());
  std::ranges::transform(numbers, shorts.begin(), [](double n) { return static_cast<uint16_t>(std::min(n, 65535.0)); });
  switch (form) {
    case Form::kShort: return shorts[0];
    case Form::kShorts: return shorts;
    case Form::kRationals: return numbers;
    case Form::kUnitText:
      if (shorts[0] == 0 || shorts[0] > std::size(kUnitNames)) return {};
      return fmt::format("{} ({})", shorts[0], kUnitNames[shorts[0] - 1]);
    default: return raster::format_number(numbers[0]);
  }
}

std::string child_text(const Directory& directory, const Field& field) {
  std::string text(kTypeNames[static_cast<size_t>(field.type) - 1]);
  if (field.type == Type::kAscii) return text + ' ' + directory.text(field.tag);
  const Type component = component_of(field.type);
  const std::string bytes = directory.stored(field);
  for (size_t at = 0; at < bytes.size(); at += size_of(component))
    text += fmt::format(" {}", number_at(&bytes_of(bytes)[at], component, directory.parser().big_endian()));
  return text;
}

// Skips the MakerNote and Interoperability tags, which hold offsets that would be wrong in another file.
void read_children(const Directory& directory, std::string_view prefix, Metadata& metadata) {
  for (const Field& field : directory.fields()) {
    if (field.tag == Tag::kMakerNote || field.tag == Tag::kInteroperability || field.type > Type::kDouble) continue;
    unless_damaged(
        [&] { metadata.set(fmt::format("{}{}", prefix, static_cast<int>(field.tag)), child_text(directory, field)); });
  }
}

// Appends the nearest fraction of two 32-bit numbers, found by continued fractions. `value` is from 0 to UINT32_MAX.
void put_rational(std::string& out, double value) {
  std::pair<double, double> before{1, 0};
  std::pair<double, double> best{std::floor(value), 1};
  for (double rest = value; best.first / best.second != value && rest != std::floor(rest);) {
    rest = 1 / (rest - std::floor(rest));
    const std::pair next{std::floor(rest) * best.first + before.first, std::floor(rest) * best.second + before.second};
    if (!(next.first <= UINT32_MAX && next.second <= UINT32_MAX)) break;
    before = std::exchange(best, next);
  }
  put<uint32_t>(out, static_cast<uint32_t>(best.first));
  put<uint32_t>(out, static_cast<uint32_t>(best.second));
}

std::optional<Entry> rational_entry(const std::vector<double>& numbers) {
  Entry entry{Type::kRational, {}};
  for (const double number : numbers) {
    if (!(number >= 0 && number <= UINT32_MAX)) return std::nullopt;
    put_rational(entry.bytes, number);
  }
  return entry;
}

// Returns nullopt if the tag cannot hold the key's value.
std::optional<Entry> entry_for(const Metadata& metadata, const Row& row, uint32_t bands) {
  const auto text = [&] { return as_text(metadata.at(row.key)); };
  switch (row.form) {
    case Form::kText:
      // An ImageJ, tifffile or OME description would mislead readers about the new file's layout. Such a description
      // goes into GDAL's metadata tag instead.
      if (row.tag == Tag::kImageDescription && describes_layout(text())) return std::nullopt;
      return text_entry(text());
    case Form::kBytes: {
      const std::vector<uint8_t> bytes = list_of<uint8_t>(metadata, row.key);
      const bool is_opaque = row.tag == Tag::kIccProfile || row.tag == Tag::kIptc;
      return Entry{is_opaque ? Type::kUndefined : Type::kByte, {bytes.begin(), bytes.end()}};
    }
    case Form::kShort: return short_entry(value_of<uint16_t>(metadata, row.key).value_or(1));
    case Form::kShorts: return entry_of(list_of<uint16_t>(metadata, row.key));
    case Form::kRationals: return rational_entry(list_of<double>(metadata, row.key));
    default: break;
  }
  const double number = leading_real(text()).value_or(-1);
  if (row.form == Form::kRationalText) return rational_entry({number});
  if (!(number >= 0 && number <= UINT16_MAX)) return std::nullopt;
  return short_entry(static_cast<uint16_t>(number), row.form == Form::kSampleText ? bands : 1);
}

std::optional<Entry> child_entry(std::string_view text) {
  const std::string_view name = text.substr(0, text.find(' '));
  const auto* found = std::ranges::find(kTypeNames, name);
  if (found == std::end(kTypeNames)) return std::nullopt;
  Entry entry{static_cast<Type>(found - kTypeNames + 1), {}};
  text.remove_prefix(std::min(name.size() + 1, text.size()));
  if (entry.type == Type::kAscii) return text_entry(std::string(text));
  for (const std::string_view field : fields_of(text, " ")) {
    const std::optional<double> number = leading_real(field);
    if (!number || (entry.type < Type::kFloat && !(std::abs(*number) <= UINT32_MAX))) return std::nullopt;
    if (entry.type == Type::kDouble) {
      put<double>(entry.bytes, *number);
    } else if (entry.type == Type::kFloat) {
      put<float>(entry.bytes, static_cast<float>(*number));
    } else {
      const auto whole = static_cast<int64_t>(*number);
      entry.bytes.append(reinterpret_cast<const char*>(&whole), size_of(component_of(entry.type)));
    }
  }
  return !entry.bytes.empty() && entry.bytes.size() % size_of(entry.type) == 0 ? std::optional(entry) : std::nullopt;
}

// Adds the tag for `key` to `entries`. Returns false if the key is not in kRows, or its tag cannot hold the value.
bool add_row(const Metadata& metadata, std::string_view key, uint32_t bands, uint32_t bits, Entries& entries) {
  const Row* row = std::ranges::find(kRows, key, &Row::key);
  if (row == std::end(kRows)) return false;
  Entry entry = entry_for(metadata, *row, bands).value_or(Entry{Type::kByte, {}});
  // A transfer function has one or three curves, with a point for each value that a sample can have.
  const bool fits = row->tag != Tag::kTransferFunction || (bits <= 16 && entry.bytes.size() % (size_t{2} << bits) == 0);
  return fits && !entry.bytes.empty() && entries.emplace(row->tag, std::move(entry)).second;
}

// Adds the key's tag to the EXIF or GPS directory in `children`. Returns false if the key names no such tag, or its
// value cannot be parsed.
bool add_child(std::string_view key, const Value& value, std::map<Tag, Entries>& children) {
  for (const auto& [tag, prefix] : kChildren) {
    const auto number = key.starts_with(prefix) ? parse_number<uint16_t>(key.substr(prefix.size())) : std::nullopt;
    const std::optional<Entry> entry = number ? child_entry(as_text(value)) : std::nullopt;
    if (number && entry) return children[tag].emplace(static_cast<Tag>(*number), *entry).second;
  }
  return false;
}

}  // namespace

void read_descriptive_tags(const Directory& directory, Metadata& metadata) {
  const bool is_ycbcr = metadata.get<std::string>(key::kPhotometric) == kPhotometricNames[kYCbCr];
  for (const Row& row : kRows) {
    const Field* field = directory.find(row.tag);
    if (field == nullptr) continue;
    if (!is_ycbcr && (row.tag == Tag::kYCbCrCoefficients || row.tag == Tag::kReferenceBlackWhite)) continue;
    unless_damaged([&] {
      if (std::optional<Value> value = value_of_tag(directory, *field, row.form))
        metadata.set(row.key, std::move(*value));
    });
  }
  for (const auto& child : kChildren) {
    unless_damaged([&] {
      if (const uint64_t offset = directory.integer(child.first).value_or(0); offset != 0)
        read_children(Directory(directory.parser(), offset), child.second, metadata);
    });
  }
}

Metadata write_descriptive_tags(const Metadata& metadata, uint32_t bands, uint32_t bits, Entries& entries) {
  Metadata rest;
  std::map<Tag, Entries> children;
  for (const auto& [key, value] : metadata) {
    if (!add_row(metadata, key, bands, bits, entries) && !add_child(key, value, children)) rest.set(key, value);
  }
  for (auto& [tag, own] : children) entries[tag] = {Type::kLong, {}, std::make_shared<const Entries>(std::move(own))};
  return rest;
}

}  // namespace ferry::tiff
