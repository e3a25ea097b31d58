// What the files for Windows share: its header, UTF-16, error codes and handles.
#pragma once

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <memory>
#include <string>
#include <string_view>
#include <system_error>

#include "base/system.h"

namespace ferry::win32 {

// Returns "" if `text` is not UTF-8.
std::wstring to_wide(std::string_view text);
std::string from_wide(std::wstring_view text);

// Returns the text that `call` writes, or "" if it fails. `call` takes a buffer and its size, and returns the length of
// the text, or else the size that it needs.
template <class Call>
std::wstring read_text(Call call) {
  std::wstring text(MAX_PATH, L'\0');
  while (true) {
    const size_t capacity = text.size();
    text.resize(call(text.data(), static_cast<DWORD>(capacity)));
    if (text.size() < capacity) return text;
    text.push_back(L'\0');
  }
}

// Returns the absolute form of a path that starts with "\\?\", which has no limit of 260 characters.
std::wstring native_path(const std::string& path);

// Gives the common errors their POSIX codes, so that callers and messages are the same on every system.
std::error_code error_of(DWORD code);
inline std::error_code last_error() { return error_of(::GetLastError()); }

struct CloseHandleOf {
  void operator()(HANDLE handle) const { ::CloseHandle(handle); }
};
using Handle = std::unique_ptr<void, CloseHandleOf>;

// Every file is opened with these, so that other programs may do what they could on POSIX.
inline constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

// Opens a file or a folder. Returns null on failure, with the cause in GetLastError.
Handle open_path(const std::string& path, DWORD access, DWORD flags = 0, DWORD disposition = OPEN_EXISTING);

// Renames a file or folder that was opened with DELETE access. Returns Windows' error code, or 0.
DWORD rename_open(HANDLE file, const std::string& to, bool replaces);

// Gives `file`, which was opened with READ_CONTROL and WRITE_DAC access, the access control list of `from`, if both
// have one.
void copy_access_list(const std::string& from, HANDLE file);

inline uint64_t join_halves(DWORD high, DWORD low) { return uint64_t{high} << 32 | low; }

FileId id_of(HANDLE file, const BY_HANDLE_FILE_INFORMATION& info);

// If this code is in a DLL, keeps that from being unloaded.
void keep_module_loaded();

}  // namespace ferry::win32
