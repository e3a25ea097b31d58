#pragma once

#include "arguments.h"

namespace ferry::cli {

// Runs a conversion with a progress bar, and prints what it wrote.
void run_convert(const Convert& command);

}  // namespace ferry::cli
