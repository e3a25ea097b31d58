// Telling remote sources what a job will read, so that many requests are in flight while it decodes.
#pragma once

#include <memory>
#include <vector>

#include "tensorferry/io.h"

namespace ferry {

struct ByteRange {
  uint64_t offset = 0;
  uint64_t size = 0;

  uint64_t end() const { return offset + size; }
};

// Ranges of remote sources, in roughly the order in which they will be read. The list is only a hint: an unlisted read
// is merely slower, and a listed range that is never read merely wastes a download.
class ReadList {
 public:
  struct Entry {
    std::shared_ptr<const Source> source;
    ByteRange range;
  };

  // Adds a range. A source that is not remote is ignored, and so is any part of the range past the source's end.
  void add(const std::shared_ptr<const Source>& source, uint64_t offset, uint64_t size);
  bool empty() const { return entries_.empty(); }
  // Returns the ranges to request, after merging those that are close together and cutting those that are long.
  std::vector<Entry> requests() const;

 private:
  std::vector<Entry> entries_;
};

// Prefetches a sliding window of a ReadList during its own lifetime. The window advances as the ranges are read.
class ReadAhead {
 public:
  explicit ReadAhead(const ReadList& reads);

  bool empty() const { return window_ == nullptr; }

 private:
  class Window;
  std::shared_ptr<Window> window_;
};

}  // namespace ferry
