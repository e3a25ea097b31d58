#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/posix/calls.h"

namespace ferry {
namespace {

constexpr size_t kLargestTransfer = size_t{1} << 30;  // macOS refuses 2 GiB in one call.

struct stat status_of(int descriptor, const std::string& label) {
  struct stat status = {};
  if (::fstat(descriptor, &status) != 0) fail_errno("examine", label);
  return status;
}

}  // namespace

File File::open(const std::string& path, const std::string& label) {
  const int descriptor = retry_interrupted([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); });
  if (descriptor < 0) fail_errno("open", label.empty() ? path : label);
  return {descriptor, label.empty() ? path : label};
}

File File::duplicate(int descriptor, const std::string& label) {
  const int copy = ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) fail_errno("open", label);
  return {copy, label};
}

File File::create(const std::string& path, const std::string& label, Withheld withheld) {
  const auto mode = static_cast<mode_t>(kNewFileMode & ~withheld);
  const int descriptor =
      retry_interrupted([&] { return ::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode); });
  if (descriptor < 0) fail_errno("create", label);
  return {descriptor, label};
}

File::~File() {
  if (handle_ != kClosed) ::close(descriptor());
}

void File::release_for_rename() {}

bool File::is_regular() const { return S_ISREG(status_of(descriptor(), label_).st_mode); }

uint64_t File::link_count() const { return status_of(descriptor(), label_).st_nlink; }

FileState File::state() const {
  const struct stat status = status_of(descriptor(), label_);
  return {FileId(status.st_dev, status.st_ino), static_cast<uint64_t>(status.st_size),
          nanoseconds_of(modification_time(status))};
}

// The system gives out the lowest free descriptor, so this file's descriptor shows how many are in use.
bool File::is_near_descriptor_limit() const {
  constexpr int kReserve = 256;
  const int limit = ::getdtablesize();  // On macOS, this heeds kern.maxfilesperproc as well as RLIMIT_NOFILE.
  return descriptor() >= limit - std::min(limit / 2, kReserve);
}

size_t File::read(uint64_t offset, std::span<std::byte> out) const {
  size_t done = 0;
  while (done < out.size()) {
    const ssize_t count = retry_interrupted([&] {
      return ::pread(descriptor(), &out[done], std::min(out.size() - done, kLargestTransfer),
                     static_cast<off_t>(offset + done));
    });
    if (count < 0) fail_errno("read", label_);
    if (count == 0) break;
    done += static_cast<size_t>(count);
  }
  return done;
}

void File::write(uint64_t offset, std::span<const std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = retry_interrupted([&] {
      return ::pwrite(descriptor(), &bytes[done], std::min(bytes.size() - done, kLargestTransfer),
                      static_cast<off_t>(offset + done));
    });
    if (count == 0) errno = ENOSPC;
    if (count <= 0) fail_errno("write", label_);
    done += static_cast<size_t>(count);
  }
}

Pages File::map(uint64_t offset, uint64_t size) const {
  void* address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor(),
                         static_cast<off_t>(offset));
  if (address == MAP_FAILED) fail_errno("map", label_);
  return {{static_cast<std::byte*>(address), size}, nullptr};
}

void File::truncate(uint64_t size) const {
  if (retry_interrupted([&] { return ::ftruncate(descriptor(), static_cast<off_t>(size)); }) != 0)
    fail_errno("write", label_);
}

void File::copy_access_from(const std::string& path) const {
  struct stat status = {};
  if (::stat(path.c_str(), &status) != 0) return;
  // Errors are ignored: only root may change a file's owner, and some file systems have no permissions.
  [[maybe_unused]] const bool owned = ::fchown(descriptor(), status.st_uid, status.st_gid) == 0 ||
                                      ::fchown(descriptor(), static_cast<uid_t>(-1), status.st_gid) == 0;
  ::fchmod(descriptor(), status.st_mode & 0777);
}

bool File::try_lock() { return ::flock(descriptor(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

}  // namespace ferry
