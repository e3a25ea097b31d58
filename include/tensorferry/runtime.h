/// The library's version, and the instruction set that it runs on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ferry {

std::string_view version();

/// Returns the SIMD targets that this build has and this CPU runs, fastest first: for example "avx512", "avx2", "sse4",
/// "ssse3", "portable". They all give the same bytes.
std::vector<std::string> simd_targets();

/// Returns the target in use, which is the fastest unless `set_simd_target` chose another.
std::string simd_target();

/// Makes the whole process use one of `simd_targets()`, or throws std::invalid_argument. Call it while no job runs.
void set_simd_target(std::string_view name);

}  // namespace ferry
