#include "base/system.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __APPLE__
#include <copyfile.h>
#include <sys/clonefile.h>
#elif defined(__linux__)
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#endif

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <fstream>
#include <random>
#include <thread>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace ferry {
namespace {

constexpr size_t kLargestTransfer = size_t{1} << 30;  // macOS refuses 2 GiB in one call.
constexpr mode_t kNewFileMode = 0666;

[[noreturn]] void fail_errno(std::string_view action, std::string_view path) {
  fail_system({errno, std::generic_category()}, action, path);
}

template <class Call>
auto retry_interrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

struct stat status_of(int descriptor, const std::string& label) {
  struct stat status = {};
  if (::fstat(descriptor, &status) != 0) fail_errno("examine", label);
  return status;
}

int64_t nanoseconds_of(const timespec& time) {
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + static_cast<uint64_t>(time.tv_nsec));
}

// Returns the earliest modification time that a write could give a file now.
int64_t file_clock() {
  timespec now = {};
#ifdef CLOCK_REALTIME_COARSE
  ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
#else
  ::clock_gettime(CLOCK_REALTIME, &now);
#endif
  return nanoseconds_of(now);
}

std::string descriptor_path(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

}  // namespace

void fail_system(std::error_code code, std::string_view action, std::string_view path) {
  throw std::system_error(code, fmt::format("cannot {} {}", action, printable(path)));
}

size_t page_size() { return static_cast<size_t>(::sysconf(_SC_PAGESIZE)); }

Pages::~Pages() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

Pages Pages::allocate(uint64_t size, uint64_t alignment) {
  const uint64_t padded = saturating_add(size, alignment);
  void* address = ::mmap(nullptr, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) throw std::bad_alloc();
  Pages all({static_cast<std::byte*>(address), padded});
  all.take_front(padding_for(reinterpret_cast<uintptr_t>(address), alignment));
#ifdef MADV_HUGEPAGE
  ::madvise(all.data(), size, MADV_HUGEPAGE);
#endif
  return all.take_front(round_up(size, page_size()));
}

Pages Pages::take_front(size_t size) { return Pages(std::exchange(bytes_, bytes_.subspan(size)).first(size)); }

File File::duplicate(int descriptor, const std::string& label) {
  const int copy = ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) fail_errno("open", label);
  return {copy, label};
}

Pages File::map(uint64_t offset, uint64_t size) const {
  void* address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor_,
                         static_cast<off_t>(offset));
  if (address == MAP_FAILED) fail_errno("map", label_);
  return Pages({static_cast<std::byte*>(address), size});
}

File File::open(const std::string& path, const std::string& label) {
  const int descriptor = retry_interrupted([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK); });
  if (descriptor < 0) fail_errno("open", label.empty() ? path : label);
  return {descriptor, label.empty() ? path : label};
}

File File::create(const std::string& path, const std::string& label, Withheld withheld) {
  const auto mode = static_cast<mode_t>(kNewFileMode & ~withheld);
  const int descriptor =
      retry_interrupted([&] { return ::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode); });
  if (descriptor < 0) fail_errno("create", label);
  return {descriptor, label};
}

std::optional<File> File::create_unnamed([[maybe_unused]] const std::string& folder,
                                         [[maybe_unused]] const std::string& label,
                                         [[maybe_unused]] Withheld withheld) {
#ifdef O_TMPFILE
  const auto mode = static_cast<mode_t>(kNewFileMode & ~withheld);
  const int descriptor =
      retry_interrupted([&] { return ::open(folder.c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, mode); });
  if (descriptor < 0) return std::nullopt;
  File file(descriptor, label);
  if (::access(descriptor_path(descriptor).c_str(), F_OK) == 0) return file;  // link() needs /proc.
#endif
  return std::nullopt;
}

std::optional<File> File::create_clone([[maybe_unused]] const File& original, [[maybe_unused]] const std::string& path,
                                       [[maybe_unused]] const std::string& label) {
#ifdef __APPLE__
  if (::fclonefileat(original.descriptor_, AT_FDCWD, path.c_str(), 0) != 0) return std::nullopt;
  const int descriptor = retry_interrupted([&] { return ::open(path.c_str(), O_RDWR | O_CLOEXEC); });
  if (descriptor >= 0) return File(descriptor, label);
  ::unlink(path.c_str());
#endif
  return std::nullopt;
}

