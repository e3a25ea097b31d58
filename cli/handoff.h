#pragma once

#include <string>

namespace ferry::cli {

// Runs `bench handoff`, which times each way of passing an array to another library or device and back, on several
// shapes. It takes a few seconds, and returns the results as text tables or as JSON.
std::string bench_handoff(bool json);

}  // namespace ferry::cli
