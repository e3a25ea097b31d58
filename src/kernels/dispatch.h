// Run-time dispatch. Highway compiles a file of kernels once for each target, through HWY_TARGET_INCLUDE; the part
// under `#if HWY_ONCE` is what the rest of the library sees.
#pragma once

// Defines `name` as a callable that runs the kernel ferry::HWY_NAMESPACE::name of the SIMD target in use. The callable
// converts to a function pointer.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FERRY_DISPATCH(name) \
  HWY_EXPORT(name);          \
  constexpr auto name = [](auto... args) { return HWY_DYNAMIC_DISPATCH(name)(args...); }
// NOLINTEND(bugprone-macro-parentheses)
