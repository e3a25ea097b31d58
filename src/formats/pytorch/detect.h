// Tells PyTorch's files from others, without reading their pickles.
#pragma once

#include <string_view>

#include "containers/zip.h"

namespace ferry::pytorch {

inline constexpr std::string_view kPickle = "data.pkl";

inline constexpr std::string_view kDistributedAdvice =
    "a distributed checkpoint's .distcp files hold nameless pieces of tensors, which tensorferry does not put "
    "together; "
    "run `python -m torch.distributed.checkpoint.format_utils dcp_to_torch FOLDER out.pt`, and convert that file";

// Whether `head` starts the format from before PyTorch 1.6, which is not a zip.
bool starts_legacy(std::string_view head);

// Returns the data.pkl with the shortest path, or null. The root folder is not fixed: it is the name under which the
// file was saved, and a tool that zips the file again may add or drop folders.
const zip::Member* find_pickle(const zip::Listing& listing);

bool is_checkpoint(const zip::Listing& listing);

}  // namespace ferry::pytorch
