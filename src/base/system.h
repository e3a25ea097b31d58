// The system layer's open files, memory and process. It is implemented in the subfolders posix/, linux/, macos/ and
// windows/, as file_system.h and sockets.h are. Failures throw std::system_error with the path.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace ferry {

// Throws std::system_error with the message `cannot <action> <path>: <reason>`.
[[noreturn]] void fail_system(std::error_code code, std::string_view action, std::string_view path);

size_t page_size();
// The offset at which a file is mapped must be a multiple of this.
size_t mapping_alignment();

// Asks the system to allocate fresh memory's pages in one call, which costs less than a page fault for each.
void prefault(std::span<std::byte> memory);

// A memory mapping, which the destructor unmaps.
class Pages {
 public:
  Pages() = default;
  Pages(Pages&& other) noexcept : bytes_(std::exchange(other.bytes_, {})), region_(std::move(other.region_)) {}
  ~Pages();

  // Maps anonymous memory, in huge pages if the system gives them. Throws std::bad_alloc.
  static Pages allocate(uint64_t size, uint64_t alignment);

  std::byte* data() const { return bytes_.data(); }
  // Splits off and returns the first `size` bytes, which must be a whole number of pages.
  Pages take_front(size_t size);

 private:
  friend class File;
  Pages(std::span<std::byte> bytes, std::shared_ptr<void> region) : bytes_(bytes), region_(std::move(region)) {}
  void prefer_huge_pages(size_t size) const;

  std::span<std::byte> bytes_;
  std::shared_ptr<void> region_;  // Windows releases addresses only as a whole region, which its parts share.
};

// A file's device and inode. All links to one file have the same FileId.
using FileId = std::pair<uint64_t, uint64_t>;

// The properties that change when a file is rewritten or replaced.
struct FileState {
  FileId id;
  uint64_t size = 0;
  int64_t modified = 0;  // In nanoseconds since 1970.

  bool operator==(const FileState&) const = default;
};

// Returns the earliest modification time that a write could give a file now.
int64_t file_clock();

// Permission bits to clear on a new file, in addition to those that the umask clears. Windows has none.
using Withheld = uint32_t;
inline constexpr Withheld kOwnerOnly = 0077;

// An open file or folder. Reads and writes are positional and thread-safe.
class File {
 public:
  // Opens for reading, and never blocks, even on a pipe. Messages call the file `label`, or by its path if that is "".
  static File open(const std::string& path, const std::string& label = {});
  static File duplicate(int descriptor, const std::string& label);
  // Creates a file, which must not exist yet. Messages call it `label`.
  static File create(const std::string& path, const std::string& label, Withheld withheld = 0);
  // Creates a file that vanishes with the process unless `link` names it. Returns nullopt where that is unsupported.
  static std::optional<File> create_unnamed(const std::string& folder, const std::string& label, Withheld withheld = 0);
  // Creates a file that shares all of `original`'s extents. Returns nullopt except on macOS's APFS.
  static std::optional<File> create_clone(const File& original, const std::string& path, const std::string& label);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  // Closes the file on Windows, where an open file may keep others from opening or replacing it. Any lock stays, and
  // only the destructor may be called afterwards.
  void release_for_rename();

  const std::string& label() const { return label_; }
  bool is_regular() const;
  uint64_t link_count() const;
  FileState state() const;
  // Returns a state that any later write is sure to change. File times come from a clock that ticks only every few
  // milliseconds, so for a file that was written just now, this waits for the next tick.
  FileState settled_state() const;
  // Returns whether the process was close to its limit on open files when it opened this file.
  bool is_near_descriptor_limit() const;

  // Returns less than `out.size()` only at the end of the file.
  size_t read(uint64_t offset, std::span<std::byte> out) const;
  void write(uint64_t offset, std::span<const std::byte> bytes) const;
  // Maps a range as writable copy-on-write memory. `offset` must be a multiple of `mapping_alignment()`.
  Pages map(uint64_t offset, uint64_t size) const;
  // Claims the disk space now, if the file system can: writes are then faster, and a full disk shows at once.
  void allocate(uint64_t size, uint64_t offset = 0) const;
  void truncate(uint64_t size) const;
  // Starts to write a range back to the disk, so that `sync` has less to wait for.
  void start_sync(uint64_t offset, uint64_t size) const;
  void sync() const;

  // Returns the start and the end of the first range in [offset, end) that is no hole, or `end` twice if there is none.
  // It moves the descriptor's position.
  std::pair<uint64_t, uint64_t> next_data(uint64_t offset, uint64_t end) const;
  // Has the kernel copy a range of `source` to the offset `to`. Returns less than `size` where it cannot do that.
  uint64_t copy_from(const File& source, uint64_t from, uint64_t to, uint64_t size) const;
  // Shares the extents from `from` to the end of `source`, at the offset `to`. Returns false if the file system cannot.
  bool share_rest_of(const File& source, uint64_t from, uint64_t to) const;
  // Makes writes go straight to the disk, for which their offsets, sizes and memory must be aligned, or undoes that.
  // Returns false, and does nothing, on a file system where that is not known to be faster.
  bool bypass_cache(bool bypass) const;
  // Advises the system that this range will not be read again.
  void drop_cache(uint64_t offset, uint64_t size) const;

  // Gives a nameless file the name `path`. Returns false if `path` exists.
  bool link(const std::string& path) const;
  // Gives this file the permissions, and if allowed the owner, of the file at `path`.
  void copy_access_from(const std::string& path) const;
  // Gives this file the extended attributes and the access control list of `source`, as far as that is allowed.
  void copy_attributes_from(const File& source) const;
  // Takes an exclusive lock, which ends with this object or the process. Returns false if the file is locked already.
  bool try_lock();

 private:
  static constexpr intptr_t kClosed = -1;

  File(intptr_t handle, std::string label) : handle_(handle), label_(std::move(label)) {}
  int descriptor() const { return static_cast<int>(handle_); }

  intptr_t handle_;  // A file descriptor, or on Windows a HANDLE.
  std::string label_;
  std::shared_ptr<void> lock_;  // On Windows, a lock is an object of its own.
};

// A library that is loaded at run time, and never unloaded.
class SharedLibrary {
 public:
  explicit SharedLibrary(const char* name);

  // Returns the reason why the library could not be loaded, or "" if it was loaded.
  const std::string& failure() const { return failure_; }
  // Returns the symbol's address, or null if there is no such symbol.
  void* find(const char* symbol) const;

 private:
  void* handle_;
  std::string failure_;
};

// These return the file names of NVIDIA's libraries on this system.
const char* cuda_driver_name();
const char* nvtiff_name();

// Returns "" if the variable is not set.
std::string environment_variable(const char* name);

// Returns how many processors this process may use, given its affinity mask and its container's CPU quota.
unsigned usable_processors();

int64_t process_id();
uint32_t random_number();

// Registers handlers for fork: `before` runs first, and `after` runs afterwards in both the parent and the child.
void around_fork(void (*before)(), void (*after)());

// Releases `object` when the calling thread ends. Use this in place of a thread_local with a destructor, which MinGW
// runs only after it has freed the variable's memory.
void keep_until_thread_ends(std::shared_ptr<void> object);

}  // namespace ferry
