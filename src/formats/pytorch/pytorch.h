// What torch.save and torch.jit.save write: a pickle of objects, whose tensors are views of storages kept beside it.
#pragma once

#include "containers/zip_reader.h"
#include "plan/format.h"

namespace ferry::pytorch {

inline constexpr std::string_view kName = "pytorch";

inline constexpr std::string_view kDistributedAdvice =
    "a distributed checkpoint's .distcp files hold nameless pieces of tensors, which tensorferry does not put "
    "together; "
    "run `python -m torch.distributed.checkpoint.format_utils dcp_to_torch FOLDER out.pt`, and convert that file";

// Five pickles and then the storages, as before PyTorch 1.6.
extern const Format kLegacy;

bool is_checkpoint(const zip::Listing& listing);

// If the listing is of an archive that was cut short, throws a TruncatedError that names the first tensor lost.
Archive open_zip(const OpenContext& context, const zip::Listing& listing);

}  // namespace ferry::pytorch
