#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>

namespace ferry {

// Uninitialized bytes that grow on demand, aligned for any scalar. Pages that are never written cost nothing.
class ByteBuffer {
 public:
  // Makes room for `size` bytes. If the buffer has to be reallocated, only its first `keep` bytes are preserved.
  std::byte* reserve(size_t size, size_t keep = 0) {
    if (size > capacity_) {
      auto larger = std::make_unique_for_overwrite<std::byte[]>(size);
      std::copy_n(data_.get(), keep, larger.get());
      data_ = std::move(larger);
      capacity_ = size;
    }
    return data_.get();
  }

  std::byte* data() const { return data_.get(); }
  size_t capacity() const { return capacity_; }

 private:
  std::unique_ptr<std::byte[]> data_;
  size_t capacity_ = 0;
};

}  // namespace ferry
