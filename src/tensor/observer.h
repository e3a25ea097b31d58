// Looking at a tensor's elements while a pass reads them.
#pragma once

#include <algorithm>

#include "base/workers.h"
#include "encodings/values.h"
#include "tensor/geometry.h"
#include "tensorferry/error.h"

namespace ferry {

struct Piece {
  uint64_t number;
  // The pass's shape, which has the tensor's elements in the same order, and the piece's place in that.
  const Shape& whole;
  const Box& box;
  Values values;

  // Calls `visit(first, count, values)` for stretches of at most `most`, a multiple of every block, in row-major order.
  // `first` is the index in the whole tensor.
  template <class Visit>
  void for_each_stretch(uint64_t most, Visit visit) const {
    uint64_t done = 0;
    for_each_run(whole, box, [&](uint64_t first, uint64_t count) {
      for (uint64_t at = 0; at < count; at += most)
        visit(first + at, std::min(most, count - at), values.from(done + at));
      done += count;
    });
  }
};

// For one pass over one tensor.
class Observer {
 public:
  virtual ~Observer() = default;

  // If so, it sees the elements in row-major order, one piece at a time. If not, from several threads at once.
  virtual bool in_order() const { return false; }
  // `poll` lasts until `finish`.
  virtual void start(const Poll& /*poll*/) {}
  virtual void see(const Piece& piece) = 0;
  // After the checksum was checked.
  virtual void finish(const Poll& /*poll*/) {}
  // If so, the engine gives up this tensor alone, and there is no `finish`. It may be asked from several threads.
  virtual bool forgives(const Error& /*error*/) { return false; }
};

}  // namespace ferry
