// NumPy's files: NPY holds one array, and NPZ is a zip of them.
#pragma once

#include "containers/zip.h"
#include "plan/format.h"

namespace ferry::numpy {

extern const Format kNpy;
// kNpz has no `probe` and no `open`, because only a zip's list of members tells NPZ from PyTorch. See `open_npz`.
extern const Format kNpz;

inline constexpr std::string_view kMemberSuffix = ".npy";
inline constexpr std::string_view kBf16Note =
    "NumPy has no bf16: these are its untyped V2, read as bf16 by convention.";

Archive open_npy(const OpenContext& context);
Archive open_npz(const OpenContext& context, const zip::Listing& listing);

}  // namespace ferry::numpy
