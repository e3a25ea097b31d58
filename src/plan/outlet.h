#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ferry {

// An Outlet delivers one worker's pieces to a destination that the engine cannot write directly, such as GPU memory or
// an array with padded rows.
class Outlet {
 public:
  virtual ~Outlet() = default;

  // Announces that the next piece belongs to the layout's tensor number `tensor`.
  virtual void expect(size_t /*tensor*/) {}
  // Lends memory, aligned to 64 bytes, in which the next piece can be made and sent with no copy. May return null.
  virtual std::byte* room(uint64_t /*size*/) { return nullptr; }
  // Delivers `bytes`, which belong at byte `offset` of the layout's tensor number `tensor`, in its output encoding.
  virtual void send(size_t tensor, uint64_t offset, std::span<const std::byte> bytes) = 0;
  // Is called when the worker has finished, unless the worker failed.
  virtual void close() {}
};

}  // namespace ferry
