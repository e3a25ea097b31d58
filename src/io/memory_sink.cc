#include <algorithm>
#include <utility>

#include "tensorferry/io.h"

namespace ferry {

void MemorySink::reserve(uint64_t size) {
  const std::lock_guard lock(mutex_);
  pending_.resize(size);
}

void MemorySink::write(uint64_t offset, std::span<const std::byte> bytes) {
  const std::lock_guard lock(mutex_);
  if (pending_.size() < offset + bytes.size()) pending_.resize(offset + bytes.size());
  std::ranges::copy(bytes, pending_.data() + offset);
}

void MemorySink::commit() {
  const std::lock_guard lock(mutex_);
  committed_ = std::exchange(pending_, {});
}

std::vector<std::byte> MemorySink::take() {
  const std::lock_guard lock(mutex_);
  return std::exchange(committed_, {});
}

}  // namespace ferry
