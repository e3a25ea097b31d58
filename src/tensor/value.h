// Helpers for metadata values.
#pragma once

#include <optional>
#include <type_traits>
#include <vector>

#include "tensorferry/metadata.h"

namespace ferry {

template <class T>
inline constexpr bool kIsVector = false;
template <class T>
inline constexpr bool kIsVector<std::vector<T>> = true;

// A non-negative integer of any width. Empty for anything else, and for null.
std::optional<uint64_t> as_count(const Value* value);

}  // namespace ferry
