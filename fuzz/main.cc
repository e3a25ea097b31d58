// The entry points of libFuzzer. `--target=NAME` picks the target, and without it the program lists the targets.
// libFuzzer itself ignores flags that start with two dashes.
#include <fmt/core.h>
#include <tensorferry/error.h>

#include <cstdint>
#include <cstdlib>

#include "targets.h"

namespace {

const ferry::fuzz::Target* chosen = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  for (const ferry::fuzz::Target& target : ferry::fuzz::all_targets()) {
    for (const char* argument : std::span(*argv, static_cast<size_t>(*argc))) {
      if (argument == fmt::format("--target={}", target.name)) chosen = &target;
    }
  }
  if (chosen != nullptr) return 0;
  for (const ferry::fuzz::Target& target : ferry::fuzz::all_targets()) fmt::print("{}\n", target.name);
  std::exit(*argc == 1 ? 0 : 2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    chosen->run({reinterpret_cast<const char*>(data), size});
  } catch (const ferry::Error& error) {
    ferry::fuzz::check_printable(error.what());
  }
  return 0;
}
