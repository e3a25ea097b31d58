#include "io/staging.h"

#include <algorithm>

#include "base/fail.h"
#include "io/file_sink.h"
#include "io/paths.h"
#include "io/switch.h"

namespace ferry {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".partial";
// This file marks a staging folder as ours, and so as safe to empty.
constexpr std::string_view kMarker = ".tensorferry";

fs::path target_folder(std::string destination) {
  while (destination.size() > 1 && destination.ends_with('/')) destination.pop_back();
  return follow_links(destination);
}

// Returns whether a folder must be filled from a staging folder inside it. A mount point or the working folder cannot
// be replaced by a rename, and a read-only parent has no room for a staging folder.
bool must_fill_in_place(const fs::path& folder) {
  if (!is_folder(folder)) return false;
  const std::string parent = (folder / "..").string();
  const auto device_of = [](const std::string& path) { return File::open(path).state().id.first; };
  return path_exists(folder / kSuffix) || folder.filename() == "." || same_file(folder, ".") || !is_writable(parent) ||
         device_of(folder.string()) != device_of(parent);
}

bool is_free_or_ours(const fs::path& folder) {
  std::error_code absent;
  const fs::file_type type = fs::symlink_status(folder, absent).type();
  if (absent && type != fs::file_type::not_found) fail_system(absent, "examine", folder.string());
  return absent || (type == fs::file_type::directory && (path_exists(folder / kMarker) || list_folder(folder).empty()));
}

// Chooses the staging folder's path. If something of the user's already has the usual name, a number is appended.
fs::path staging_folder(const std::string& destination, Staging::Kind kind) {
  const fs::path base = kind == Staging::Kind::kFolder ? target_folder(destination) : fs::path(destination);
  const std::string usual =
      (kind == Staging::Kind::kFolder && must_fill_in_place(base) ? base / "" : base).string() + std::string(kSuffix);
  std::string folder = usual;
  for (int number = 2; !is_free_or_ours(folder); ++number) folder = usual + std::to_string(number);
  return folder;
}

fs::path job_folder_in(const fs::path& staged, const std::string& job) { return staged / ("." + job); }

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
  std::error_code absent;
  const uint64_t size = fs::file_size(staged_ / name, absent);
  return absent ? std::nullopt : std::optional(size);
}

std::unique_ptr<Sink> SharedStaging::add(const std::string& name, Withheld withheld) const {
  return std::make_unique<MovingSink>(temporary_path_in(job_folder_), (staged_ / name).string(), withheld);
}

void check_folder_destination(const std::string& destination) {
  const fs::path folder = target_folder(destination);
  if (!path_exists(folder)) {
    check_replaceable(folder.string());
  } else if (std::ranges::any_of(list_folder(folder), [](const std::string& name) { return name != kSuffix; })) {
    fail<Error>("the folder {} is not empty; choose another, or remove it first", printable(destination));
  }
}

Staging::Staging(const std::string& destination, Kind kind, bool sync, const std::optional<Shared>& shared)
    : target_(kind == Kind::kFolder ? target_folder(destination) : fs::path(folder_of(destination))),
      staged_(staging_folder(destination, kind)),
      job_folder_(shared ? job_folder_in(staged_, shared->job) : fs::path()),
      moves_whole_(kind == Kind::kFolder && staged_.parent_path() != target_),
      sync_(sync) {
  std::error_code error;
  const bool is_new = fs::create_directory(staged_, error);
  if (error) fail_system(error, "create", staged_.string());

  lock_ = File::open(staged_.string());
  if (!lock_->try_lock()) fail<Error>("another process is writing {}", printable(destination));
  if (!is_new) settle_switch(staged_, target_);
  if (shared && shared->resumes && is_folder(job_folder_)) return;
  empty();
  if (const std::string marker = (staged_ / kMarker).string(); !path_exists(marker)) File::create(marker, marker);
  if (shared && !fs::create_directory(job_folder_, error)) fail_system(error, "create", job_folder_.string());
}

// Folders are removed before files, so that a worker of an old job cannot move another file out of its job folder.
void Staging::empty() {
  for (const bool folders : {true, false}) {
    for (const std::string& name : list_folder(staged_)) {
      if (name != kMarker && is_folder(staged_ / name) == folders) remove_tree(staged_ / name);
    }
  }
}

Staging::~Staging() {
  std::error_code ignored;
  if (moved_ || !settle()) return;
  // A shared job's finished files stay for the next run. The marker and the job folder make two entries, so any further
  // entry is a finished file.
  int entries = 0;
  if (!job_folder_.empty() && is_folder(job_folder_)) {
    for (fs::directory_iterator entry(staged_, ignored); !ignored && entry != fs::directory_iterator();
         entry.increment(ignored))
      ++entries;
  }
  if (entries <= 2) fs::remove_all(staged_, ignored);
}

bool Staging::settle() noexcept try {
  if (unsettled_) settle_switch(staged_, target_);
  unsettled_ = false;
  return true;
} catch (const std::exception&) {
  return false;
}

void Staging::add_finished(const std::string& name) { names_.push_back(name); }

void Staging::withhold(Withheld withheld) {
  std::error_code ignored;  // Some file systems have no permissions.
  if (moves_whole_ && withheld != 0)
    fs::permissions(staged_, static_cast<fs::perms>(withheld), fs::perm_options::remove, ignored);
}

void Staging::declare(const std::string& name) {
  const std::string top = name.substr(0, name.find('/'));
  if (top == name || std::ranges::count(names_, top) == 0) names_.push_back(top);
  if (top != name) {
    std::error_code error;
    fs::create_directories(folder_of(staged_ / name), error);
    if (error) fail_system(error, "create", folder_of(target_ / name));
  }
}

std::unique_ptr<Sink> Staging::start(const std::string& name, Withheld withheld) const {
  return std::make_unique<FileSink>(
      (staged_ / name).string(),
      FileSink::Options{.sync = sync_, .label = (target_ / name).string(), .withheld = withheld});
}

void Staging::commit() {
  if (!job_folder_.empty()) remove_tree(job_folder_);
  try {
    moves_whole_ ? move_folder() : move_files();
  } catch (...) {
    std::error_code ignored;
    // Restores the job folder, because the next run resumes only if that folder exists.
    if (!job_folder_.empty()) fs::create_directory(job_folder_, ignored);
    throw;
  }
  if (sync_) sync_folder(moves_whole_ ? folder_of(target_) : target_.string());
}

void Staging::move_folder() {
  std::error_code absent;
  if (const fs::file_status old = fs::status(target_, absent); !absent)
    fs::permissions(staged_, old.permissions(), absent);
  rename_path(staged_, target_);
  fs::remove(target_ / kMarker, absent);
  moved_ = true;
}

void Staging::move_files() {
  std::vector<std::pair<fs::path, fs::path>> moves;
  for (const std::string& name : names_) {
    if (!path_exists(target_ / name)) continue;
    if (names_.size() > 1) moves.emplace_back(target_ / name, staged_ / (name + ".old"));
    if (path_exists(staged_ / name)) File::open((staged_ / name).string()).copy_access_from((target_ / name).string());
  }
  unsettled_ = always_switches_ || !moves.empty();
  if (unsettled_ && switch_files(staged_, target_, names_)) {
    settle();  // Even if settling fails, the destination's links already lead to the new files.
    return;
  }
  std::reverse(moves.begin(), moves.end());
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
