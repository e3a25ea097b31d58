#pragma once

#include "io/place.h"
#include "tensorferry/open.h"

namespace ferry {

// What `open` does, once it has found the store.
Archive open_place(const Place& place, const OpenOptions& options);

}  // namespace ferry
