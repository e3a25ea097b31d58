// The bytes that hold a tensor, whatever their container did to them.
#pragma once

#include <memory>
#include <optional>

#include "base/workers.h"
#include "io/read_ahead.h"
#include "tensorferry/io.h"

namespace ferry {

struct Location {
  std::shared_ptr<const Source> source;
  uint64_t offset;
};

// One pass over an Extent. It holds whatever state the pass needs: a decompressor, a running checksum.
class ExtentReader : public Source {
 public:
  // Fills `out` with runs of `width` bytes that start `pitch` apart.
  virtual void read_rows(uint64_t offset, uint64_t width, uint64_t pitch, std::span<std::byte> out) const {
    for (; !out.empty(); out = out.subspan(width), offset += pitch) read(offset, out.first(width));
  }
  // Throws FormatError unless the extent matches its checksum. Reads whatever the pass has not.
  virtual void verify(const Poll& /*poll*/) {}
};

// Cheap until opened.
class Extent {
 public:
  virtual ~Extent() = default;

  // If so, a reader serves one thread at a time, and goes back only by starting again.
  virtual bool sequential() const { return false; }
  virtual std::unique_ptr<ExtentReader> open(const Poll& poll) const = 0;
  // Where it starts, if a source holds it as it is.
  virtual std::optional<Location> location() const { return std::nullopt; }
  // Whether `list_reads` has anything to add.
  virtual bool is_remote() const;
  // Adds what a read of that range will need.
  virtual void list_reads(ByteRange range, ReadList& reads) const;
};

// All of `source`, as it is.
std::shared_ptr<const Extent> plain_extent(std::shared_ptr<const Source> source);

// A sequential extent that many tensors share. The first to open it verifies it, and spills it for the others.
std::shared_ptr<const Extent> spilled_extent(std::shared_ptr<const Extent> extent);

}  // namespace ferry
