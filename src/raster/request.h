// One window of a read, and the copying of decoded rows into its output.
#pragma once

#include <span>

#include "raster/conversion.h"
#include "raster/image.h"

namespace ferry::raster {

// Selects `count` rows or columns: start, start + step, and so on. They may lie up to 2^62 outside the image.
struct Steps {
  int64_t start = 0;
  uint64_t count = 0;
  int64_t step = 1;

  int64_t operator[](uint64_t index) const { return start + static_cast<int64_t>(index) * step; }
  // Returns the indexes of the selected positions that lie in [begin, begin + size).
  Interval indexes_within(int64_t begin, uint64_t size) const;
  // Returns the span from the least to the greatest position at `indexes`, counted from `origin`.
  Interval reach(Interval indexes, int64_t origin) const;
};

struct Request {
  const Image* image = nullptr;
  std::span<const uint32_t> bands;
  Steps rows;
  Steps columns;
  const Conversion* conversion = nullptr;
  std::byte* out = nullptr;  // (bands, rows, columns), row-major.
};

// The part of a request that one chunk fills. Its bands, rows and columns are indexes into the request's output.
class Overlap {
 public:
  Overlap(const Request& request, Interval bands, Interval rows, Interval columns)
      : request_(&request), bands_(bands), rows_(rows), columns_(columns) {}

  // Converts the wanted rows among `planes`, which are from the chunk at `place`, into the output. Returns how many
  // values overflowed. The thread must call `finish_streamed_copies` after its last call.
  uint64_t take(const Planes& planes, const Window& place) const;
  void fill_as_unwritten() const;

 private:
  const Request* request_;
  Interval bands_;
  Interval rows_;
  Interval columns_;
};

// Fills the part of the request's window that lies outside the image.
void fill_overhang(const Request& request);

}  // namespace ferry::raster
