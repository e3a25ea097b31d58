#include "base/file_system.h"

#include <algorithm>
#include <vector>

#include "base/text.h"
#include "base/unfinished.h"
#include "base/windows/win32.h"

namespace ferry {
namespace {

using namespace win32;

bool starts_with_drive(std::string_view path) {
  return path.size() >= 2 && path[1] == ':' && (path[0] | 0x20) >= 'a' && (path[0] | 0x20) <= 'z';
}

std::error_code error_unless(BOOL succeeded) { return succeeded ? std::error_code() : last_error(); }

// Returns the path of an existing file with all links resolved, or "" if there is no such file.
std::string final_path(const std::string& path) {
  const Handle file = open_path(path, 0);
  if (!file) return {};
  return portable_path(from_wide(
      read_text([&](wchar_t* text, DWORD size) { return ::GetFinalPathNameByHandleW(file.get(), text, size, 0); })));
}

// Other reparse points, such as OneDrive's placeholders, are ordinary files.
bool is_link(HANDLE file) {
  FILE_ATTRIBUTE_TAG_INFO tag = {};
  return ::GetFileInformationByHandleEx(file, FileAttributeTagInfo, &tag, sizeof tag) &&
         (tag.FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) != 0 && IsReparseTagNameSurrogate(tag.ReparseTag);
}

// Whether the file's permissions would let it be replaced. If so, a refusal means that a program has it open or mapped.
bool may_be_replaced(const std::string& path) {
  const std::wstring native = native_path(path);
  const HANDLE file = ::CreateFileW(native.c_str(), GENERIC_WRITE | DELETE, 0, nullptr, OPEN_EXISTING, 0, nullptr);
  if (file == INVALID_HANDLE_VALUE) return ::GetLastError() == ERROR_SHARING_VIOLATION;
  ::CloseHandle(file);
  return true;
}

// Virus scanners and the search indexer open each new file for a while, so a refusal is believed only after `seconds`.
// `attempt` returns Windows' error code, or 0.
template <class Attempt>
DWORD with_patience(unsigned seconds, Attempt attempt) {
  const ULONGLONG deadline = ::GetTickCount64() + 1000ULL * seconds;
  for (DWORD pause = 1;; pause = std::min<DWORD>(2 * pause, 250)) {
    const DWORD error = attempt();
    const bool may_pass = error == ERROR_SHARING_VIOLATION || error == ERROR_ACCESS_DENIED;
    if (!may_pass || ::GetTickCount64() >= deadline) return error;
    ::Sleep(pause);
  }
}

DWORD open_for_deletion(const std::string& path, Handle& file) {
  file = open_path(path, DELETE | SYNCHRONIZE, FILE_FLAG_OPEN_REPARSE_POINT);
  return file ? ERROR_SUCCESS : ::GetLastError();
}

}  // namespace

std::string portable_path(std::string_view path) {
  std::string text(path);
  std::ranges::replace(text, '\\', '/');
  if (text.starts_with("//?/UNC/")) return text.erase(2, 6);
  // The second prefix is what a file URL has before its drive.
  for (const std::string_view prefix : {"//?/", "/"}) {
    if (text.starts_with(prefix) && starts_with_drive(std::string_view(text).substr(prefix.size())))
      text.erase(0, prefix.size());
  }
  // "C:name" is relative to the working folder of that drive.
  if (starts_with_drive(text) && text[2] != '/')
    return join_path(absolute_path(text.substr(0, 2) + '.'), text.substr(2));
  return text;
}

size_t root_length(std::string_view path) {
  if (starts_with_drive(path)) return path.substr(2).starts_with('/') ? 3 : 2;
  if (!path.starts_with("//")) return path.starts_with('/') ? 1 : 0;
  const size_t server_end = path.find('/', 2);
  const size_t share_end = server_end == path.npos ? path.npos : path.find('/', server_end + 1);
  return share_end == path.npos ? path.size() : share_end + 1;
}

// Which names are devices depends on the version of Windows, so Windows is asked.
bool is_valid_name(std::string_view name) {
  const auto is_reserved = [](unsigned char c) {
    return c < ' ' || std::string_view(R"(<>:"|?*\)").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (name.empty() || name == "." || name == "..") return true;
  return is_utf8(name) && std::ranges::none_of(name, is_reserved) && !name.ends_with('.') && !name.ends_with(' ') &&
         !native_path(std::string(name)).starts_with(LR"(\\.\)");
}

bool is_null_device(const std::string& path) { return lower_case(path) == "nul" || path == "/dev/null"; }

std::string absolute_path(const std::string& path) { return portable_path(from_wide(native_path(path))); }

std::string canonical_path(const std::string& path) {
  const std::string absolute = absolute_path(path);
  if (std::string resolved = final_path(absolute); !resolved.empty()) return resolved;
  const std::string parent = parent_path(absolute);
  return parent == absolute ? absolute : join_path(canonical_path(parent), file_name_of(absolute));
}

std::string home_folder() { return portable_path(environment_variable("USERPROFILE")); }

std::string unfinished_path_in(const std::string& folder) { return temporary_path_in(folder); }

std::string temporary_folder() {
  return portable_path(from_wide(read_text([](wchar_t* text, DWORD size) { return ::GetTempPathW(size, text); })));
}

PathStatus path_status(const std::string& path, Links links) {
  const Handle file = open_path(path, FILE_READ_ATTRIBUTES, links == Links::kKeep ? FILE_FLAG_OPEN_REPARSE_POINT : 0);
  if (!file) {
    const std::error_code error = last_error();
    const bool is_absent = error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory;
    return {is_absent ? PathKind::kAbsent : PathKind::kUnknown, 0, error};
  }
  if (::GetFileType(file.get()) != FILE_TYPE_DISK) return {PathKind::kOther, 0, {}};
  if (links == Links::kKeep && is_link(file.get())) return {PathKind::kLink, 0, {}};
  BY_HANDLE_FILE_INFORMATION info = {};
  if (!::GetFileInformationByHandle(file.get(), &info)) return {PathKind::kUnknown, 0, last_error()};
  return {(info.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0 ? PathKind::kFolder : PathKind::kFile,
          join_halves(info.nFileSizeHigh, info.nFileSizeLow),
          {}};
}

std::optional<FileId> identify(const std::string& path) {
  const Handle file = open_path(path, FILE_READ_ATTRIBUTES);
  BY_HANDLE_FILE_INFORMATION info = {};
  if (!file || !::GetFileInformationByHandle(file.get(), &info)) return std::nullopt;
  return id_of(file.get(), info);
}

bool is_writable(const std::string& path) {
  return open_path(path, FILE_WRITE_DATA) || ::GetLastError() == ERROR_SHARING_VIOLATION;
}

std::error_code check_in_use(const std::string& path) {
  return error_of(with_patience(1, [&]() -> DWORD {
    Handle file;
    return open_for_deletion(path, file) == ERROR_SHARING_VIOLATION ? ERROR_SHARING_VIOLATION : ERROR_SUCCESS;
  }));
}

std::error_code visit_folder(const std::string& folder, const std::function<bool(std::string_view)>& visit) {
  const std::wstring native = native_path(folder);
  const std::wstring pattern = native + (native.ends_with(L'\\') ? L"*" : L"\\*");
  if (native.empty()) return make_error_code(std::errc::no_such_file_or_directory);
  WIN32_FIND_DATAW entry;
  const HANDLE search = ::FindFirstFileExW(pattern.c_str(), FindExInfoBasic, &entry, FindExSearchNameMatch, nullptr, 0);
  // Only the root of an empty drive has no entry at all.
  if (search == INVALID_HANDLE_VALUE) return error_unless(::GetLastError() == ERROR_FILE_NOT_FOUND);
  const std::shared_ptr<void> closer(search, ::FindClose);
  do {
    const std::string name = from_wide(entry.cFileName);
    if (name != "." && name != ".." && !visit(name)) return {};
  } while (::FindNextFileW(search, &entry));
  return error_unless(::GetLastError() == ERROR_NO_MORE_FILES);
}

std::error_code make_folder(const std::string& path) {
  return error_unless(::CreateDirectoryW(native_path(path).c_str(), nullptr));
}

std::error_code make_hard_link(const std::string& existing, const std::string& path) {
  return error_unless(::CreateHardLinkW(native_path(path).c_str(), native_path(existing).c_str(), nullptr));
}

std::error_code make_symlink(const std::string& /*text*/, const std::string& /*path*/) {
  return error_of(ERROR_NOT_SUPPORTED);
}

// A link that leads nowhere counts as no link, and so does a drive's mount point, which leads to itself.
std::error_code read_symlink(const std::string& path, std::string& text) {
  const auto leads_on = [](const std::string& one) { return path_status(one, Links::kKeep).kind == PathKind::kLink; };
  text = leads_on(path) ? final_path(path) : "";
  if (!text.empty() && !leads_on(text)) return {};
  text.clear();
  return make_error_code(std::errc::invalid_argument);
}

std::error_code try_rename(const std::string& from, const std::string& to) {
  // No rename replaces a folder, even an empty one.
  const bool replaces_folder = path_status(to, Links::kKeep).kind == PathKind::kFolder && is_folder(from);
  if (replaces_folder) {
    if (const std::error_code error = try_remove(to)) return error;
  }
  // A failure here loses a finished job, and any open file in a folder keeps that from being renamed.
  const DWORD error = with_patience(is_folder(from) ? 30 : 5, [&] {
    Handle file;
    const DWORD refusal = open_for_deletion(from, file);
    return file ? rename_open(file.get(), to, true) : refusal;
  });
  if (error != ERROR_SUCCESS && replaces_folder) make_folder(to);
  return error_of(error == ERROR_ACCESS_DENIED && may_be_replaced(to) ? ERROR_SHARING_VIOLATION : error);
}

std::error_code try_remove(const std::string& path) {
  const std::wstring native = native_path(path);
  const std::error_code error = error_of(with_patience(1, [&]() -> DWORD {
    const DWORD attributes = ::GetFileAttributesW(native.c_str());
    if (attributes == INVALID_FILE_ATTRIBUTES) return ::GetLastError();
    if ((attributes & FILE_ATTRIBUTE_READONLY) != 0)
      ::SetFileAttributesW(native.c_str(), attributes & ~DWORD{FILE_ATTRIBUTE_READONLY});
    const auto remove = (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0 ? ::RemoveDirectoryW : ::DeleteFileW;
    return remove(native.c_str()) ? ERROR_SUCCESS : ::GetLastError();
  }));
  return error == std::errc::no_such_file_or_directory ? std::error_code() : error;
}

std::error_code try_remove_tree(const std::string& path) {
  std::vector<std::string> entries;
  std::error_code error;
  if (path_status(path, Links::kKeep).kind == PathKind::kFolder) {
    error = visit_folder(path, [&](std::string_view name) {
      entries.push_back(join_path(path, name));
      return true;
    });
  }
  for (size_t i = 0; i < entries.size() && !error; ++i) error = try_remove_tree(entries[i]);
  return error ? error : try_remove(path);
}

// A new file gets its access control list from its folder, as one that Windows copies does.
Withheld withheld_from_copy_of(const std::string& /*path*/) { return 0; }

void withhold_permissions(const std::string& /*path*/, Withheld /*withheld*/) {}

void copy_permissions(const std::string& from, const std::string& to) {
  if (const Handle file = open_path(to, READ_CONTROL | WRITE_DAC)) copy_access_list(from, file.get());
}

void sync_folder(const std::string& path) {
  if (const Handle folder = open_path(path, FILE_WRITE_DATA)) ::FlushFileBuffers(folder.get());
}

}  // namespace ferry
