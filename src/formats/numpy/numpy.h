// NumPy's files: NPY holds one array, and NPZ is a zip of them.
#pragma once

#include "containers/zip_reader.h"
#include "plan/format.h"

namespace ferry::numpy {

extern const Format kNpy;
extern const Format kNpz;  // For writing. Only its members tell which format a zip is, so it has no probe.

inline constexpr std::string_view kMemberSuffix = ".npy";

Archive open_npy(const OpenContext& context);
Archive open_npz(const OpenContext& context, const zip::Listing& listing);
std::vector<OutputFile> plan_npy(PlanRequest request);
std::vector<OutputFile> plan_npz(PlanRequest request);

}  // namespace ferry::numpy
