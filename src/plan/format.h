// What a file format implements. It finds bytes and maps its type codes to encodings; it does no arithmetic on values,
// and knows no model. Formats are listed in open/formats.cc.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/place.h"
#include "plan/layout.h"
#include "tensorferry/archive.h"
#include "tensorferry/convert.h"

namespace ferry {

using OpenFile = std::function<std::shared_ptr<const Source>(const std::string& path)>;

struct OpenContext {
  std::shared_ptr<const Source> source;
  const OpenOptions& options;
  // The file's own name, with no folder. Empty if the source is not a file.
  std::string file_name;
  // Opens another file of the same set, by a relative path. Null if this file was itself opened so.
  std::function<Archive(const std::string& name)> open_part;
  // The same for a file of no format of its own.
  OpenFile open_file = {};
  // Tells which parts will be opened, so that remote ones are asked for together. It may be null.
  std::function<void(const std::vector<std::string>& names)> expect_parts = {};
  // Where the file lies, so that a format can look for sidecars. Empty if the source is not a file.
  std::optional<Place> place = {};
};

struct FolderContext {
  const Place& folder;
  const OpenOptions& options;
  // By a relative path. The second also refuses a file that the format's `probe` does not know.
  OpenFile open_file;
  OpenFile open_probed;
};

struct PlanRequest {
  std::vector<OutputTensor> tensors;  // Each in an encoding that the format holds.
  const Metadata& metadata;
  std::string stem;  // What the names of the files start with.
  const ConvertOptions& options;
  const Attachment* embedded = nullptr;  // The first that the format `embeds`.
};

struct OutputFile {
  std::string name;
  Layout layout;
};

struct Format {
  std::string_view name;
  // Whether a file that starts with `head`, its first kProbeBytes, is of this format.
  bool (*probe)(std::string_view head) = nullptr;
  // Reads the headers, and checks that every tensor lies inside the source.
  Archive (*open)(const OpenContext& context) = nullptr;
  // For a format whose models are folders. Empty if this is not one.
  std::optional<Archive> (*open_folder)(const FolderContext& context) = nullptr;
  // The paths of the files that other programs would wrongly apply to a new file at `path`, and that belong to no other
  // file. It is called before the old file is replaced.
  std::vector<std::string> (*sidecars)(const std::string& path) = nullptr;

  // The rest is null or false for a format that is only read.
  bool (*holds)(Encoding encoding) = nullptr;
  // The file that a reader opens comes last. Warns of whatever the format cannot carry.
  std::vector<OutputFile> (*plan)(PlanRequest request) = nullptr;
  // Whether it can hold the attachment of that name inside its file.
  bool (*embeds)(std::string_view name) = nullptr;
  bool shards = false;
  bool compresses = false;
  bool tiles = false;  // It takes CogOptions.
};

inline constexpr size_t kProbeBytes = 512;

// A row of a format's table of types, which serves both reading and writing.
template <class Code>
struct TypeCode {
  Code code;
  Encoding encoding;
};

template <class Table, class Code>
std::optional<Encoding> encoding_for(const Table& table, const Code& code) {
  for (const auto& row : table) {
    if (row.code == code) return row.encoding;
  }
  return std::nullopt;
}

// The first row with that encoding, or null.
template <class Code>
const TypeCode<Code>* row_for(const std::vector<TypeCode<Code>>& table, Encoding encoding) {
  for (const auto& row : table) {
    if (row.encoding == encoding) return &row;
  }
  return nullptr;
}

// Adds a tensor that was read from the source, and polls. A repeated name is a FormatError.
void add_tensor(const OpenContext& context, Archive& archive, Tensor tensor);

// The stored size of a tensor that `source` declares. An impossible shape is a FormatError.
uint64_t declared_nbytes(const Source& source, std::string_view name, const Shape& shape, Encoding encoding);

// Finds the first tensor that runs past the end of a source, and the size that the source should have.
class CutFinder {
 public:
  explicit CutFinder(const Source& source) : source_(source) {}

  void note(std::string_view tensor, uint64_t end);
  // Throws TruncatedError if there is one.
  void check() const;

 private:
  const Source& source_;
  std::optional<std::pair<uint64_t, std::string>> first_;
  uint64_t whole_ = 0;
};

[[noreturn]] void fail_as_missing(const std::string& path);

}  // namespace ferry
