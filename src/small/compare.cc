// Takes the place of encodings/compare.cc, as far as a Pass uses it. Only `convert` asks a pass to measure its errors.
#include "encodings/compare.h"

#include "small/left_out.h"

namespace ferry {
namespace {

[[noreturn]] void refuse_measuring() { fail_as_left_out("--report", "measuring errors", "link the full library"); }

}  // namespace

Deviation compare(const Values& /*a*/, const Values& /*b*/, uint64_t /*count*/, const Tolerance& /*tolerance*/) {
  refuse_measuring();
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static)
void Deviation::operator+=(const Deviation& /*other*/) { refuse_measuring(); }

}  // namespace ferry
