#pragma once

#include <cstddef>
#include <span>

namespace ferry {

// A temporary buffer of uninitialized bytes, aligned to 64. Each thread reuses its buffers, so a loop that makes a
// Scratch for every piece touches no new pages. Use it as a local variable only.
class Scratch {
 public:
  explicit Scratch(size_t size);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  std::span<std::byte> bytes() const { return {data_, size_}; }

 private:
  std::byte* data_;
  size_t size_;
};

}  // namespace ferry
