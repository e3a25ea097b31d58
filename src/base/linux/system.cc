// The calls that Linux has beyond POSIX.
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/file_system.h"
#include "base/posix/calls.h"
#include "base/unfinished.h"

namespace ferry {
namespace {

std::string descriptor_path(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

}  // namespace

timespec modification_time(const struct stat& status) { return status.st_mtim; }

std::optional<gid_t> group_of_new_files() { return ::getegid(); }

std::string unfinished_path_in(const std::string& folder) { return temporary_path_in(folder); }

int64_t file_clock() {
  timespec now = {};
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return nanoseconds_of(now);
}

void Pages::prefer_huge_pages(size_t size) const { ::madvise(data(), size, MADV_HUGEPAGE); }

void prefault(std::span<std::byte> memory) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which the headers of glibc before 2.35 lack.
  const size_t lead = reinterpret_cast<uintptr_t>(memory.data()) % page_size();
  ::madvise(memory.data() - lead, lead + memory.size(), kPopulateWrite);
}

std::optional<File> File::create_unnamed(const std::string& folder, const std::string& label, Withheld withheld) {
  const auto mode = static_cast<mode_t>(kNewFileMode & ~withheld);
  const int descriptor =
      retry_interrupted([&] { return ::open(folder.c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, mode); });
  if (descriptor < 0) return std::nullopt;
  File file(descriptor, label);
  if (::access(descriptor_path(descriptor).c_str(), F_OK) == 0) return file;  // link() needs /proc.
  return std::nullopt;
}

std::optional<File> File::create_clone(const File& /*original*/, const std::string& /*path*/,
                                       const std::string& /*label*/) {
  return std::nullopt;
}

void File::allocate(uint64_t size, uint64_t offset) const {
  const auto claim = [&] { return ::fallocate(descriptor(), 0, static_cast<off_t>(offset), static_cast<off_t>(size)); };
  if (retry_interrupted(claim) == 0) return;
  const int error = errno;
  if (error == ENOSPC || error == EDQUOT || error == EFBIG) {
    fail_system({error, std::generic_category()}, fmt::format("write {} to", format_size(size)), label_);
  }
}

std::pair<uint64_t, uint64_t> File::next_data(uint64_t offset, uint64_t end) const {
  const off_t data = ::lseek(descriptor(), static_cast<off_t>(offset), SEEK_DATA);
  if (data < 0) return {errno == ENXIO ? end : offset, end};
  const off_t hole = ::lseek(descriptor(), data, SEEK_HOLE);
  return {std::min(static_cast<uint64_t>(data), end), hole > data ? std::min(static_cast<uint64_t>(hole), end) : end};
}

void File::start_sync(uint64_t offset, uint64_t size) const {
  ::sync_file_range(descriptor(), static_cast<off_t>(offset), static_cast<off_t>(size), SYNC_FILE_RANGE_WRITE);
}

void File::sync() const {
  if (retry_interrupted([&] { return ::fsync(descriptor()); }) != 0) fail_errno("write", label_);
}

// A true error, such as a full disk, shows again when the caller writes the rest itself.
uint64_t File::copy_from(const File& source, uint64_t from, uint64_t to, uint64_t size) const {
  uint64_t done = 0;
  auto in = static_cast<loff_t>(from);
  auto out = static_cast<loff_t>(to);
  while (done < size) {
    const ssize_t count = retry_interrupted(
        [&] { return ::copy_file_range(source.descriptor(), &in, descriptor(), &out, size - done, 0); });
    if (count <= 0) break;
    done += static_cast<uint64_t>(count);
  }
  return done;
}

bool File::share_rest_of(const File& source, uint64_t from, uint64_t to) const {
  const file_clone_range range{.src_fd = source.descriptor(), .src_offset = from, .src_length = 0, .dest_offset = to};
  return retry_interrupted([&] { return ::ioctl(descriptor(), FICLONERANGE, &range); }) == 0;
}

bool File::bypass_cache(bool bypass) const {
  struct statfs system = {};
  if (::fstatfs(descriptor(), &system) != 0 || (system.f_type != EXT4_SUPER_MAGIC && system.f_type != XFS_SUPER_MAGIC))
    return false;
  return ::fcntl(descriptor(), F_SETFL, bypass ? O_DIRECT : 0) == 0;
}

void File::drop_cache(uint64_t offset, uint64_t size) const {
  ::posix_fadvise(descriptor(), static_cast<off_t>(offset), static_cast<off_t>(size), POSIX_FADV_DONTNEED);
}

bool File::link(const std::string& path) const {
  if (::linkat(AT_FDCWD, descriptor_path(descriptor()).c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0) {
    return true;
  }
  if (errno != EEXIST) fail_errno("create", label_);
  return false;
}

void File::copy_attributes_from(const File& source) const {
  constexpr size_t kLargest = 64 << 10;                     // Linux's limit for a value, and for the list of names.
  ::fremovexattr(descriptor(), "system.posix_acl_access");  // A new file inherits one from its folder.
  std::string names(kLargest, '\0');
  std::string value(kLargest, '\0');
  names.resize(static_cast<size_t>(std::max<ssize_t>(::flistxattr(source.descriptor(), names.data(), kLargest), 0)));
  for (size_t start = 0; start < names.size();) {
    const std::string name(&names[start]);
    start += name.size() + 1;
    if (name == "security.ima" || name == "security.evm") continue;  // These vouch for the old contents.
    const ssize_t size = ::fgetxattr(source.descriptor(), name.c_str(), value.data(), kLargest);
    if (size < 0 || ::fsetxattr(descriptor(), name.c_str(), value.data(), static_cast<size_t>(size), 0) == 0) continue;
    if (errno == ENOSPC || errno == EDQUOT || errno == EIO) fail_errno("write", label_);
  }
}

unsigned usable_processors() {
  uint64_t count = std::thread::hardware_concurrency();
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = static_cast<uint64_t>(CPU_COUNT(&allowed));
  uint64_t quota = 0;
  uint64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    count = std::min(count, ceil_div(quota, period));
  }
  return static_cast<unsigned>(std::max<uint64_t>(count, 1));
}

}  // namespace ferry
