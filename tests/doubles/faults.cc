// When this library is preloaded into a program, it makes one file call fail, or kills the program at that call.
//
// FAULT_KIND is "read", "write" or "kill", and FAULT_AT is the number of the call, from 0. "write" and "kill" count
// every call that helps to make the output. The name of the chosen call goes to standard error. The kernel copies only
// a little at each call, so that a copy can fail part of the way.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

bool strikes(const char* name, bool reads) {
  static const char* const kind = std::getenv("FAULT_KIND");
  static const char* const at = std::getenv("FAULT_AT");
  static std::atomic<long> calls = 0;
  if (kind == nullptr || at == nullptr || reads != (std::string_view(kind) == "read") || calls++ != std::atol(at))
    return false;
  std::fprintf(stderr, "fault in %s\n", name);
  if (std::string_view(kind) == "kill") std::raise(SIGKILL);
  errno = reads ? EIO : ENOSPC;
  return true;
}

template <class Result, class... Arguments>
Result pass_on(const char* name, bool reads, Arguments... arguments) {
  if (strikes(name, reads)) return -1;
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {
ssize_t pread(int file, void* out, size_t size, off_t at) {
  return pass_on<ssize_t>("pread", true, file, out, size, at);
}
ssize_t pwrite(int file, const void* in, size_t size, off_t at) {
  return pass_on<ssize_t>("pwrite", false, file, in, size, at);
}
ssize_t copy_file_range(int from, off64_t* in, int to, off64_t* out, size_t size, unsigned flags) {
  return pass_on<ssize_t>("copy_file_range", false, from, in, to, out, std::min<size_t>(size, 100'001), flags);
}
int fallocate(int file, int mode, off_t at, off_t size) {
  return pass_on<int>("fallocate", false, file, mode, at, size);
}
int fsync(int file) { return pass_on<int>("fsync", false, file); }
int mkdir(const char* path, mode_t mode) noexcept { return pass_on<int>("mkdir", false, path, mode); }
int rename(const char* from, const char* to) noexcept { return pass_on<int>("rename", false, from, to); }
int link(const char* from, const char* to) noexcept { return pass_on<int>("link", false, from, to); }
int symlink(const char* text, const char* to) noexcept { return pass_on<int>("symlink", false, text, to); }
int lstat(const char* path, struct stat* out) noexcept { return pass_on<int>("lstat", false, path, out); }
ssize_t readlink(const char* path, char* out, size_t size) noexcept {
  return pass_on<ssize_t>("readlink", false, path, out, size);
}
int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) noexcept {
  return pass_on<int>("linkat", false, from_folder, from, to_folder, to, flags);
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