File::File(File&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), label_(std::move(other.label_)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(label_, other.label_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

bool File::is_regular() const { return S_ISREG(status_of(descriptor_, label_).st_mode); }

uint64_t File::link_count() const { return status_of(descriptor_, label_).st_nlink; }

FileState File::state() const {
  const struct stat status = status_of(descriptor_, label_);
#ifdef __APPLE__
  const timespec time = status.st_mtimespec;
#else
  const timespec time = status.st_mtim;
#endif
  return {FileId(status.st_dev, status.st_ino), static_cast<uint64_t>(status.st_size), nanoseconds_of(time)};
}

FileState File::settled_state() const {
  constexpr int64_t kLongestTick = 10'000'000;
  const FileState first = state();
  // An older time needs no wait. A time over one tick in the future comes from another machine's clock, and is not
  // worth waiting for.
  if (first.modified < file_clock() || first.modified > file_clock() + kLongestTick) return first;
  for (int naps = 0; first.modified >= file_clock() && naps < 100; ++naps)
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  return state();
}

// The system gives out the lowest free descriptor, so this file's descriptor shows how many are in use.
bool File::is_near_descriptor_limit() const {
  constexpr rlim_t kReserve = 256;
  rlimit limit = {};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         static_cast<rlim_t>(descriptor_) >= limit.rlim_cur - std::min(limit.rlim_cur / 2, kReserve);
}

size_t File::read(uint64_t offset, std::span<std::byte> out) const {
  size_t done = 0;
  while (done < out.size()) {
    const ssize_t count = retry_interrupted([&] {
      return ::pread(descriptor_, &out[done], std::min(out.size() - done, kLargestTransfer),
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
      return ::pwrite(descriptor_, &bytes[done], std::min(bytes.size() - done, kLargestTransfer),
                      static_cast<off_t>(offset + done));
    });
    if (count == 0) errno = ENOSPC;
    if (count <= 0) fail_errno("write", label_);
    done += static_cast<size_t>(count);
  }
}

void File::allocate([[maybe_unused]] uint64_t size, [[maybe_unused]] uint64_t offset) const {
#ifdef __linux__
  const auto claim = [&] { return ::fallocate(descriptor_, 0, static_cast<off_t>(offset), static_cast<off_t>(size)); };
  if (retry_interrupted(claim) == 0) return;
  const int error = errno;
  if (error == ENOSPC || error == EDQUOT || error == EFBIG) {
    fail_system({error, std::generic_category()}, fmt::format("write {} to", format_size(size)), label_);
  }
#endif
}

void File::truncate(uint64_t size) const {
  if (retry_interrupted([&] { return ::ftruncate(descriptor_, static_cast<off_t>(size)); }) != 0)
    fail_errno("write", label_);
}

void File::start_sync([[maybe_unused]] uint64_t offset, [[maybe_unused]] uint64_t size) const {
#ifdef __linux__
  ::sync_file_range(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(size), SYNC_FILE_RANGE_WRITE);
#endif
}

void File::sync() const {
#ifdef F_FULLFSYNC
  if (::fcntl(descriptor_, F_FULLFSYNC) == 0) return;
#endif
  if (retry_interrupted([&] { return ::fsync(descriptor_); }) != 0) fail_errno("write", label_);
}

std::pair<uint64_t, uint64_t> File::next_data(uint64_t offset, uint64_t end) const {
  const off_t data = ::lseek(descriptor_, static_cast<off_t>(offset), SEEK_DATA);
  if (data < 0) return {errno == ENXIO ? end : offset, end};
  const off_t hole = ::lseek(descriptor_, data, SEEK_HOLE);
  return {std::min(static_cast<uint64_t>(data), end), hole > data ? std::min(static_cast<uint64_t>(hole), end) : end};
}

// A true error, such as a full disk, shows again when the caller writes the rest itself.
uint64_t File::copy_from([[maybe_unused]] const File& source, [[maybe_unused]] uint64_t from,
                         [[maybe_unused]] uint64_t to, [[maybe_unused]] uint64_t size) const {
  uint64_t done = 0;
#ifdef __linux__
  auto in = static_cast<loff_t>(from);
  auto out = static_cast<loff_t>(to);
  while (done < size) {
    const ssize_t count = retry_interrupted(
        [&] { return ::copy_file_range(source.descriptor_, &in, descriptor_, &out, size - done, 0); });
    if (count <= 0) break;
    done += static_cast<uint64_t>(count);
  }
#endif
  return done;
}

bool File::share_rest_of([[maybe_unused]] const File& source, [[maybe_unused]] uint64_t from,
                         [[maybe_unused]] uint64_t to) const {
#ifdef FICLONERANGE
  const file_clone_range range{.src_fd = source.descriptor_, .src_offset = from, .src_length = 0, .dest_offset = to};
  return retry_interrupted([&] { return ::ioctl(descriptor_, FICLONERANGE, &range); }) == 0;
#else
  return false;
#endif
}

bool File::bypass_cache([[maybe_unused]] bool bypass) const {
#ifdef __linux__
  struct statfs system = {};
  if (::fstatfs(descriptor_, &system) != 0 || (system.f_type != EXT4_SUPER_MAGIC && system.f_type != XFS_SUPER_MAGIC))
    return false;
  return ::fcntl(descriptor_, F_SETFL, bypass ? O_DIRECT : 0) == 0;
#else
  return false;
#endif
}

void File::drop_cache([[maybe_unused]] uint64_t offset, [[maybe_unused]] uint64_t size) const {
#ifdef __linux__
  ::posix_fadvise(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(size), POSIX_FADV_DONTNEED);
#endif
}

bool File::link(const std::string& path) const {
  if (::linkat(AT_FDCWD, descriptor_path(descriptor_).c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0) {
    return true;
  }
  if (errno != EEXIST) fail_errno("create", label_);
  return false;
}

void File::copy_access_from(const std::string& path) const {
  struct stat status = {};
  if (::stat(path.c_str(), &status) != 0) return;
  // Errors are ignored: only root may change a file's owner, and some file systems have no permissions.
  [[maybe_unused]] const bool owned = ::fchown(descriptor_, status.st_uid, status.st_gid) == 0 ||
                                      ::fchown(descriptor_, static_cast<uid_t>(-1), status.st_gid) == 0;
  ::fchmod(descriptor_, status.st_mode & 0777);
}

void File::copy_attributes_from([[maybe_unused]] const File& source) const {
#ifdef __APPLE__
  ::fcopyfile(source.descriptor_, descriptor_, nullptr, COPYFILE_XATTR | COPYFILE_ACL);
#elif defined(__linux__)
  constexpr size_t kLargest = 64 << 10;                    // Linux's limit for a value, and for the list of names.
  ::fremovexattr(descriptor_, "system.posix_acl_access");  // A new file inherits one from its folder.
  std::string names(kLargest, '\0');
  std::string value(kLargest, '\0');
  names.resize(static_cast<size_t>(std::max<ssize_t>(::flistxattr(source.descriptor_, names.data(), kLargest), 0)));
  for (size_t start = 0; start < names.size();) {
    const std::string name(&names[start]);
    start += name.size() + 1;
    if (name == "security.ima" || name == "security.evm") continue;  // These vouch for the old contents.
    const ssize_t size = ::fgetxattr(source.descriptor_, name.c_str(), value.data(), kLargest);
    if (size < 0 || ::fsetxattr(descriptor_, name.c_str(), value.data(), static_cast<size_t>(size), 0) == 0) continue;
    if (errno == ENOSPC || errno == EDQUOT || errno == EIO) fail_errno("write", label_);
  }
#endif
}

bool File::try_lock() const { return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

SharedLibrary::SharedLibrary(const char* name) : handle_(::dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ != nullptr) return;
  const char* reason = ::dlerror();
  failure_ = printable(reason != nullptr ? reason : name);
}

void* SharedLibrary::find(const char* symbol) const { return handle_ == nullptr ? nullptr : ::dlsym(handle_, symbol); }

void prefault([[maybe_unused]] std::span<std::byte> memory) {
#ifdef MADV_POPULATE_WRITE
  const size_t lead = reinterpret_cast<uintptr_t>(memory.data()) % page_size();
  ::madvise(memory.data() - lead, lead + memory.size(), MADV_POPULATE_WRITE);
#endif
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): the library never sets one.
  return value == nullptr ? "" : value;
}

std::optional<FileId> identify(const std::string& path) {
  struct stat status = {};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  return FileId(status.st_dev, status.st_ino);
}

Withheld withheld_from_copy_of(const std::string& path) {
  struct stat status = {};
  if (::stat(path.c_str(), &status) != 0) return 0;
  const bool others_read = (status.st_mode & S_IROTH) != 0;
  // A copy gets this process's group. If the original has a different group, the members of ours count as "others" for
  // the original, so they may read the copy only if others may read the original.
  const bool group_reads = status.st_gid == ::getegid() ? (status.st_mode & S_IRGRP) != 0 : others_read;
  return (group_reads ? 0U : S_IRWXG) | (others_read ? 0U : S_IRWXO);
}

bool is_writable(const std::string& path) { return ::access(path.c_str(), W_OK) == 0; }

void sync_folder(const std::string& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  ::fsync(descriptor);
  ::close(descriptor);
}

unsigned usable_processors() {
  uint64_t count = std::thread::hardware_concurrency();
#ifdef __linux__
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = static_cast<uint64_t>(CPU_COUNT(&allowed));
  uint64_t quota = 0;
  uint64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    count = std::min(count, ceil_div(quota, period));
  }
#endif
  return static_cast<unsigned>(std::max<uint64_t>(count, 1));
}

int64_t process_id() { return ::getpid(); }

uint32_t random_number() { return std::random_device()(); }

void around_fork(void (*before)(), void (*after)()) {
  if (::pthread_atfork(before, after, after) != 0) throw std::bad_alloc();
}

}  // namespace ferry
