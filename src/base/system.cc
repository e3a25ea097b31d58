// The parts of the system layer that are the same on every system.
#include "base/system.h"

#include <chrono>
#include <random>
#include <thread>

#include "base/fail.h"

namespace ferry {

void fail_system(std::error_code code, std::string_view action, std::string_view path) {
  throw std::system_error(code, fmt::format("cannot {} {}", action, printable(path)));
}

Pages Pages::take_front(size_t size) { return {std::exchange(bytes_, bytes_.subspan(size)).first(size), region_}; }

File::File(File&& other) noexcept
    : handle_(std::exchange(other.handle_, kClosed)), label_(std::move(other.label_)), lock_(std::move(other.lock_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(handle_, other.handle_);
  std::swap(label_, other.label_);
  std::swap(lock_, other.lock_);
  return *this;
}

FileState File::settled_state() const {
  constexpr std::chrono::nanoseconds kLongestTick = std::chrono::milliseconds(16);
  const FileState first = state();
  // An older time needs no wait. A time over one tick in the future comes from another machine's clock, and is not
  // worth waiting for.
  if (first.modified < file_clock() || first.modified > file_clock() + kLongestTick.count()) return first;
  const auto deadline = std::chrono::steady_clock::now() + 2 * kLongestTick;
  while (first.modified >= file_clock() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  return state();
}

uint32_t random_number() { return std::random_device()(); }

}  // namespace ferry
