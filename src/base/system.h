// Every system call that std::filesystem does not cover, but for sockets. Failures throw std::system_error, naming the
// path.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace ferry {

// `cannot <action> <path>: <reason>`
[[noreturn]] void fail_system(std::error_code code, std::string_view action, std::string_view path);

size_t page_size();

// Has the system back fresh memory in one go, if it can, which costs less than a fault for each page.
void prefault(std::span<std::byte> memory);

// A range of the address space, which is unmapped with this object.
class Pages {
 public:
  Pages() = default;
  Pages(Pages&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  ~Pages();

  // Fresh memory, in huge pages if the system gives them. Throws std::bad_alloc.
  static Pages allocate(uint64_t size, uint64_t alignment);

  std::byte* data() const { return bytes_.data(); }
  // Splits off the first `size` bytes, which are whole pages.
  Pages take_front(size_t size);

 private:
  friend class File;
  explicit Pages(std::span<std::byte> bytes) : bytes_(bytes) {}

  std::span<std::byte> bytes_;
};

// The device and the inode, which links to one file share.
using FileId = std::pair<uint64_t, uint64_t>;

// What tells one state of a file from another.
struct FileState {
  FileId id;
  uint64_t size = 0;
  int64_t modified = 0;  // In nanoseconds since 1970.

  bool operator==(const FileState&) const = default;
};

// Permission bits that a new file must not get, whatever the umask allows.
using Withheld = uint32_t;
inline constexpr Withheld kOwnerOnly = 0077;

// An open file or folder. Reads and writes are positional and thread-safe.
class File {
 public:
  // Never blocks, even on a pipe. Messages call it `label`, or else by its path.
  static File open(const std::string& path, const std::string& label = {});
  static File duplicate(int descriptor, const std::string& label);
  // The file must not exist. Messages call it `label`.
  static File create(const std::string& path, const std::string& label, Withheld withheld = 0);
  // A file in `folder` that has no name, and so vanishes with the process. Empty where the system has none such.
  static std::optional<File> create_unnamed(const std::string& folder, const std::string& label, Withheld withheld = 0);

  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const std::string& label() const { return label_; }
  bool is_regular() const;
  FileState state() const;
  // The same, but any later write is sure to change it. File times come from a clock that ticks only every few
  // milliseconds, so for a file that was written just now, this waits for the next tick.
  FileState settled_state() const;
  // Whether the process was close to its limit on open files when it opened this one.
  bool is_scarce() const;

  // Returns less than `out.size()` only at the end of the file.
  size_t read(uint64_t offset, std::span<std::byte> out) const;
  void write(uint64_t offset, std::span<const std::byte> bytes) const;
  // Private and writable. `offset` is a multiple of the page size.
  Pages map(uint64_t offset, uint64_t size) const;
  // Claims the disk space now, if the file system can: writes are then faster, and a full disk shows at once.
  void allocate(uint64_t size) const;
  void truncate(uint64_t size) const;
  // Starts to write a range to the disk, so that `sync` has less to wait for.
  void start_sync(uint64_t offset, uint64_t size) const;
  void sync() const;

  // Names an unnamed file. False if `path` exists.
  bool link(const std::string& path) const;
  // Gives this file the permissions, and if allowed the owner, of the file at `path`.
  void copy_access_from(const std::string& path) const;
  // Takes a lock that ends with this object or the process. False if another holds it.
  bool try_lock() const;

 private:
  File(int descriptor, std::string label) : descriptor_(descriptor), label_(std::move(label)) {}

  int descriptor_;
  std::string label_;
};

// A library that is loaded at run time, and stays so.
class SharedLibrary {
 public:
  explicit SharedLibrary(const char* name);

  // Why it could not be loaded. Empty if it was.
  const std::string& failure() const { return failure_; }
  // Null if there is no such symbol.
  void* find(const char* symbol) const;

 private:
  void* handle_;
  std::string failure_;
};

// Empty if it is not set.
std::string environment_variable(const char* name);

// Empty if there is no such file.
std::optional<FileId> identify(const std::string& path);

// What to withhold from a copy of that file or folder, so that nobody can read the copy who cannot read the original.
// It is 0 if there is no such file.
Withheld withheld_from_copy_of(const std::string& path);

bool is_writable(const std::string& path);

// Makes the folder's entries durable, if its permissions and file system allow.
void sync_folder(const std::string& path);

// The processors that this process may use, after its affinity mask and its container's quota.
unsigned usable_processors();

int64_t process_id();
uint32_t random_number();

// Runs `before` ahead of each fork, and `after` behind it in both processes.
void around_fork(void (*before)(), void (*after)());

}  // namespace ferry
