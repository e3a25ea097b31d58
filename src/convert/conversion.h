#pragma once

#include <unordered_map>

#include "convert/destination.h"
#include "convert/stages.h"
#include "io/staging.h"

namespace ferry {

// The constructor plans a conversion by running the first five stages of stages.h. The methods run the last stage,
// which fills the planned files.
class Conversion {
 public:
  using Errors = std::vector<std::pair<std::string, Report::Difference>>;
  struct Written {
    uint64_t size;
    Errors errors;  // Each converted tensor's numerical error. Empty without the option `report`.
  };

  // `source` must outlive the conversion.
  Conversion(const Archive& source, Job job);

  const Job& job() const { return job_; }
  const Report& report() const { return plan_.report; }
  // The files are in the same order as `report().files`.
  const std::vector<OutputFile>& files() const { return plan_.files; }
  // False for an attachment or an index of shards.
  bool holds_weights(size_t index) const { return !is_attachment(index) && !files()[index].layout.tensors.empty(); }
  Staging::Kind staging_kind() const { return job_.to_folder() ? Staging::Kind::kFolder : Staging::Kind::kSiblings; }

  // Returns the permission bits to clear on output file `index`, so that it is no more readable than its source.
  Withheld withheld(size_t index) const {
    return is_attachment(index) ? privacy_.of_attachment(files()[index].name) : privacy_.of_weights();
  }
  // Gives a new staging folder the settings for this output.
  void prepare(Staging& staging) const;

  // Whether the job writes an mmproj into another folder than the model.
  bool has_mmproj_apart() const;

  // Throws if an output file would replace an input, or cannot be written.
  void check_destination() const;
  // Runs `commit`, and removes the files of an earlier output that readers would mix with the new one.
  void supersede(const std::function<void()>& commit) const;

  // These three run the last stage, and record each file's size in the report. With the option `report`, they also
  // record each tensor's numerical error. `dry_run` writes nothing, and does nothing at all without that option.
  void write_files();
  void write_to(Sink& sink);
  void dry_run();

  // Fills one file without committing it. With a null sink, it discards the bytes, and only returns their size and the
  // numerical errors. It is thread-safe.
  Written fill_file(size_t index, Sink* sink, std::function<void(uint64_t done)> on_progress,
                    const WarningHandler& on_warning) const;

 private:
  using Commit = std::function<void()>;

  // Writes the files from index `first` on. `run_commit` gets the function that makes them appear.
  void write_from(size_t first, const std::function<void(const Commit&)>& run_commit);
  bool is_attachment(size_t index) const { return index < plan_.attachment_count; }
  ProtectedFiles inputs() const { return inputs_of(plan_.source, original_, job_.write.input_files); }
  void fill_and_report(size_t index, Sink* sink);
  void progress(uint64_t done_in_file) const;

  const Archive& original_;
  const Job job_;
  Plan plan_;
  const Privacy privacy_;
  std::unordered_map<std::string, size_t> positions_;  // Each tensor's index in the report, with the option `report`.
  uint64_t done_ = 0;
  uint64_t total_ = 0;
};

}  // namespace ferry
