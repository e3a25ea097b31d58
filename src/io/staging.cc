#include "io/staging.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "io/file_sink.h"
#include "io/move_in_turn.h"
#include "io/paths.h"
#include "io/switch.h"

namespace ferry {
namespace {

constexpr std::string_view kSuffix = ".partial";
// This file marks a staging folder as ours, and so as safe to empty.
constexpr std::string_view kMarker = ".tensorferry";

// Returns the folder with no slash at its end, and its links followed. A link's own text may end in a slash too.
std::string target_folder(std::string destination) {
  constexpr int kMostLinks = 40;
  const auto has_slash = [&] { return destination.size() > root_length(destination) && destination.ends_with('/'); };
  for (int round = 0; round == 0 || (has_slash() && round < kMostLinks); ++round) {
    while (has_slash()) destination.pop_back();
    destination = follow_links(destination);
  }
  return destination;
}

// The Finder and Explorer make these files by themselves, and do not show them.
bool is_desktop_litter(const std::string& name) {
  return name == ".DS_Store" || name.starts_with("._") || name == "desktop.ini" || name == "Thumbs.db";
}

// Returns whether a folder must be filled from a staging folder inside it. A rename cannot replace a drive, a mount
// point, a working folder or a folder with hidden files in it, and a read-only parent has no room for a staging folder.
bool must_fill_in_place(const std::string& folder) {
  if (!is_folder(folder)) return false;
  // The workers of a divided job ask again, and must get the same answer while programs and their files come and go.
  const bool has_begun_beside = path_exists(join_path(folder + std::string(kSuffix), kMarker));
  const std::string parent = join_path(folder, "..");
  const auto device_of = [](const std::string& path) { return File::open(path).state().id.first; };
  return path_exists(join_path(folder, kSuffix)) || file_name_of(folder) == "." || same_file(folder, ".") ||
         same_file(folder, parent) || !is_writable(parent) || device_of(folder) != device_of(parent) ||
         (!has_begun_beside && (check_in_use(folder) || std::ranges::any_of(list_folder(folder), is_desktop_litter)));
}

bool is_free_or_ours(const std::string& folder) {
  const PathKind kind = entry_kind(folder);
  return kind == PathKind::kAbsent ||
         (kind == PathKind::kFolder && (path_exists(join_path(folder, kMarker)) || list_folder(folder).empty()));
}

// Chooses the staging folder's path. If something of the user's already has the usual name, a number is appended.
std::string staging_folder(const std::string& destination, Staging::Kind kind) {
  const std::string base = kind == Staging::Kind::kFolder ? target_folder(destination) : destination;
  const bool is_inside = kind == Staging::Kind::kFolder && must_fill_in_place(base);
  const std::string usual = is_inside ? join_path(base, kSuffix) : base + std::string(kSuffix);
  std::string folder = usual;
  for (int number = 2; !is_free_or_ours(folder); ++number) folder = usual + std::to_string(number);
  return folder;
}

std::string job_folder_in(const std::string& staged, const std::string& job) { return join_path(staged, "." + job); }

// Completes or undoes whatever replacement of files was left unfinished.
void settle_files(const std::string& staged, const std::string& target) {
  settle_switch(staged, target);
  restore_old_files(staged, target);
}

// Throws if the file system has taken two names for one, as macOS and Windows do for those that differ only in case.
// Only names that look alike are compared, since not every file system gives each file an id of its own.
void check_distinct(const std::string& folder, std::span<const std::string> names) {
  std::map<std::pair<FileId, std::string>, std::string_view> seen;
  for (const std::string& name : names) {
    const std::optional<FileId> id = identify(join_path(folder, name));
    if (!id) continue;
    const bool is_ascii = std::ranges::none_of(name, [](char c) { return (c & 0x80) != 0; });
    const std::string_view first = seen.try_emplace({*id, is_ascii ? lower_case(name) : ""}, name).first->second;
    if (first != name) {
      fail<Error>("the output has files named {} and {}, which this disk cannot tell apart; write it to another disk",
                  quote(first), quote(name));
    }
  }
}

class MovingSink final : public Sink {
 public:
  MovingSink(std::string from, std::string to, Withheld withheld)
      : from_(std::move(from)), to_(std::move(to)), file_(from_, {.sync = true, .label = to_, .withheld = withheld}) {}

  void reserve(uint64_t size) override { file_.reserve(size); }
  void write(uint64_t offset, std::span<const std::byte> bytes) override { file_.write(offset, bytes); }
  void flush() override { file_.flush(); }
  void commit() override {
    file_.commit();
    rename_path(from_, to_);
  }

