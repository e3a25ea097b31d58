#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/system.h"
#include "tensorferry/io.h"

namespace ferry {

// Writes an output of several files atomically. They gather in `<destination>.partial/`, and move into place on commit.
//
// A new folder moves whole, in one rename. Files that replace other files are switched at one instant through symbolic
// links (see switch.h). If no file is replaced, or links are unsupported, the files move one by one (see
// move_in_turn.h). Readers start from the file that was added last, such as a shard index.
class Staging {
 public:
  enum class Kind : uint8_t { kFolder, kSiblings };

  // Settings for a job whose files other processes write. Its finished files outlast this object, for a later run.
  struct Shared {
    std::string job;  // The job's fingerprint, usable as a file name. It differs whenever the output would.
    bool resumes = true;
  };

  // Removes what a killed run left, unless this run resumes it. Throws if another process is writing the destination.
  Staging(const std::string& destination, Kind kind, bool sync, const std::optional<Shared>& shared = {});
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  // Clears these permission bits on the output folder, if the folder is new.
  void withhold(Withheld withheld);
  // Starts a file, whose sink the caller must commit. With Kind::kFolder, `name` may have subfolders.
  std::unique_ptr<Sink> add(const std::string& name, Withheld withheld = 0) {
    declare(name);
    return start(name, withheld);
  }
  // These are the two halves of `add`. The files may be started in any order, and from any thread.
  void declare(const std::string& name);
  std::unique_ptr<Sink> start(const std::string& name, Withheld withheld) const;
  // Registers a file that a SharedStaging has already written.
  void add_finished(const std::string& name);
  // Makes `commit` switch the files at one instant even if they replace none. It is for files that each open alone.
  void always_switch() { always_switches_ = true; }
  void commit();

 private:
  void empty();
  void move_folder();
  void move_files();
  // Completes or undoes a switch of files. Returns false if the destination may still need the staging folder.
  bool settle() noexcept;

  std::string target_;  // The folder that will hold the files.
  std::string staged_;
  std::string job_folder_;  // Empty unless the job is shared.
  bool moves_whole_;
  bool sync_;
  bool always_switches_ = false;
  bool moved_ = false;
  bool unsettled_ = false;
  std::optional<File> lock_;
  std::vector<std::string> names_;  // The top-level files and subfolders, in the order in which they were added.
  std::vector<std::string> files_;  // Every file, by its path in the folder.
};

// A worker's view of a shared Staging. Each file is written in a subfolder that is named after the job, and is renamed
// out of it when it is complete and synced. So a worker that outlives its job cannot add a file to another job's
// output.
class SharedStaging {
 public:
  SharedStaging(const std::string& destination, Staging::Kind kind, const std::string& job);

  std::string folder() const { return staged_; }
  // Returns whether the staging folder belongs to this job, whether or not the job is still running.
  bool exists() const;
  // Returns a finished file's size, or nullopt if the file is not finished.
  std::optional<uint64_t> size_of(const std::string& name) const;
  // Starts a file, whose sink the caller must commit.
  std::unique_ptr<Sink> add(const std::string& name, Withheld withheld) const;

 private:
  std::string staged_;
  std::string job_folder_;
};

// Throws unless `destination` is an empty folder, or a folder can be created there.
void check_folder_destination(const std::string& destination);

}  // namespace ferry
