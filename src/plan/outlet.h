#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ferry {

// One worker's way to memory that the engine cannot address as rows of a tensor: a GPU's, or rows with padding.
class Outlet {
 public:
  virtual ~Outlet() = default;

  // Memory, aligned to 64 bytes, in which to make the next piece, so that sending it needs no copy. Null if it has
  // none.
  virtual std::byte* room(uint64_t /*size*/) { return nullptr; }
  // Takes the bytes at `offset` of that tensor, in its output encoding.
  virtual void send(size_t tensor, uint64_t offset, std::span<const std::byte> bytes) = 0;
  // Ends a worker's share, unless it failed.
  virtual void close() {}
};

}  // namespace ferry
