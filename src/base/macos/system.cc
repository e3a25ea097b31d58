// The calls that macOS has beyond POSIX.
#include <copyfile.h>
#include <fcntl.h>
#include <sys/clonefile.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/posix/calls.h"

namespace ferry {

timespec modification_time(const struct stat& status) { return status.st_mtimespec; }

int64_t file_clock() {
  timespec now = {};
  ::clock_gettime(CLOCK_REALTIME, &now);
  return nanoseconds_of(now);
}

void Pages::prefer_huge_pages(size_t /*size*/) const {}

void prefault(std::span<std::byte> /*memory*/) {}

std::optional<File> File::create_unnamed(const std::string& /*folder*/, const std::string& /*label*/,
                                         Withheld /*withheld*/) {
  return std::nullopt;
}

bool File::link(const std::string& /*path*/) const {
  fail_system(make_error_code(std::errc::not_supported), "create", label_);
}

std::optional<File> File::create_clone(const File& original, const std::string& path, const std::string& label) {
  if (::fclonefileat(original.descriptor(), AT_FDCWD, path.c_str(), 0) != 0) return std::nullopt;
  const int descriptor = retry_interrupted([&] { return ::open(path.c_str(), O_RDWR | O_CLOEXEC); });
  if (descriptor >= 0) return File(descriptor, label);
  ::unlink(path.c_str());
  return std::nullopt;
}

void File::allocate(uint64_t /*size*/, uint64_t /*offset*/) const {}

void File::sync() const {
  if (::fcntl(descriptor(), F_FULLFSYNC) == 0) return;
  if (retry_interrupted([&] { return ::fsync(descriptor()); }) != 0) fail_errno("write", label_);
}

void File::copy_attributes_from(const File& source) const {
  ::fcopyfile(source.descriptor(), descriptor(), nullptr, COPYFILE_XATTR | COPYFILE_ACL);
}

void File::start_sync(uint64_t /*offset*/, uint64_t /*size*/) const {}

uint64_t File::copy_from(const File& /*source*/, uint64_t /*from*/, uint64_t /*to*/, uint64_t /*size*/) const {
  return 0;
}

bool File::share_rest_of(const File& /*source*/, uint64_t /*from*/, uint64_t /*to*/) const { return false; }

bool File::bypass_cache(bool /*bypass*/) const { return false; }

void File::drop_cache(uint64_t /*offset*/, uint64_t /*size*/) const {}

unsigned usable_processors() { return std::max(std::thread::hardware_concurrency(), 1U); }

}  // namespace ferry
