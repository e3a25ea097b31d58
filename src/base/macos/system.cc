// The calls that macOS has beyond POSIX.
#include <copyfile.h>
#include <fcntl.h>
#include <sys/acl.h>
#include <sys/clonefile.h>
#include <sys/mount.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/file_system.h"
#include "base/posix/abandoned.h"
#include "base/posix/calls.h"
#include "base/unfinished.h"

namespace ferry {
namespace {

// Tells a write that failed from a call that the file system does not offer.
bool is_write_error(int error) { return error == ENOSPC || error == EDQUOT || error == EFBIG || error == EIO; }

bool is_on_apfs(int descriptor) {
  struct statfs system = {};
  return ::fstatfs(descriptor, &system) == 0 && std::string_view(system.f_fstypename) == "apfs";
}

}  // namespace

timespec modification_time(const struct stat& status) { return status.st_mtimespec; }

std::optional<gid_t> group_of_new_files() { return std::nullopt; }

std::string unfinished_path_in(const std::string& folder) {
  struct statfs system = {};
  // A process id means nothing on a disk that another machine, even a virtual one, may be writing to.
  constexpr std::string_view kOwnDisks[] = {"apfs", "hfs", "exfat", "msdos"};
  if (::statfs(folder.c_str(), &system) != 0 ||
      std::ranges::count(kOwnDisks, std::string_view(system.f_fstypename)) == 0)
    return temporary_path_in(folder);
  // A process that writes many files to one folder lists it only once.
  static std::atomic<size_t> last_listed = 0;
  const size_t hash = std::hash<std::string>()(folder);
  if (last_listed.exchange(hash) != hash) remove_abandoned_files(folder);
  return path_owned_by(::getpid(), folder);
}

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

// F_PREALLOCATE only adds space after the end of the file.
void File::allocate(uint64_t size, uint64_t offset) const {
  const uint64_t end = std::min<uint64_t>(saturating_add(offset, size), INT64_MAX);
  const uint64_t present = state().size;
  if (end <= present) return;
  fstore_t request = {};
  request.fst_flags = F_ALLOCATEALL;
  request.fst_posmode = F_PEOFPOSMODE;
  request.fst_length = static_cast<off_t>(end - present);
  if (retry_interrupted([&] { return ::fcntl(descriptor(), F_PREALLOCATE, &request); }) != 0) {
    const std::error_code error(errno, std::generic_category());
    if (is_write_error(error.value())) fail_system(error, fmt::format("write {} to", format_size(size)), label_);
  } else if (is_on_apfs(descriptor())) {
    truncate(end);  // Writes in any order then leave no holes. Other file systems would write zeros first.
  }
}

// fsync leaves the data in the drive's cache, and serves only where the file system has no F_FULLFSYNC.
void File::sync() const {
  if (retry_interrupted([&] { return ::fcntl(descriptor(), F_FULLFSYNC); }) == 0) return;
  if (is_write_error(errno) || retry_interrupted([&] { return ::fsync(descriptor()); }) != 0)
    fail_errno("write", label_);
}

// macOS's SEEK_DATA can skip data, so holes are copied as zeros.
std::pair<uint64_t, uint64_t> File::next_data(uint64_t offset, uint64_t end) const { return {offset, end}; }

void File::copy_attributes_from(const File& source) const {
  if (::fcopyfile(source.descriptor(), descriptor(), nullptr, COPYFILE_XATTR) != 0 && is_write_error(errno))
    fail_errno("write", label_);
  // COPYFILE_ACL would keep the entries that the new file has inherited from its folder.
  acl_t list = ::acl_get_fd(source.descriptor());
  if (list == nullptr) list = ::acl_init(0);
  if (list == nullptr) return;
  ::acl_set_fd(descriptor(), list);
  ::acl_free(list);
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
