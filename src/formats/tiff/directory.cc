#include "formats/tiff/directory.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/fail.h"
#include "base/limits.h"
#include "io/sources.h"

namespace ferry::tiff {
namespace {

template <class T>
T value_at(const std::byte* at, bool big_endian) {
  return big_endian ? byte_swapped(load<T>(at)) : load<T>(at);
}

}  // namespace

double number_at(const std::byte* at, Type type, bool big_endian) {
  switch (type) {
    case Type::kFloat: return value_at<float>(at, big_endian);
    case Type::kDouble: return value_at<double>(at, big_endian);
    case Type::kRational: return number_at(at, Type::kLong, big_endian) / number_at(at + 4, Type::kLong, big_endian);
    case Type::kSignedRational:
      return number_at(at, Type::kSignedLong, big_endian) / number_at(at + 4, Type::kSignedLong, big_endian);
    case Type::kSignedByte: return load<int8_t>(at);
    case Type::kSignedShort: return value_at<int16_t>(at, big_endian);
    case Type::kSignedLong: return value_at<int32_t>(at, big_endian);
    case Type::kSignedLong8: return static_cast<double>(value_at<int64_t>(at, big_endian));
    default: return static_cast<double>(integer_at(at, type, big_endian));
  }
}

size_t size_of(Type type) {
  constexpr uint8_t kSizes[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8};
  return static_cast<size_t>(type) < std::size(kSizes) ? kSizes[static_cast<size_t>(type)] : 0;
}

bool is_integer(Type type) {
  using enum Type;
  return type != kAscii && type != kRational && type != kSignedRational && type != kFloat && type != kDouble;
}

uint64_t integer_at(const std::byte* at, Type type, bool big_endian) {
  switch (size_of(type)) {
    case 1: return load<uint8_t>(at);
    case 2: return value_at<uint16_t>(at, big_endian);
    case 4: return value_at<uint32_t>(at, big_endian);
    default: return value_at<uint64_t>(at, big_endian);
  }
}

Parser::Parser(std::shared_ptr<const Source> source, const OpenOptions& options)
    : source_(std::move(source)), options_(options), name_(source_->name()) {
  std::string header = read(0, 8, "the TIFF header");
  big_endian_ = header[0] == 'M';
  bigtiff_ = header[big_endian_ ? 3 : 2] == '+';
  if (bigtiff_) header = read(0, 16, "the BigTIFF header");
  const std::byte* at = bytes_of(header).data();
  if (bigtiff_ && value_at<uint16_t>(at + 4, big_endian_) != 8) fail_in(*source_, "the BigTIFF header is invalid");
  first_directory_ = bigtiff_ ? value_at<uint64_t>(at + 8, big_endian_) : value_at<uint32_t>(at + 4, big_endian_);
  if (first_directory_ == 0) fail_in(*source_, "the TIFF has no image; its writer may not have finished");
}

void Parser::require(uint64_t offset, uint64_t size, std::string_view what) const {
  if (const uint64_t end = saturating_add(offset, size); end > source_->size()) fail_truncated(*source_, what, end);
}

std::string Parser::read(uint64_t offset, uint64_t size, std::string_view what) {
  if (options_.poll) options_.poll();
  require(offset, size, what);
  bytes_read_ += size;
  check_header_size(options_.limits, name_, bytes_read_);
  return read_string(*source_, offset, size);
}

// A directory is a count, the entries, and the offset of the next directory. An entry is a tag, a type, a count, and
// either the values or their offset.
Directory::Directory(Parser& parser, uint64_t offset) : parser_(&parser), offset_(offset) {
  const bool big_endian = parser.big_endian();
  const Type count_type = parser.bigtiff() ? Type::kLong8 : Type::kShort;
  const Type word = parser.bigtiff() ? Type::kLong8 : Type::kLong;
  const size_t entry_size = 4 + 2 * size_of(word);
  const uint64_t count =
      integer_at(bytes_of(parser.read(offset, size_of(count_type), "a directory")).data(), count_type, big_endian);
  const uint64_t start = offset + size_of(count_type);
  const std::string entries =
      parser.read(start, saturating_add(saturating_mul(count, entry_size), size_of(word)), "a directory");

  const std::byte* at = bytes_of(entries).data();
  for (uint64_t i = 0; i < count; ++i, at += entry_size) {
    const std::byte* values = at + 4 + size_of(word);
    Field field{value_at<Tag>(at, big_endian),
                value_at<Type>(at + 2, big_endian),
                integer_at(at + 4, word, big_endian),
                integer_at(values, word, big_endian),
                {},
                false};
    if (size_of(field.type) == 0 || field.count == 0) continue;
    field.is_in_place = saturating_mul(field.count, size_of(field.type)) <= size_of(word);
    if (field.is_in_place) field.offset = start + i * entry_size + 4 + size_of(word);
    std::copy_n(values, size_of(word), field.in_place);
    fields_.push_back(field);
  }
  next_ = integer_at(at, word, big_endian);
}

const Field* Directory::find(Tag tag) const {
  const auto field = std::ranges::find(fields_, tag, &Field::tag);
  return field == fields_.end() ? nullptr : &*field;
}

void Directory::fail_type(const Field& field) const {
  fail_in(*parser_->source(), "the directory at byte {} gives tag {} the wrong type, {}", offset_,
          static_cast<int>(field.tag), static_cast<int>(field.type));
}

std::string Directory::stored(const Field& field) const {
  const uint64_t size = saturating_mul(field.count, size_of(field.type));
  if (field.is_in_place) return {reinterpret_cast<const char*>(field.in_place), size};
  return parser_->read(field.offset, size, fmt::format("tag {}", static_cast<int>(field.tag)));
}

std::optional<uint64_t> Directory::integer(Tag tag) const {
  const Field* field = find(tag);
  if (field == nullptr) return std::nullopt;
  if (!is_integer(field->type)) fail_type(*field);
  Field first = *field;
  first.count = 1;
  return integer_at(bytes_of(stored(first)).data(), first.type, parser_->big_endian());
}

template <class T>
std::vector<T> Directory::values(Tag tag, T (*parse)(const std::byte*, Type, bool)) const {
  const Field* field = find(tag);
  if (field == nullptr) return {};
  if (std::is_integral_v<T> ? !is_integer(field->type) : field->type == Type::kAscii) fail_type(*field);
  const std::string bytes = stored(*field);
  std::vector<T> parsed(field->count);
  for (size_t i = 0; i < parsed.size(); ++i)
    parsed[i] = parse(&bytes_of(bytes)[i * size_of(field->type)], field->type, parser_->big_endian());
  return parsed;
}

std::vector<uint64_t> Directory::integers(Tag tag) const { return values(tag, integer_at); }
std::vector<double> Directory::numbers(Tag tag) const { return values(tag, number_at); }

std::string Directory::bytes(Tag tag) const {
  const Field* field = find(tag);
  if (field == nullptr) return {};
  if (size_of(field->type) != 1) fail_type(*field);
  return stored(*field);
}

std::string Directory::text(Tag tag) const {
  const std::string all = bytes(tag);
  return all.substr(0, all.find('\0'));
}

}  // namespace ferry::tiff
