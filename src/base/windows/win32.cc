#include "base/windows/win32.h"

#include <aclapi.h>

#include <algorithm>
#include <vector>

#include "base/text.h"

namespace ferry::win32 {
namespace {

// std::system_category would give its messages in the ANSI code page.
class Category final : public std::error_category {
 public:
  const char* name() const noexcept override { return "Windows"; }

  std::string message(int code) const override {
    if (code == ERROR_SHARING_VIOLATION) return "it is open in another program; close it there, and try again";
    wchar_t text[512];
    const DWORD length = ::FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr,
                                          static_cast<DWORD>(code), 0, text, std::size(text), nullptr);
    return length == 0 ? "Windows error " + std::to_string(code) : std::string(trimmed(from_wide({text, length})));
  }

  std::error_condition default_error_condition(int code) const noexcept override {
    const bool is_in_use = code == ERROR_SHARING_VIOLATION || code == ERROR_LOCK_VIOLATION;
    return is_in_use ? std::errc::permission_denied : std::errc::io_error;
  }
};

constexpr std::pair<DWORD, std::errc> kPosixCodes[] = {
    {ERROR_FILE_NOT_FOUND, std::errc::no_such_file_or_directory},
    {ERROR_PATH_NOT_FOUND, std::errc::no_such_file_or_directory},
    {ERROR_INVALID_NAME, std::errc::no_such_file_or_directory},
    {ERROR_INVALID_DRIVE, std::errc::no_such_file_or_directory},
    {ERROR_BAD_PATHNAME, std::errc::no_such_file_or_directory},
    {ERROR_BAD_NETPATH, std::errc::no_such_file_or_directory},
    {ERROR_BAD_NET_NAME, std::errc::no_such_file_or_directory},
    {ERROR_DIRECTORY, std::errc::not_a_directory},
    {ERROR_ACCESS_DENIED, std::errc::permission_denied},
    {ERROR_WRITE_PROTECT, std::errc::read_only_file_system},
    {ERROR_FILE_EXISTS, std::errc::file_exists},
    {ERROR_ALREADY_EXISTS, std::errc::file_exists},
    {ERROR_DIR_NOT_EMPTY, std::errc::directory_not_empty},
    {ERROR_DISK_FULL, std::errc::no_space_on_device},
    {ERROR_HANDLE_DISK_FULL, std::errc::no_space_on_device},
    {ERROR_FILE_TOO_LARGE, std::errc::file_too_large},
    {ERROR_FILENAME_EXCED_RANGE, std::errc::filename_too_long},
    {ERROR_NOT_ENOUGH_MEMORY, std::errc::not_enough_memory},
    {ERROR_INVALID_HANDLE, std::errc::bad_file_descriptor},
};

}  // namespace

std::wstring to_wide(std::string_view text) {
  std::wstring wide(text.size(), L'\0');
  const int size = static_cast<int>(text.size());
  wide.resize(
      static_cast<size_t>(::MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text.data(), size, wide.data(), size)));
  return wide;
}

std::string from_wide(std::wstring_view text) {
  std::string narrow(3 * text.size(), '\0');
  const int size = static_cast<int>(text.size());
  narrow.resize(static_cast<size_t>(
      ::WideCharToMultiByte(CP_UTF8, 0, text.data(), size, narrow.data(), 3 * size, nullptr, nullptr)));
  return narrow;
}

