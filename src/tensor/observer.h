// An Observer is shown a tensor's elements while a Pass reads them. diff, verify and show are built on observers.
#pragma once

#include <algorithm>

#include "base/workers.h"
#include "encodings/values.h"
#include "tensor/geometry.h"
#include "tensorferry/error.h"

namespace ferry {

struct Piece {
  uint64_t number;
  // `whole` is the shape under which the pass reads the tensor. It may differ from the tensor's own shape, but has the
  // same elements in the same order. `box` is the piece's place in `whole`.
  const Shape& whole;
  const Box& box;
  Values values;

  // Calls `visit(first, count, values)` for the piece's runs in row-major order, cut to at most `most` values each.
  // `most` must be a multiple of every block size. `first` is the run's index in the whole tensor.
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

// An observer serves one pass over one tensor.
class Observer {
 public:
  virtual ~Observer() = default;

  // If true, `see` gets one piece at a time, in row-major order. If false, several threads may call it at once.
  virtual bool in_order() const { return false; }
  // `poll` stays valid until `finish`.
  virtual void start(const Poll& /*poll*/) {}
  virtual void see(const Piece& piece) = 0;
  // Runs after the last piece, once the checksum has been checked.
  virtual void finish(const Poll& /*poll*/) {}
  // The engine calls `forgives` when reading the tensor throws, possibly from several threads at once. True skips the
  // rest of this tensor, including `finish`, and goes on with the others. False fails the job.
  virtual bool forgives(const Error& /*error*/) { return false; }
};

}  // namespace ferry
