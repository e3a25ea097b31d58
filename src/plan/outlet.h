#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ferry {

// An Outlet takes one worker's pieces to memory that the engine cannot write directly: a GPU's, or rows with padding.
class Outlet {
 public:
  virtual ~Outlet() = default;

  // Lends memory, aligned to 64 bytes, in which the next piece can be made and sent with no copy. May return null.
  virtual std::byte* room(uint64_t /*size*/) { return nullptr; }
  // Takes the bytes at `offset` of that tensor, in its output encoding.
  virtual void send(size_t tensor, uint64_t offset, std::span<const std::byte> bytes) = 0;
  // Is called when the worker has finished, unless the worker failed.
  virtual void close() {}
};

}  // namespace ferry
