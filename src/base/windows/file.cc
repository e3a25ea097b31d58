// Files are opened for overlapped I/O, since Windows lets only one thread at a time use any other handle. Each read or
// write still waits for its own end.
#include <fmt/core.h>
#include <io.h>

#include <algorithm>

#include "base/file_system.h"
#include "base/text.h"
#include "base/windows/win32.h"

namespace ferry {
namespace {

using namespace win32;

constexpr size_t kLargestTransfer = 16 << 20;  // A network share may refuse a larger one.

HANDLE as_handle(intptr_t handle) { return reinterpret_cast<HANDLE>(handle); }
intptr_t as_number(Handle handle) { return reinterpret_cast<intptr_t>(handle.release()); }

[[noreturn]] void fail_last(std::string_view action, std::string_view path) { fail_system(last_error(), action, path); }

BY_HANDLE_FILE_INFORMATION info_of(intptr_t handle, const std::string& label) {
  BY_HANDLE_FILE_INFORMATION info = {};
  const bool is_on_disk = ::GetFileType(as_handle(handle)) == FILE_TYPE_DISK;
  if (is_on_disk && !::GetFileInformationByHandle(as_handle(handle), &info)) fail_last("examine", label);
  return info;
}

int64_t nanoseconds_of(FILETIME time) {
  constexpr uint64_t kTicksBefore1970 = 116'444'736'000'000'000;  // A tick is 100 ns, and the count starts in 1601.
  return static_cast<int64_t>((join_halves(time.dwHighDateTime, time.dwLowDateTime) - kTicksBefore1970) * 100);
}

HANDLE event_of_thread() {
  thread_local HANDLE event = nullptr;
  if (event == nullptr) {
    Handle made(::CreateEventW(nullptr, TRUE, FALSE, nullptr));
    if (!made) throw std::bad_alloc();
    const std::shared_ptr<void> shared = std::move(made);
    keep_until_thread_ends(shared);
    event = shared.get();
  }
  return event;
}

// Runs one ReadFile or WriteFile at `offset`. Returns the number of bytes, or nullopt with the cause in GetLastError.
template <class Call, class Byte>
std::optional<size_t> transfer(Call call, intptr_t handle, uint64_t offset, std::span<Byte> bytes) {
  OVERLAPPED request = {};
  request.Offset = static_cast<DWORD>(offset);
  request.OffsetHigh = static_cast<DWORD>(offset >> 32);
  request.hEvent = event_of_thread();
  const auto size = static_cast<DWORD>(std::min(bytes.size(), kLargestTransfer));
  if (!call(as_handle(handle), bytes.data(), size, nullptr, &request) && ::GetLastError() != ERROR_IO_PENDING)
    return std::nullopt;
  DWORD count = 0;
  if (!::GetOverlappedResult(as_handle(handle), &request, &count, TRUE)) return std::nullopt;
  return count;
}

// A network share may let a user create files, but not change their access control lists.
Handle create_new(const std::string& path, DWORD more_access) {
  const DWORD access = GENERIC_READ | GENERIC_WRITE | more_access;
  Handle file = open_path(path, access | WRITE_DAC, FILE_FLAG_OVERLAPPED, CREATE_NEW);
  if (file || ::GetLastError() != ERROR_ACCESS_DENIED) return file;
  return open_path(path, access, FILE_FLAG_OVERLAPPED, CREATE_NEW);
}

bool set_deleted_on_close(HANDLE file, bool is_deleted) {
  FILE_DISPOSITION_INFO disposition{is_deleted};
  return ::SetFileInformationByHandle(file, FileDispositionInfo, &disposition, sizeof disposition) != 0;
}

// Network shares and other drivers may refuse writes to a file that is marked for deletion, or never take the mark off.
bool can_undo_deletion_in(const std::string& folder) {
  const Handle opened = open_path(folder, FILE_READ_ATTRIBUTES);
  wchar_t system[MAX_PATH + 1] = {};
  FILE_REMOTE_PROTOCOL_INFO remote = {};
  return opened &&
         ::GetVolumeInformationByHandleW(opened.get(), nullptr, 0, nullptr, nullptr, nullptr, system,
                                         std::size(system)) &&
         (std::wstring_view(system) == L"NTFS" || std::wstring_view(system) == L"ReFS") &&
         !::GetFileInformationByHandleEx(opened.get(), FileRemoteProtocolInfo, &remote, sizeof remote);
}

bool set_size(intptr_t handle, uint64_t size) {
  FILE_END_OF_FILE_INFO end = {};
  end.EndOfFile.QuadPart = static_cast<LONGLONG>(size);
  return ::SetFileInformationByHandle(as_handle(handle), FileEndOfFileInfo, &end, sizeof end) != 0;
}

}  // namespace

int64_t file_clock() {
  FILETIME now;
  ::GetSystemTimeAsFileTime(&now);
  return nanoseconds_of(now);
}

File File::open(const std::string& path, const std::string& label) {
  const std::string& name = label.empty() ? path : label;
  Handle file = open_path(path, GENERIC_READ, FILE_FLAG_OVERLAPPED);
  if (!file) fail_last("open", name);
  return {as_number(std::move(file)), name};
}

// The file is opened anew, since a read through a duplicate handle would move the descriptor's position.
File File::duplicate(int descriptor, const std::string& label) {
  const HANDLE file =
      ::ReOpenFile(as_handle(::_get_osfhandle(descriptor)), GENERIC_READ, kShareAll, FILE_FLAG_OVERLAPPED);
  if (file == INVALID_HANDLE_VALUE) fail_last("open", label);
  return {as_number(Handle(file)), label};
}

File File::create(const std::string& path, const std::string& label, Withheld /*withheld*/) {
  Handle file = create_new(path, 0);
  if (!file) fail_last("create", label);
  return {as_number(std::move(file)), label};
}

// The file has a name, but is marked for deletion. So nobody can open it, and Windows removes it even after a kill.
std::optional<File> File::create_unnamed(const std::string& folder, const std::string& label, Withheld /*withheld*/) {
  if (!can_undo_deletion_in(folder)) return std::nullopt;
  const std::string path = temporary_path_in(folder);
  Handle file = create_new(path, DELETE);
  if (!file) return std::nullopt;
  if (set_deleted_on_close(file.get(), true)) return File(as_number(std::move(file)), label);
  file.reset();
  try_remove(path);
  return std::nullopt;
}

bool File::link(const std::string& path) const {
  if (path_status(path, Links::kKeep).kind != PathKind::kAbsent) return false;
  if (!set_deleted_on_close(as_handle(handle_), false)) fail_last("create", label_);
  const std::error_code error = error_of(rename_open(as_handle(handle_), path, false));
  if (!error) return true;
  set_deleted_on_close(as_handle(handle_), true);
  if (error != std::errc::file_exists) fail_system(error, "create", label_);
  return false;
}

std::optional<File> File::create_clone(const File& /*original*/, const std::string& /*path*/,
                                       const std::string& /*label*/) {
  return std::nullopt;
}

File::~File() { release_for_rename(); }

void File::release_for_rename() {
  if (handle_ != kClosed) ::CloseHandle(as_handle(std::exchange(handle_, kClosed)));
}

bool File::is_regular() const {
  return ::GetFileType(as_handle(handle_)) == FILE_TYPE_DISK &&
         (info_of(handle_, label_).dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) == 0;
}

uint64_t File::link_count() const { return info_of(handle_, label_).nNumberOfLinks; }

FileState File::state() const {
  const BY_HANDLE_FILE_INFORMATION info = info_of(handle_, label_);
  return {id_of(as_handle(handle_), info), join_halves(info.nFileSizeHigh, info.nFileSizeLow),
          nanoseconds_of(info.ftLastWriteTime)};
}

bool File::is_near_descriptor_limit() const { return false; }

size_t File::read(uint64_t offset, std::span<std::byte> out) const {
  size_t done = 0;
  while (done < out.size()) {
    const std::optional<size_t> count = transfer(::ReadFile, handle_, offset + done, out.subspan(done));
    if (!count && ::GetLastError() != ERROR_HANDLE_EOF) fail_last("read", label_);
    if (count.value_or(0) == 0) break;
    done += *count;
  }
  return done;
}

void File::write(uint64_t offset, std::span<const std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const std::optional<size_t> count = transfer(::WriteFile, handle_, offset + done, bytes.subspan(done));
    if (count == 0) ::SetLastError(ERROR_DISK_FULL);
    if (count.value_or(0) == 0) fail_last("write", label_);
    done += *count;
  }
}

