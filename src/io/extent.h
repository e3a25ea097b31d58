// The bytes that hold a tensor, whatever their container did to them.
#pragma once

#include <memory>

#include "tensorferry/io.h"

namespace ferry {

// One pass over an Extent. It holds whatever state the pass needs: a decompressor, a running checksum.
class ExtentReader : public Source {
 public:
  // Throws FormatError unless the extent matches its checksum. Reads whatever the pass has not.
  virtual void verify() {}
};

// Immutable, and cheap until opened.
class Extent {
 public:
  virtual ~Extent() = default;

  // If so, a reader serves one thread at a time, and goes back only by starting again.
  virtual bool sequential() const { return false; }
  virtual std::unique_ptr<ExtentReader> open() const = 0;
};

// All of `source`, as it is.
std::shared_ptr<const Extent> plain_extent(std::shared_ptr<const Source> source);

}  // namespace ferry
