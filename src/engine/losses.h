// Reports the values that a job lost, beyond the rounding that the user asked for.
#pragma once

#include "base/fail.h"
#include "engine/fill.h"

namespace ferry {

void warn_of_overflows(uint64_t count, Encoding type, const std::vector<std::string>& names,
                       const WarningHandler& on_warning);

// Calls `inexact` if values overflowed, if most of a tensor's values underflowed, or if a tensor's reader reported that
// its values may be wrong (PassResult::doubt). Jobs that write files use this.
void refuse_lost_values(const Layout& layout, const FillResult& result, const Leniency& leniency);

// Only warns about the same losses. This is for arrays in memory, where a cast overflows to infinity as in NumPy.
inline void warn_of_lost_values(const Layout& layout, const FillResult& result, const WarningHandler& on_warning) {
  refuse_lost_values(layout, result, {true, on_warning});
}

}  // namespace ferry
