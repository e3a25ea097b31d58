// Warnings of what a job did to values.
#pragma once

#include "engine/fill.h"

namespace ferry {

void warn_of_overflows(uint64_t count, Encoding type, const std::vector<std::string>& names,
                       const WarningHandler& on_warning);
// Of values that overflowed, of tensors in which many underflowed, and of the doubts of readers.
void warn_of_lost_values(const Layout& layout, const FillResult& result, const WarningHandler& on_warning);

}  // namespace ferry
