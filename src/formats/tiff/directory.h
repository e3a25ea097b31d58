// A TIFF is a chain of directories (IFDs), each a list of tags.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/tiff/tags.h"
#include "tensorferry/open.h"

namespace ferry::tiff {

// A tag's values, not yet read.
struct Field {
  Tag tag;
  Type type;
  uint64_t count;
  uint64_t offset;        // Of the values, even if they stand in the directory.
  std::byte in_place[8];  // Those values, if so.
  bool is_in_place;
};

size_t size_of(Type type);  // 0 for a type that we do not know.
bool is_integer(Type type);
uint64_t integer_at(const std::byte* at, Type type, bool big_endian);
double number_at(const std::byte* at, Type type, bool big_endian);

// What the directories of a file share while it is being opened. It counts what they read against the limits.
class Parser {
 public:
  Parser(std::shared_ptr<const Source> source, const OpenOptions& options);

  const std::shared_ptr<const Source>& source() const { return source_; }
  const OpenOptions& options() const { return options_; }
  bool big_endian() const { return big_endian_; }
  bool bigtiff() const { return bigtiff_; }
  uint64_t first_directory() const { return first_directory_; }

  // `what` names them in the message if they lie past the end.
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

// An absent tag gives an empty result. One of the wrong type is a FormatError.
class Directory {
 public:
  Directory(Parser& parser, uint64_t offset);

  Parser& parser() const { return *parser_; }
  uint64_t offset() const { return offset_; }
  // 0 if it is the last.
  uint64_t next() const { return next_; }

  const std::vector<Field>& fields() const { return fields_; }
  const Field* find(Tag tag) const;
  // The first value.
  std::optional<uint64_t> integer(Tag tag) const;
  std::vector<uint64_t> integers(Tag tag) const;
  std::vector<double> numbers(Tag tag) const;
  std::string bytes(Tag tag) const;
  // Up to the first NUL.
  std::string text(Tag tag) const;
  // The values, in the file's byte order.
  std::string stored(const Field& field) const;

  [[noreturn]] void fail_type(const Field& field) const;

 private:
  Parser* parser_;
  uint64_t offset_;
  uint64_t next_ = 0;
  std::vector<Field> fields_;
};

bool starts_tiff(std::string_view head);

}  // namespace ferry::tiff
