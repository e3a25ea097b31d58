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

// Adds what `read_batch` would need of remote sources. It uses neither the requests' conversions nor their outputs.
void list_reads(std::span<const Request> requests, ReadList& reads);

// Fills the requests, decoding each chunk once: to its end if it has yet to be verified, and else only as far down as
// they need. Returns how many values overflowed.
uint64_t read_batch(std::span<const Request> requests, const BatchOptions& options);

}  // namespace ferry::raster
