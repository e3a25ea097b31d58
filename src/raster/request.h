// One window of a read, and how decoded rows get into it.
#pragma once

#include <span>

#include "raster/conversion.h"
#include "raster/image.h"

namespace ferry::raster {

// The `count` rows or columns start, start + step, ... They may lie outside the image, but within 2^62 of it.
struct Steps {
  int64_t start = 0;
  uint64_t count = 0;
  int64_t step = 1;

  int64_t operator[](uint64_t index) const { return start + static_cast<int64_t>(index) * step; }
  // The indexes of those that lie from `begin` up to `begin + size`.
  Interval indexes_within(int64_t begin, uint64_t size) const;
  // From the least to the greatest of those at `indexes`, counted from `origin`.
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

// Where a request meets one chunk. All three count in the request's output.
class Overlap {
 public:
  Overlap(const Request& request, Interval bands, Interval rows, Interval columns)
      : request_(&request), bands_(bands), rows_(rows), columns_(columns) {}

  // Converts those of the rows that it wants, from the chunk that lies at `place`. Returns how many values overflowed.
  // The thread must call `finish_streamed_copies` in the end.
  uint64_t take(const Planes& planes, const Window& place) const;
  void fill_as_unwritten() const;

 private:
  const Request* request_;
  Interval bands_;
  Interval rows_;
  Interval columns_;
};

// Fills what lies outside the image.
void fill_overhang(const Request& request);

}  // namespace ferry::raster