Pages File::map(uint64_t offset, uint64_t size) const {
  const Handle section(::CreateFileMappingW(as_handle(handle_), nullptr, PAGE_WRITECOPY, 0, 0, nullptr));
  if (!section) fail_last("map", label_);
  void* const view =
      ::MapViewOfFile(section.get(), FILE_MAP_COPY, static_cast<DWORD>(offset >> 32), static_cast<DWORD>(offset), size);
  if (view == nullptr) fail_last("map", label_);
  return {{static_cast<std::byte*>(view), size}, std::shared_ptr<void>(view, ::UnmapViewOfFile)};
}

// Windows claims the space when a file grows.
void File::allocate(uint64_t size, uint64_t offset) const {
  if (offset + size <= state().size || set_size(handle_, offset + size)) return;
  const std::error_code error = last_error();
  fail_system(error, fmt::format("write {} to", format_size(size)), label_);
}

void File::truncate(uint64_t size) const {
  if (!set_size(handle_, size)) fail_last("write", label_);
}

void File::sync() const {
  if (!::FlushFileBuffers(as_handle(handle_))) fail_last("write", label_);
}

std::pair<uint64_t, uint64_t> File::next_data(uint64_t offset, uint64_t end) const { return {offset, end}; }

void File::start_sync(uint64_t /*offset*/, uint64_t /*size*/) const {}

