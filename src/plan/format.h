// The interface that a file format implements. A format finds bytes and maps its type codes to encodings. It does no
// arithmetic on values, and knows no model. Each format has a row in open/formats.cc.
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

namespace ferry {

using OpenFile = std::function<std::shared_ptr<const Source>(const std::string& path)>;

struct OpenContext {
  std::shared_ptr<const Source> source;
  const OpenOptions& options;
  // The file's own name, with no folder. Empty if the source is not a file.
  std::string file_name;
  // Opens another file of the same model, such as a shard, by a relative path. It is null if this file was itself
  // opened through `open_part`.
  std::function<Archive(const std::string& name)> open_part;
  // Opens another file as raw bytes, by a path relative to this file's folder.
  OpenFile open_file = {};
  // A format calls this with the names of the files that it is about to open, so that remote files are requested
  // together. It may be null.
  std::function<void(const std::vector<std::string>& names)> expect_parts = {};
  // Where the file lies, so that a format can look for sidecars. Empty if the source is not a file.
  std::optional<Place> place = {};
};

struct FolderContext {
  const Place& folder;
  const OpenOptions& options;
  // Both open a file by its path in the folder. `open_probed` also refuses a file that the format's `probe` rejects.
  OpenFile open_file;
  OpenFile open_probed;
};

struct PlanRequest {
  std::vector<OutputTensor> tensors;  // Each has an encoding that the format holds.
  const Metadata& metadata;
  std::string stem;  // What the names of the files start with.
  const PlanOptions& options;
  const Attachment* embedded = nullptr;  // The first attachment that the format `embeds`, if any.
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
  // For a format whose models are folders. Returns nothing if the folder is not such a model.
  std::optional<Archive> (*open_folder)(const FolderContext& context) = nullptr;
  // Returns the existing sidecar files that other programs would wrongly apply to a new file at `path`. Sidecars that
  // also belong to another file are left out. It is called before the old file at `path` is replaced.
  std::vector<std::string> (*sidecars)(const std::string& path) = nullptr;

  // The remaining members are null or false for a format that is only read.
  bool (*holds)(Encoding encoding) = nullptr;
  // Lays out the output files; the file that a reader opens comes last. Warns about whatever the format cannot hold.
  std::vector<OutputFile> (*plan)(PlanRequest request) = nullptr;
  // Whether the format can hold the attachment of that name inside its file.
  bool (*embeds)(std::string_view name) = nullptr;
  bool shards = false;
  bool compresses = false;
  bool tiles = false;  // The format takes CogOptions.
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

// Returns the first row with that encoding, or null.
template <class Code>
const TypeCode<Code>* row_for(const std::vector<TypeCode<Code>>& table, Encoding encoding) {
  for (const auto& row : table) {
    if (row.encoding == encoding) return &row;
  }
  return nullptr;
}

// Adds a tensor that the source declares to `archive`. It first calls `options.poll`, so that the user can cancel a
// long open. Throws FormatError for a repeated name.
void add_tensor(const OpenContext& context, Archive& archive, Tensor tensor);

// Returns the stored size of a tensor that `source` declares. Throws FormatError for an impossible shape.
uint64_t declared_nbytes(const Source& source, std::string_view name, const Shape& shape, Encoding encoding);

// Finds the first tensor that runs past the end of a source, and the size that the source should have.
class CutFinder {
 public:
  explicit CutFinder(const Source& source) : source_(source) {}

  void note(std::string_view tensor, uint64_t end);
  // Throws TruncatedError if any noted tensor ends beyond the source.
  void check() const;

 private:
  const Source& source_;
  std::optional<std::pair<uint64_t, std::string>> first_;
  uint64_t whole_ = 0;
};

// Throws the FormatError for a file that a model needs and its folder lacks.
[[noreturn]] void fail_as_missing(const std::string& path);

}  // namespace ferry
