// What a job did to values, beyond the rounding that was asked for.
#pragma once

#include "base/fail.h"
#include "engine/fill.h"

namespace ferry {

void warn_of_overflows(uint64_t count, Encoding type, const std::vector<std::string>& names,
                       const WarningHandler& on_warning);

// For a written file. Values that overflowed, tensors in which most values underflowed and the doubts of readers all
// make it inexact.
void refuse_lost_values(const Layout& layout, const FillResult& result, const Leniency& leniency);

// For arrays in memory, where a cast overflows as it does in NumPy: to infinity, with a warning.
inline void warn_of_lost_values(const Layout& layout, const FillResult& result, const WarningHandler& on_warning) {
  refuse_lost_values(layout, result, {true, on_warning});
}

}  // namespace ferry
