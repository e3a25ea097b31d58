#include "io/cursor.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace ferry {

void Cursor::require(uint64_t size, std::string_view what) const {
  const uint64_t end = saturating_add(position_, size);
  if (check_reach_) check_reach_(end);
  if (end > source_.size()) fail_truncated(source_, what, end);
}

void Cursor::skip(uint64_t size, std::string_view what) {
  require(size, what);
  position_ += size;
}

std::string_view Cursor::bytes(uint64_t size, std::string_view what) {
  const uint64_t start = position_;
  skip(size, what);
  if (position_ > buffer_start_ + buffer_.size()) {
    // The buffer doubles with each refill, so a small header costs one small read, and a large header few reads.
    const uint64_t ahead = std::clamp<uint64_t>(2 * buffer_.size(), 512, 1 << 20);
    buffer_.resize(std::min(std::max(size, ahead), source_.size() - start));
    buffer_start_ = start;
    source_.read(start, writable_bytes_of(buffer_));
  }
  return std::string_view(buffer_).substr(start - buffer_start_, size);
}

}  // namespace ferry
