#include <fmt/format.h>
#include <hwy/highway.h>

#include <atomic>

#include "base/fail.h"
#include "tensorferry/runtime.h"

namespace ferry {
namespace {

std::string name_of(int64_t target) {
  if (target == HWY_EMU128) return "portable";
  std::string name = lower_case(hwy::TargetName(target));
  return name.starts_with("avx3") ? "avx512" + name.substr(4) : name;
}

const std::vector<int64_t>& available_targets() {
  static const std::vector<int64_t> targets = [] {
    std::vector<int64_t> found;
    const int64_t usable = (hwy::SupportedTargets() | HWY_STATIC_TARGET) & HWY_TARGETS;
    for (int64_t rest = usable; rest != 0; rest &= rest - 1) found.push_back(rest & -rest);
    return found;
  }();
  return targets;
}

std::atomic<int64_t> chosen_target = 0;

}  // namespace

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const int64_t target : available_targets()) names.push_back(name_of(target));
  return names;
}

std::string simd_target() { return name_of(chosen_target != 0 ? chosen_target.load() : available_targets().front()); }

void set_simd_target(std::string_view name) {
  for (const int64_t target : available_targets()) {
    if (name_of(target) != lower_case(name)) continue;
    hwy::GetChosenTarget().Update(target);
    chosen_target = target;
    return;
  }
  fail<std::invalid_argument>("this CPU has no SIMD target {}; it has {}", quote(name),
                              fmt::join(simd_targets(), ", "));
}

}  // namespace ferry
