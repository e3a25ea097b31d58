// A set is several conversions of one source that differ only in --quantize, as in
//
//   convert MODEL 'm-{quant}.gguf' --quantize Q4_K_M,Q5_K_M,Q8_0
//
// Each name makes a member, with a Job of its own. Any other conversion is a set of one member.
#pragma once

#include <functional>

#include "convert/job.h"

namespace ferry {

struct SetMember {
  std::string name;  // The canonical spelling of its --quantize, or "" if it has none.
  Job job;
  // The folders on the way to its files, from the first one that has {quant} in its name. They need not exist yet.
  std::vector<std::string> folders = {};
};

struct JobSet {
  std::vector<SetMember> members;
  std::string pattern = {};  // The destination, if it has {quant} in it.
  // The member whose mmproj is written once for all. It is empty if there is no mmproj, or each member has its own.
  std::optional<size_t> mmproj_owner = {};
};

// Whether the options name several types, or a path to write has {quant} in it.
bool asks_for_set(const ConvertOptions& options, const std::string& destination);

// Does for every member what `check_job` does for one. It also refuses an empty or repeated name.
JobSet check_job_set(ConvertOptions options, std::string destination);

// Runs a stage for each member, with a handler for that member's warnings. If there are several members, an error names
// the one that it is about, and each warning is given once, with the members that it applies to.
void for_each_member(const JobSet& set, const std::function<void(const SetMember&, const WarningHandler&)>& stage);

}  // namespace ferry