uint64_t File::copy_from(const File& /*source*/, uint64_t /*from*/, uint64_t /*to*/, uint64_t /*size*/) const {
  return 0;
}

bool File::share_rest_of(const File& /*source*/, uint64_t /*from*/, uint64_t /*to*/) const { return false; }

bool File::bypass_cache(bool /*bypass*/) const { return false; }

void File::drop_cache(uint64_t /*offset*/, uint64_t /*size*/) const {}

void File::copy_access_from(const std::string& path) const { copy_access_list(path, as_handle(handle_)); }

void File::copy_attributes_from(const File& source) const {
  constexpr DWORD kKept = FILE_ATTRIBUTE_HIDDEN | FILE_ATTRIBUTE_SYSTEM | FILE_ATTRIBUTE_NOT_CONTENT_INDEXED;
  FILE_BASIC_INFO basic = {};  // A time of zero is left as it is.
  basic.FileAttributes = (info_of(source.handle_, source.label_).dwFileAttributes & kKept) | FILE_ATTRIBUTE_ARCHIVE;
  ::SetFileInformationByHandle(as_handle(handle_), FileBasicInfo, &basic, sizeof basic);
}

// LockFileEx takes no folder, and would keep readers out. So the lock is an event that is named after the file's id.
bool File::try_lock() {
  const auto [volume, index] = state().id;
  const std::wstring name = to_wide(fmt::format("Global\\tensorferry-{:x}-{:x}", volume, index));
  Handle event(::CreateEventW(nullptr, TRUE, FALSE, name.c_str()));
  const DWORD error = ::GetLastError();
  if (error == (event ? ERROR_ALREADY_EXISTS : ERROR_ACCESS_DENIED)) return false;
  lock_ = std::move(event);
  return true;
}

}  // namespace ferry
