#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "convert/destination.h"
#include "convert/translation.h"
#include "engine/fill.h"
#include "io/staging.h"
#include "plan/format.h"

namespace ferry {

// Throws std::invalid_argument for what is wrong with a call, whatever its source holds.
const Format& checked_format(const ConvertOptions& options, const std::string& destination);
void check_output_path(const std::string& destination);

// Plans a conversion when it is made, and writes it on request. Its arguments must outlive it.
class Conversion {
 public:
  using Errors = std::vector<std::pair<std::string, Report::Difference>>;
  struct Written {
    uint64_t size;
    Errors errors;  // With the option `report`.
  };

  // `destination` is empty for a Sink.
  Conversion(const Archive& source, const std::string& destination, const ConvertOptions& options);

  const Report& report() const { return report_; }
  // Those of the report, in the same order.
  const std::vector<OutputFile>& files() const { return files_; }
  // False for an attachment or an index.
  bool holds_weights(size_t index) const { return index >= copies_ && !files_[index].layout.tensors.empty(); }
  Staging::Kind staging_kind() const { return is_folder_output() ? Staging::Kind::kFolder : Staging::Kind::kSiblings; }

  // The permissions that a file must not get.
  Withheld withheld(size_t index) const {
    return index < copies_ ? privacy_.of_attachment(files_[index].name) : privacy_.of_weights();
  }
  const Privacy& privacy() const { return privacy_; }

  void check_destination() const;
  // Runs `commit`, and removes what an earlier output left that readers would mix with this one.
  void supersede(const std::function<void()>& commit) const;
  void write_files();
  // A dry run has work to do only for the option `report`.
  void rehearse();
  // Commits the sink, and adds to the report.
  void write(size_t index, Sink& sink);

  // Fills one file, and leaves the rest to the caller. It is thread-safe. With no sink, it only measures.
  Written fill_file(size_t index, Sink* sink, std::function<void(uint64_t done)> on_progress,
                    const WarningHandler& on_warning) const;

 private:
  bool is_folder_output() const { return destination_.ends_with('/'); }
  bool is_staged() const { return is_folder_output() || files_.size() > 1; }
  Superseded superseded() const;
  const Attachment* embedded() const;
  void list_tensors(std::span<const OutputTensor> tensors);
  void plan();
  void plan_attachments();
  void check_size() const;
  void run(size_t index, Sink* sink);
  void progress(uint64_t done_in_file) const;

  const Archive& original_;
  const std::string& destination_;
  const Format& format_;
  std::optional<Translation> translation_;
  const Archive& source_;
  const ConvertOptions& options_;
  Privacy privacy_;
  std::string stem_;  // What the names of the files start with.
  std::vector<Attachment> attachments_;
  std::vector<OutputFile> files_;
  size_t copies_ = 0;  // The attachments are the first of the files.
  Report report_;
  std::unordered_map<std::string, size_t> positions_;  // In the report, for the option `report`.
  uint64_t done_ = 0;
  uint64_t total_ = 0;
};

}  // namespace ferry
