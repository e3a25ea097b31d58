// What the files for Linux and for macOS share around their system calls.
#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <ctime>

#include "base/system.h"

namespace ferry {

inline constexpr mode_t kNewFileMode = 0666;

[[noreturn]] inline void fail_errno(std::string_view action, std::string_view path) {
  fail_system({errno, std::generic_category()}, action, path);
}

template <class Call>
auto retry_interrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

inline int64_t nanoseconds_of(const timespec& time) {
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(time.tv_nsec));
}

// The two systems have different names for this member of `status`.
timespec modification_time(const struct stat& status);

// Returns nullopt where a new file takes the group of its folder.
std::optional<gid_t> group_of_new_files();

}  // namespace ferry
