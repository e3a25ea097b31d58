// Enforcing Limits. Each check throws a LimitError that starts with `where` and says how to raise the limit.
#pragma once

#include <cstdint>
#include <string_view>

#include "tensorferry/open.h"

namespace ferry {

void check_header_size(const Limits& limits, std::string_view where, uint64_t bytes);
void check_metadata_size(const Limits& limits, std::string_view where, uint64_t bytes);
void check_tensor_count(const Limits& limits, std::string_view where, uint64_t count);
void check_tile_count(const Limits& limits, std::string_view where, uint64_t count);
void check_token_count(const Limits& limits, std::string_view where, uint64_t count);
// Limits the objects in a pickle, of which each tensor needs a few.
void check_object_count(const Limits& limits, std::string_view where, uint64_t count);
// Limits the size of the tree that a pickle's `objects` objects expand to. `places` is that size, in which a shared
// object counts once for each path that leads to it.
void check_unfolding(const Limits& limits, std::string_view where, uint64_t objects, uint64_t places);
void check_nesting(const Limits& limits, std::string_view where, uint64_t depth);
void check_expansion(const Limits& limits, std::string_view where, uint64_t stored, uint64_t produced);

}  // namespace ferry
