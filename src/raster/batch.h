#pragma once

#include <span>

#include "base/workers.h"
#include "raster/request.h"

namespace ferry::raster {

struct BatchOptions {
  unsigned threads = 0;
  bool verify = true;
  Poll poll = {};
};

// Adds the remote byte ranges that `read_batch` would read. It uses neither the requests' conversions nor their
// outputs.
void list_reads(std::span<const Request> requests, ReadList& reads);

// Fills the requests' outputs, and returns how many values overflowed. Each chunk is decoded once: to its end if it has
// yet to be verified, and else only down to the last row that a request needs.
uint64_t read_batch(std::span<const Request> requests, const BatchOptions& options);

}  // namespace ferry::raster
