// Run-time dispatch. Highway compiles a file of kernels once for each target, through HWY_TARGET_INCLUDE; the part
// under `#if HWY_ONCE` is what the rest of the library sees.
#pragma once

// Defines `name` as something callable, and convertible to a function pointer, that runs the kernel of that name in
// ferry::HWY_NAMESPACE for the target in use.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FERRY_DISPATCH(name) \
  HWY_EXPORT(name);          \
  constexpr auto name = [](auto... args) { return HWY_DYNAMIC_DISPATCH(name)(args...); }
// NOLINTEND(bugprone-macro-parentheses)
