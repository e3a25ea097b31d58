#pragma once

#include <unordered_map>

#include "convert/destination.h"
#include "convert/job_set.h"
#include "convert/stages.h"
#include "engine/fill.h"
#include "io/staging.h"

namespace ferry {

// The planned output of one member of a set, or the mmproj that the members share. delivery.h writes it.
class Conversion {
 public:
  using Errors = std::vector<std::pair<std::string, Report::Difference>>;
  struct Written {
    uint64_t size;
    Errors errors;  // Each converted tensor's numerical error. Empty without the option `report`.
  };

  // `source` must outlive the conversion.
  Conversion(const Archive& source, const SetMember& member, Plan plan);

  const Job& job() const { return job_; }
  const Report& report() const { return plan_.report; }
  Report take_report() { return std::move(plan_.report); }
  // The files are in the same order as `report().files`.
  const std::vector<OutputFile>& files() const { return plan_.files; }
  // As in SetMember.
  const std::vector<std::string>& folders() const { return folders_; }
  // False for an attachment or an index of shards.
  bool holds_weights(size_t index) const { return !is_attachment(index) && !files()[index].layout.tensors.empty(); }
  Staging::Kind staging_kind() const { return job_.to_folder() ? Staging::Kind::kFolder : Staging::Kind::kSiblings; }

  // Returns the permission bits to clear on output file `index`, so that it is no more readable than its source.
  Withheld withheld(size_t index) const {
    return is_attachment(index) ? privacy_.of_attachment(files()[index].name) : privacy_.of_weights();
  }
  Withheld withheld_from_folders() const { return privacy_.of_folder(); }
  // Gives a new staging folder the settings for this output.
  void prepare(Staging& staging) const;

  // Whether the first file is an mmproj with no model in its folder.
  bool has_mmproj_apart() const;

  // Throws if an output file would replace an input, or cannot be written.
  void check_destination() const;
  // Returns the files of an earlier output that readers would mix with the new one.
  Superseded superseded() const;

  // Refuses a filled file that has lost values, and otherwise returns what the report needs. It is thread-safe.
  Written accept(size_t index, const FillResult& result, const WarningHandler& on_warning) const;
  // Enters a file's size and its tensors' errors in the report.
  void record(size_t index, const Written& written);

  // Fills one file without committing it. With a null sink, it discards the bytes, and only returns their size and the
  // numerical errors. It is thread-safe.
  Written fill_file(size_t index, Sink* sink, std::function<void(uint64_t done)> on_progress,
                    const WarningHandler& on_warning) const;

 private:
  bool is_attachment(size_t index) const { return index < plan_.attachment_count; }
  ProtectedFiles inputs() const { return inputs_of(plan_.source, original_, job_.write.input_files); }

  const Archive& original_;
  const Job job_;
  const std::vector<std::string> folders_;
  Plan plan_;
  const Privacy privacy_;
  std::unordered_map<std::string, size_t> positions_;  // Each tensor's index in the report, once `record` needs it.
};

// Runs the first five stages of stages.h. Those before "assign types" run once for the whole set. Returns a conversion
// for each member, after one for the mmproj if the members share that.
std::vector<Conversion> plan_conversions(const Archive& source, const JobSet& set);

// Calls `inexact` if the plan divides a diffusion model's GGUF into shards. It is defined in diffusion_source.cc.
void refuse_split_diffusion_model(const Plan& plan, const Route& route, const PlanOptions& options);

}  // namespace ferry
