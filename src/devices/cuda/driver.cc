#include "devices/cuda/driver.h"

#include <atomic>
#include <memory>

#include "base/fail.h"

namespace ferry::cuda {
namespace {

std::atomic<int64_t> starting_process = 0;

// Loads and initializes the driver. The result is never freed, because an array may outlive static objects.
const Driver* start() {
  auto driver = std::make_unique<Driver>();
  if (!driver->library.failure().empty())
    fail<DeviceError>("no CUDA driver ({}); install NVIDIA's, or read to the CPU", driver->library.failure());
  switch (const int result = driver->init(0)) {
    case kSuccess: break;
    case kStubLibrary:
      throw DeviceError("no CUDA driver: libcuda.so.1 is the toolkit's stub; take its folder off LD_LIBRARY_PATH");
    case kNoDevice:
      throw DeviceError("no CUDA device: the driver finds no GPU; see nvidia-smi and CUDA_VISIBLE_DEVICES");
    default:
      fail<DeviceError>(
          "the CUDA driver does not start: {}; see nvidia-smi, and whether a parent process has used CUDA",
          driver->describe(result));
  }
  starting_process = process_id();
  return driver.release();
}

}  // namespace

const Driver& Driver::get() {
  if (was_forked()) {
    throw DeviceError(
        "CUDA was started before this process was forked, and cannot be used in it; read to the CPU here, or start "
        "workers with \"spawn\"");
  }
  static const Driver* const driver = start();
  return *driver;
}

bool Driver::was_forked() { return starting_process != 0 && starting_process != process_id(); }

std::string Driver::describe(int result) const {
  const char* text = nullptr;
  if (error_string(result, &text) != kSuccess || text == nullptr) text = "an unknown error";
  return fmt::format("{} (CUDA error {})", printable(text), result);
}

}  // namespace ferry::cuda
