#pragma once

#include "io/place.h"
#include "tensorferry/open.h"

namespace ferry {

// Returns the local file that a source reads, if the source's name still leads to that file.
std::optional<Place> place_of(const Source& source);

// Does the work of `open`, for a path or URL that has already been located.
Archive open_place(const Place& place, const OpenOptions& options);

}  // namespace ferry
