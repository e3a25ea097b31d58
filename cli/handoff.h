#pragma once

#include <string>

namespace ferry::cli {

// Runs `bench handoff`: times each route on each shape, for a few seconds in all, and returns the tables or the JSON.
std::string bench_handoff(bool json);

}  // namespace ferry::cli