std::wstring native_path(const std::string& path) {
  std::wstring given = to_wide(path);
  std::ranges::replace(given, L'/', L'\\');  // Wine would take a leading slash for the root of Linux.
  std::wstring full =
      read_text([&](wchar_t* text, DWORD size) { return ::GetFullPathNameW(given.c_str(), size, text, nullptr); });
  if (full.empty() || full.starts_with(LR"(\\?\)") || full.starts_with(LR"(\\.\)")) return full;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

std::error_code error_of(DWORD code) {
  static const Category category;
  if (code == ERROR_SUCCESS) return {};
  const auto* known = std::ranges::find(kPosixCodes, code, &std::pair<DWORD, std::errc>::first);
  return known != std::end(kPosixCodes) ? make_error_code(known->second)
                                        : std::error_code(static_cast<int>(code), category);
}

Handle open_path(const std::string& path, DWORD access, DWORD flags, DWORD disposition) {
  std::wstring native = native_path(path);
  const HANDLE file = ::CreateFileW(native.c_str(), access, kShareAll, nullptr, disposition,
                                    flags | FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  const DWORD error = ::GetLastError();
  std::wstring().swap(native);  // Freeing memory may change the last error.
  ::SetLastError(error);
  return Handle(file == INVALID_HANDLE_VALUE ? nullptr : file);
}

// With POSIX semantics, which NTFS has since Windows 10, a file can be replaced while it is being read. Other file
// systems take only the older request.
DWORD rename_open(HANDLE file, const std::string& to, bool replaces) {
  constexpr auto kRenameInfoEx = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
  constexpr BOOLEAN kReplaceWithPosixSemantics = 3;  // The new request has flags where the old one has a BOOLEAN.
  const std::wstring name = native_path(to);
  const size_t name_bytes = name.size() * sizeof(wchar_t);
  std::vector<std::byte> buffer(sizeof(FILE_RENAME_INFO) + name_bytes);
  auto* const info = reinterpret_cast<FILE_RENAME_INFO*>(buffer.data());
  info->FileNameLength = static_cast<DWORD>(name_bytes);
  std::ranges::copy(std::as_bytes(std::span(name)), buffer.data() + offsetof(FILE_RENAME_INFO, FileName));
  const auto request = [&](FILE_INFO_BY_HANDLE_CLASS kind, BOOLEAN flags) {
    info->ReplaceIfExists = flags;
    return ::SetFileInformationByHandle(file, kind, info, static_cast<DWORD>(buffer.size())) != 0;
  };
  const bool is_done =
      (replaces && request(kRenameInfoEx, kReplaceWithPosixSemantics)) || request(FileRenameInfo, replaces);
  return is_done ? ERROR_SUCCESS : ::GetLastError();
}

// A folder's new list also reaches the files that are in it already.
void copy_access_list(const std::string& from, HANDLE file) {
  const Handle source = open_path(from, READ_CONTROL);
  PACL list = nullptr;
  PSECURITY_DESCRIPTOR descriptor = nullptr;
  if (!source || ::GetSecurityInfo(source.get(), SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, nullptr, nullptr, &list,
                                   nullptr, &descriptor) != ERROR_SUCCESS)
    return;
  SECURITY_DESCRIPTOR_CONTROL control = 0;
  DWORD revision = 0;
  ::GetSecurityDescriptorControl(descriptor, &control, &revision);
  const SECURITY_INFORMATION inheritance =
      (control & SE_DACL_PROTECTED) != 0 ? PROTECTED_DACL_SECURITY_INFORMATION : UNPROTECTED_DACL_SECURITY_INFORMATION;
  ::SetSecurityInfo(file, SE_FILE_OBJECT, DACL_SECURITY_INFORMATION | inheritance, nullptr, nullptr, list, nullptr);
  ::LocalFree(descriptor);
}

// Some drivers, such as WebDAV's, give every file the same index. The file's name then stands in for it.
FileId id_of(HANDLE file, const BY_HANDLE_FILE_INFORMATION& info) {
  const uint64_t index = join_halves(info.nFileIndexHigh, info.nFileIndexLow);
  if (index != 0 && index != UINT64_MAX) return {info.dwVolumeSerialNumber, index};
  const std::wstring name = read_text([&](wchar_t* text, DWORD size) {
    return ::GetFinalPathNameByHandleW(file, text, size, FILE_NAME_OPENED | VOLUME_NAME_NT);
  });
  return {info.dwVolumeSerialNumber, std::hash<std::string>()(lower_case(from_wide(name)))};
}

void keep_module_loaded() {
  static const char kInThisModule = 0;
  HMODULE module = nullptr;
  ::GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, &kInThisModule, &module);
}

}  // namespace ferry::win32
