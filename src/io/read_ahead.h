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

// Ranges of remote sources, in about the order in which they will be read. It is a hint: what is read without being
// listed is only slower, and what is listed but not read is only wasted.
class ReadList {
 public:
  struct Entry {
    std::shared_ptr<const Source> source;
    ByteRange range;
  };

  // Ignores a source that is not remote, and whatever lies past its end.
  void add(const std::shared_ptr<const Source>& source, uint64_t offset, uint64_t size);
  bool empty() const { return entries_.empty(); }
  // One for each request: near ranges are merged, and long ones are cut.
  std::vector<Entry> requests() const;

 private:
  std::vector<Entry> entries_;
};

// Keeps a window of a list's ranges on their way, and moves it on as they are read, for as long as it lives.
class ReadAhead {
 public:
  explicit ReadAhead(const ReadList& reads);

  bool empty() const { return window_ == nullptr; }

 private:
  class Window;
  std::shared_ptr<Window> window_;
};

}  // namespace ferry
