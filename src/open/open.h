#pragma once

#include "io/place.h"
#include "tensorferry/open.h"

namespace ferry {

// The file that an open source reads, if its name still leads there.
std::optional<Place> place_of(const Source& source);

// What `open` does, once it has found the store.
Archive open_place(const Place& place, const OpenOptions& options);

}  // namespace ferry
