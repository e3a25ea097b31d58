// An Extent is the bytes of one tensor inside a container, which may have compressed them or added a checksum.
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

// Reads an Extent for one pass over a tensor. It holds that pass's state, such as a decompressor or a running checksum.
class ExtentReader : public Source {
 public:
  // Throws FormatError unless the extent matches its checksum. It first reads any bytes that the pass has skipped.
  virtual void verify(const Poll& /*poll*/) {}
};

// Describes where the bytes are. It holds no buffers and does no I/O until `open` is called.
class Extent {
 public:
  virtual ~Extent() = default;

  // If this is true, a reader serves one thread at a time, and can seek backwards only by starting again.
  virtual bool sequential() const { return false; }
  virtual std::unique_ptr<ExtentReader> open(const Poll& poll) const = 0;
  // Returns the source and offset of the bytes, if the container stores them uncompressed.
  virtual std::optional<Location> location() const { return std::nullopt; }
  // Returns whether reading the extent needs the network, in which case `list_reads` is worth calling.
  virtual bool is_remote() const;
  // Adds to `reads` the remote ranges that reading `range` of the extent will need.
  virtual void list_reads(ByteRange range, ReadList& reads) const;
};

// Returns an extent that is the whole of `source`, unchanged.
std::shared_ptr<const Extent> plain_extent(std::shared_ptr<const Source> source);

// Wraps a sequential extent that many tensors share. The first `open` copies the extent to temporary storage (a Spill)
// and verifies its checksum. All readers then read that copy.
std::shared_ptr<const Extent> spilled_extent(std::shared_ptr<const Extent> extent);

}  // namespace ferry
