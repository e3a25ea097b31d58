#include "base/limits.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace ferry {
namespace {

constexpr uint64_t kHarmlessOutput = uint64_t{4} << 30;
constexpr uint64_t kDeepestNesting = 1000;  // Nested values are walked by recursion, so the stack sets a ceiling.

void check(std::string_view where, std::string_view what, uint64_t value, uint64_t limit, std::string_view flag) {
  if (value <= limit) return;
  fail<LimitError>("{}: {} is {}, over the limit of {}; if the file is sound, raise the limit with {}",
                   printable(where), what, with_commas(value), with_commas(limit), flag);
}

}  // namespace

void check_header_size(const Limits& limits, std::string_view where, uint64_t bytes) {
  check(where, "the header's size in bytes", bytes, limits.max_header_size, "--max-header-size");
}

void check_metadata_size(const Limits& limits, std::string_view where, uint64_t bytes) {
  check(where, "the metadata's size in bytes", bytes, limits.max_metadata_size, "--max-metadata-size");
}

void check_tensor_count(const Limits& limits, std::string_view where, uint64_t count) {
  check(where, "the number of tensors", count, limits.max_tensors, "--max-tensors");
}

void check_tile_count(const Limits& limits, std::string_view where, uint64_t count) {
  check(where, "the number of tiles or strips", count, limits.max_tensors, "--max-tensors");
}

void check_token_count(const Limits& limits, std::string_view where, uint64_t count) {
  check(where, "the number of tokens", count, limits.max_tensors, "--max-tensors");
}

void check_object_count(const Limits& limits, std::string_view where, uint64_t count) {
  const uint64_t limit = std::max<uint64_t>(saturating_mul(limits.max_tensors, 4), 1'000'000);
  check(where, "the number of objects in the pickle", count, limit, "--max-tensors (it is 4 times that)");
}

void check_unfolding(const Limits& limits, std::string_view where, uint64_t objects, uint64_t places) {
  // Real models repeat a tied weight some tens of times at most.
  const uint64_t limit = saturating_mul(objects + 1000, std::max<uint64_t>(limits.max_expansion / 100, 4));
  check(where, "the number of places that the pickle's references lead to", places, limit, "--max-expansion");
}

void check_nesting(const Limits& limits, std::string_view where, uint64_t depth) {
  check(where, "the depth of nesting", depth, std::min(limits.max_nesting, kDeepestNesting),
        "--max-nesting (to at most 1,000)");
}

void check_expansion(const Limits& limits, std::string_view where, uint64_t stored, uint64_t produced) {
  if (produced <= kHarmlessOutput) return;
  check(where, fmt::format("the expansion from {} to {}", format_size(stored), format_size(produced)),
        ceil_div(produced, std::max<uint64_t>(stored, 1)), limits.max_expansion, "--max-expansion");
}

}  // namespace ferry