 private:
  std::string from_;
  std::string to_;
  FileSink file_;
};

}  // namespace

SharedStaging::SharedStaging(const std::string& destination, Staging::Kind kind, const std::string& job)
    : staged_(staging_folder(destination, kind)), job_folder_(job_folder_in(staged_, job)) {}

bool SharedStaging::exists() const { return is_folder(job_folder_); }

std::optional<uint64_t> SharedStaging::size_of(const std::string& name) const {
  const PathStatus status = path_status(join_path(staged_, name));
  return status.kind == PathKind::kFile ? std::optional(status.size) : std::nullopt;
}

std::unique_ptr<Sink> SharedStaging::add(const std::string& name, Withheld withheld) const {
  return std::make_unique<MovingSink>(temporary_path_in(job_folder_), join_path(staged_, name), withheld);
}

void check_folder_destination(const std::string& destination) {
  const std::string folder = target_folder(destination);
  const auto is_content = [](const std::string& name) { return name != kSuffix && !is_desktop_litter(name); };
  if (!path_exists(folder)) {
    check_replaceable(folder);
  } else if (std::ranges::any_of(list_folder(folder), is_content)) {
    fail<Error>("the folder {} is not empty; choose another, or remove it first", printable(destination));
  }
}

Staging::Staging(const std::string& destination, Kind kind, bool sync, const std::optional<Shared>& shared)
    : target_(kind == Kind::kFolder ? target_folder(destination) : folder_of(destination)),
      staged_(staging_folder(destination, kind)),
      job_folder_(shared ? job_folder_in(staged_, shared->job) : ""),
      moves_whole_(kind == Kind::kFolder && parent_path(staged_) != target_),
      sync_(sync) {
  const bool is_new = create_folder(staged_);
  lock_ = File::open(staged_);
  if (!lock_->try_lock()) fail<Error>("another process is writing {}", printable(destination));
  if (!is_new) settle_files(staged_, target_);
  if (shared && shared->resumes && is_folder(job_folder_)) return;
  empty();
  if (const std::string marker = join_path(staged_, kMarker); !path_exists(marker)) File::create(marker, marker);
  if (shared) create_folder(job_folder_);
}

// Folders are removed before files, so that a worker of an old job cannot move another file out of its job folder.
void Staging::empty() {
  for (const bool folders : {true, false}) {
    for (const std::string& name : list_folder(staged_)) {
      const std::string path = join_path(staged_, name);
      if (name != kMarker && is_folder(path) == folders) remove_tree(path);
    }
  }
}

Staging::~Staging() {
  if (moved_ || !settle()) return;
  // A shared job's finished files stay for the next run. The marker and the job folder make two entries, so any further
  // entry is a finished file.
  int entries = 0;
  if (!job_folder_.empty() && is_folder(job_folder_))
    visit_folder(staged_, [&](std::string_view /*name*/) { return ++entries <= 2; });
  if (entries <= 2) try_remove_tree(staged_);
}

bool Staging::settle() noexcept try {
  if (unsettled_) settle_files(staged_, target_);
  unsettled_ = false;
  return true;
} catch (const std::exception&) {
  return false;
}

void Staging::add_finished(const std::string& name) {
  names_.push_back(name);
  files_.push_back(name);
}

void Staging::withhold(Withheld withheld) {
  if (moves_whole_) withhold_permissions(staged_, withheld);
}

void Staging::declare(const std::string& name) {
  files_.push_back(name);
  const std::string top = name.substr(0, name.find('/'));
  if (top == name || std::ranges::count(names_, top) == 0) names_.push_back(top);
  for (size_t slash = name.find('/'); slash != std::string::npos; slash = name.find('/', slash + 1))
    create_folder(join_path(staged_, name.substr(0, slash)));
}

std::unique_ptr<Sink> Staging::start(const std::string& name, Withheld withheld) const {
  return std::make_unique<FileSink>(
      join_path(staged_, name),
      FileSink::Options{.sync = sync_, .label = join_path(target_, name), .withheld = withheld});
}

void Staging::commit() {
  check_distinct(staged_, files_);
  if (!job_folder_.empty()) remove_tree(job_folder_);
  try {
    moves_whole_ ? move_folder() : move_files();
  } catch (...) {
    // Restores the job folder, because the next run resumes only if that folder exists.
    if (!job_folder_.empty()) make_folder(job_folder_);
    throw;
  }
  if (sync_) sync_folder(moves_whole_ ? folder_of(target_) : target_);
}

void Staging::move_folder() {
  if (is_folder(target_)) {
    // A desktop may have put its files in the empty folder meanwhile. They stay, so the new files move in beside them.
    const std::vector<std::string> present = list_folder(target_);
    if (!present.empty() && std::ranges::all_of(present, is_desktop_litter))
      return move_in_turn(staged_, target_, names_);
    copy_permissions(target_, staged_);
  }
  rename_path(staged_, target_);
  try_remove(join_path(target_, kMarker));
  moved_ = true;
}

void Staging::move_files() {
  unsettled_ = always_switches_;
  for (const std::string& name : names_) {
    const std::string old = join_path(target_, name);
    if (!path_exists(old)) continue;
    unsettled_ = unsettled_ || names_.size() > 1;
    if (path_exists(join_path(staged_, name))) copy_permissions(old, join_path(staged_, name));
  }
  if (!unsettled_ || !switch_files(staged_, target_, names_)) move_in_turn(staged_, target_, names_);
  settle();  // Even if settling fails, the destination's names already lead to the new files.
}

}  // namespace ferry
