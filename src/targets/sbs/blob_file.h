// Writes the blobs of an SBS file a few at a time, before the whole file is known.
#pragma once

#include "engine/fill.h"
#include "io/file_sink.h"
#include "tensorferry/load.h"

namespace ferry::sbs {

using WriteAt = std::function<void(uint64_t offset, std::span<const std::byte> bytes)>;

// Writes the tensors one after another from `offset`, each with its padding.
FillResult write_blobs(std::vector<OutputTensor> tensors, const WriteAt& write_at, uint64_t offset,
                       const ReadOptions& options);

class BlobFile {
 public:
  BlobFile(const std::string& path, std::string_view start);

  WriteAt writer();
  // Writes `ending` at `offset`, and commits the file. Bytes beyond it, which a failed tensor may have left, are cut
  // off.
  void commit(uint64_t offset, std::string_view ending);

 private:
  FileSink sink_;
};

}  // namespace ferry::sbs
