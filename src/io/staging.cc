#include "io/staging.h"

#include <algorithm>

#include "base/fail.h"
#include "io/file_sink.h"
#include "io/paths.h"

namespace ferry {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".partial";

fs::path target_folder(std::string destination) {
  while (destination.size() > 1 && destination.ends_with('/')) destination.pop_back();
  return follow_links(destination);
}

// A mount point or the working folder cannot be swapped for another, and a folder that is not ours has no room beside.
bool must_fill_in_place(const fs::path& folder) {
  if (!is_folder(folder)) return false;
  const std::string parent = (folder / "..").string();
  return folder.filename() == "." || same_file(folder, ".") || !is_writable(parent) ||
         File::open(folder.string()).device() != File::open(parent).device();
}

}  // namespace

void check_folder_destination(const std::string& destination) {
  const fs::path folder = target_folder(destination);
  if (!path_exists(folder)) {
    check_replaceable(folder.string());
  } else if (std::ranges::any_of(list_folder(folder), [](const std::string& name) { return name != kSuffix; })) {
    fail<Error>("the folder {} is not empty; choose another, or remove it first", printable(destination));
  }
}

fs::path Staging::folder_for(const std::string& destination, Kind kind) {
  if (kind == Kind::kSiblings) return fs::path(destination) += kSuffix;
  fs::path folder = target_folder(destination);
  return must_fill_in_place(folder) ? folder / kSuffix : folder += kSuffix;
}

Staging::Staging(const std::string& destination, Kind kind, bool sync)
    : target_(kind == Kind::kFolder ? target_folder(destination) : folder_of(destination)),
      staged_(folder_for(destination, kind)),
      moves_whole_(kind == Kind::kFolder && staged_.parent_path() != target_),
      sync_(sync) {
  std::error_code error;
  fs::create_directory(staged_, error);
  if (error) fail_system(error, "create", staged_.string());

  lock_ = File::open(staged_.string());
  if (!lock_->try_lock()) fail<Error>("another process is writing {}", printable(destination));
  const std::vector<std::string> left = list_folder(staged_);
  if (fs::is_symlink(staged_) ||
      std::ranges::any_of(left, [&](const auto& name) { return is_folder(staged_ / name); })) {
    fail<Error>("{} is in the way, and an earlier conversion did not leave it; move it", printable(staged_.string()));
  }
  for (const std::string& name : left) {
    fs::remove(staged_ / name, error);
    if (error) fail_system(error, "remove", (staged_ / name).string());
  }
}

Staging::~Staging() {
  std::error_code ignored;
  if (!moved_) fs::remove_all(staged_, ignored);
}

std::unique_ptr<Sink> Staging::add(const std::string& name) {
  names_.push_back(name);
  return std::make_unique<FileSink>((staged_ / name).string(),
                                    FileSink::Options{.sync = sync_, .label = (target_ / name).string()});
}

void Staging::commit() {
  if (moves_whole_) {
    std::error_code absent;
    if (const fs::file_status old = fs::status(target_, absent); !absent) {
      fs::permissions(staged_, old.permissions(), absent);
    }
    rename_path(staged_, target_);
    moved_ = true;
  } else {
    move_files();
  }
  if (sync_) sync_folder((moves_whole_ ? folder_of(target_) : target_).string());
}

void Staging::move_files() {
  std::vector<std::pair<fs::path, fs::path>> moves;
  for (auto name = names_.rbegin(); name != names_.rend(); ++name) {
    if (path_exists(target_ / *name)) moves.emplace_back(target_ / *name, staged_ / (*name + ".old"));
  }
  for (const std::string& name : names_) moves.emplace_back(staged_ / name, target_ / name);

  size_t done = 0;
  try {
    for (; done < moves.size(); ++done) rename_path(moves[done].first, moves[done].second);
  } catch (...) {
    std::error_code ignored;
    while (done-- > 0) fs::rename(moves[done].second, moves[done].first, ignored);
    throw;
  }
}

}  // namespace ferry
