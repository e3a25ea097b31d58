// --fit, which runs before "assign types". It turns a size into a type for each tensor, and so into an ordinary job.
#pragma once

#include <unordered_map>

#include "convert/stages.h"

namespace ferry {

struct FitChoice {
  TypeOptions types;  // The job's options, with the chosen types among their rules.
  Report::Fit summary;
  std::unordered_map<std::string, double> expected_losses;
  uint64_t progress = 0;  // The bytes that the measuring has reported as done.

  void enter_in(Report& report) const;
  // Returns the job's progress callback for the writing, which goes on from where the measuring has stopped.
  std::function<void(const Progress&)> later_progress() const;
};

// Plans the model's files with those options, and returns their report.
using PlanTrial = std::function<Report(const TypeOptions& types)>;

// `mmproj_size` is 0 if the job writes none. Throws Error if the size cannot be reached.
FitChoice choose_fit(const Contents& model, const Route& route, const Imatrix& imatrix, const Job& job,
                     uint64_t mmproj_size, const PlanTrial& plan_trial);

}  // namespace ferry
