#include "io/file_sink.h"

#include "base/fail.h"
#include "base/unfinished.h"
#include "io/paths.h"

namespace ferry {

void check_replaceable(const std::string& path) {
  const auto refuse = [&](std::errc reason) { fail_system(make_error_code(reason), "write", path); };
  const PathStatus status = path_status(path);
  if (!is_valid_name(file_name_of(portable_path(path)))) {
    fail<Error>("this system allows no file to be named {}; choose another name",
                quote(file_name_of(portable_path(path))));
  } else if (status.kind == PathKind::kAbsent) {
    if (!is_folder(folder_of(follow_links(path)))) refuse(std::errc::no_such_file_or_directory);
  } else if (status.error) {
    fail_system(status.error, "write", path);
  } else if (status.kind == PathKind::kFolder) {
    refuse(std::errc::is_a_directory);
  } else if (status.kind != PathKind::kFile) {
    fail<Error>("{} is not a regular file; the output is written at offsets, so it needs one", printable(path));
  } else if (!is_writable(path)) {
    refuse(std::errc::permission_denied);
  } else if (const std::error_code in_use = check_in_use(follow_links(path))) {
    fail_system(in_use, "replace", path);
  }
}

void ProtectedFiles::add(std::span<const std::string> paths, std::string_view role) {
  for (const std::string& path : paths) {
    if (const std::optional<FileId> id = identify(path)) roles_.emplace(*id, role);
  }
}

bool ProtectedFiles::has(const std::string& path) const {
  const std::optional<FileId> id = identify(path);
  return id && roles_.contains(*id);
}

void ProtectedFiles::refuse(const std::string& path) const {
  const std::optional<FileId> id = identify(path);
  if (const auto found = id ? roles_.find(*id) : roles_.end(); found != roles_.end())
    fail<Error>("{} is {}, and will not be overwritten; choose another name", printable(path), found->second);
}

FileSink::FileSink(const std::string& path, const Options& options)
    : path_(follow_links(path)),
      sync_(options.sync || path_exists(path_)),
      file_(create(options.label.empty() ? path : options.label, options)) {
  file_.copy_access_from(path_);
}

FileSink::~FileSink() {
  file_.release_for_rename();
  if (!temporary_path_.empty()) try_remove(temporary_path_);
}

File FileSink::create(const std::string& label, const Options& options) {
  check_replaceable(path_);
  if (options.allow_unnamed) {
    if (std::optional<File> unnamed = File::create_unnamed(folder_of(path_), label, options.withheld))
      return std::move(*unnamed);
  }
  temporary_path_ = unfinished_path_in(folder_of(path_));
  if (options.clone_of != nullptr) {
    std::optional<File> clone = File::create_clone(*options.clone_of, temporary_path_, label);
    is_clone_ = clone.has_value();
    if (clone) return std::move(*clone);
  }
  return File::create(temporary_path_, label, options.withheld);
}

void FileSink::write(uint64_t offset, std::span<const std::byte> bytes) {
  constexpr size_t kWorthStarting = 256 << 10;
  file_.write(offset, bytes);
  if (sync_ && bytes.size() >= kWorthStarting) file_.start_sync(offset, bytes.size());
}

void FileSink::flush() {
  sync_ = sync_ || path_exists(path_);
  if (sync_) file_.sync();
}

void FileSink::commit() {
  // Only a rename replaces a file atomically, so a nameless file whose path is taken first gets a temporary name.
  if (temporary_path_.empty() && !file_.link(path_)) {
    temporary_path_ = temporary_path_in(folder_of(path_));
    file_.link(temporary_path_);
  }
  file_.release_for_rename();
  if (!temporary_path_.empty()) rename_path(temporary_path_, path_);
  temporary_path_.clear();
  if (sync_) sync_folder(folder_of(path_));
}

}  // namespace ferry
