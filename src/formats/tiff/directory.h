// A TIFF is a chain of directories (IFDs), each a list of tags.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/tiff/tags.h"
#include "tensorferry/open.h"

namespace ferry::tiff {

// One entry of a directory. It locates a tag's values without reading them.
struct Field {
  Tag tag;
  Type type;
  uint64_t count;
  uint64_t offset;        // Where the values are in the file, even if they fit in the entry itself.
  std::byte in_place[8];  // A copy of the values, if they fit in the entry.
  bool is_in_place;
};

size_t size_of(Type type);  // Returns 0 for an unknown type.
bool is_integer(Type type);
uint64_t integer_at(const std::byte* at, Type type, bool big_endian);
double number_at(const std::byte* at, Type type, bool big_endian);

// Parses the TIFF header, and reads bytes for all directories of the file. The total that it reads is checked against
// the limit on a header's size.
class Parser {
 public:
  Parser(std::shared_ptr<const Source> source, const OpenOptions& options);

  const std::shared_ptr<const Source>& source() const { return source_; }
  const OpenOptions& options() const { return options_; }
  bool big_endian() const { return big_endian_; }
  bool bigtiff() const { return bigtiff_; }
  uint64_t first_directory() const { return first_directory_; }

  // Both throw TruncatedError if the range lies past the end of the file. `what` names the range in the message.
  std::string read(uint64_t offset, uint64_t size, std::string_view what);
  void require(uint64_t offset, uint64_t size, std::string_view what) const;

 private:
  std::shared_ptr<const Source> source_;
  const OpenOptions& options_;
  std::string name_;
  bool big_endian_ = false;
  bool bigtiff_ = false;
  uint64_t first_directory_ = 0;
  uint64_t bytes_read_ = 0;
};

// The getters return an empty result for an absent tag, and throw FormatError for a tag of the wrong type.
class Directory {
 public:
  Directory(Parser& parser, uint64_t offset);

  Parser& parser() const { return *parser_; }
  uint64_t offset() const { return offset_; }
  // Returns the offset of the next directory, or 0 after the last.
  uint64_t next() const { return next_; }

  const std::vector<Field>& fields() const { return fields_; }
  const Field* find(Tag tag) const;
  // Returns the tag's first value.
  std::optional<uint64_t> integer(Tag tag) const;
  std::vector<uint64_t> integers(Tag tag) const;
  std::vector<double> numbers(Tag tag) const;
  std::string bytes(Tag tag) const;
  // Returns the tag's bytes up to the first NUL.
  std::string text(Tag tag) const;
  // Returns the field's values as stored, in the file's byte order.
  std::string stored(const Field& field) const;

  [[noreturn]] void fail_type(const Field& field) const;

 private:
  template <class T>
  std::vector<T> values(Tag tag, T (*parse)(const std::byte*, Type, bool)) const;

  Parser* parser_;
  uint64_t offset_;
  uint64_t next_ = 0;
  std::vector<Field> fields_;
};

}  // namespace ferry::tiff
