// Reads the files of torch.save and torch.jit.save: a pickle of objects, whose tensors view storages kept beside it.
#pragma once

#include "containers/zip.h"
#include "plan/format.h"

namespace ferry::pytorch {

inline constexpr std::string_view kName = "pytorch";

// The format from before PyTorch 1.6, which is not a zip.
extern const Format kLegacy;

// Opens the zip format. If the zip was cut short, throws a TruncatedError that names the first tensor that is lost.
Archive open_zip(const OpenContext& context, const zip::Listing& listing);

}  // namespace ferry::pytorch
