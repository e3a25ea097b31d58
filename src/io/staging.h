#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/system.h"
#include "tensorferry/io.h"

namespace ferry {

// Output of several files. They gather in `<destination>.partial/`, and move into place on commit.
//
// A folder moves whole, in one rename. Files that replace others switch at one instant, as switch.h tells. Otherwise,
// and where there can be no links, they move one by one: the last one added, which is the one that a reader opens,
// leaves first and arrives last, so that a part or a mix never opens.
class Staging {
 public:
  enum class Kind : uint8_t { kFolder, kSiblings };

  // For a job whose files other processes write. Those that are finished outlast this object.
  struct Shared {
    std::string job;  // A plain name, which differs if the bytes would.
    bool resumes = true;
  };

  // Removes what a killed run left, unless it resumes that, and throws if a live one is writing the same destination.
  Staging(const std::string& destination, Kind kind, bool sync, const std::optional<Shared>& shared = {});
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  // Takes those permissions from a folder that is new.
  void withhold(Withheld withheld);
  // In a folder, the name may be a path with subfolders. The caller commits the sink.
  std::unique_ptr<Sink> add(const std::string& name, Withheld withheld = 0);
  // For a file that a SharedStaging has finished.
  void add_finished(const std::string& name);
  void commit();

 private:
  void empty();
  void move_folder();
  void move_files();
  // False if the destination still needs what is staged.
  bool settle() noexcept;

  std::filesystem::path target_;  // The folder that will hold the files.
  std::filesystem::path staged_;
  std::filesystem::path workshop_;  // Empty unless it is shared.
  bool moves_whole_;
  bool sync_;
  bool moved_ = false;
  bool unsettled_ = false;
  std::optional<File> lock_;
  std::vector<std::string> names_;  // Of the files and the subfolders at the top.
};

// A shared Staging, as any of the job's processes sees it. A file is made in a subfolder that has the job's name, and
// is renamed out of that when it is whole and synced. So a writer that outlives its job can leave nothing in another's.
class SharedStaging {
 public:
  SharedStaging(const std::string& destination, Staging::Kind kind, const std::string& job);

  std::string folder() const { return staged_.string(); }
  // Whether that job holds it, or left it.
  bool exists() const;
  // Empty unless the file is finished.
  std::optional<uint64_t> size_of(const std::string& name) const;
  // The caller commits the sink.
  std::unique_ptr<Sink> add(const std::string& name, Withheld withheld) const;

 private:
  std::filesystem::path staged_;
  std::filesystem::path workshop_;
};

// Throws unless `destination` is an empty folder, or could be made as one.
void check_folder_destination(const std::string& destination);

}  // namespace ferry
