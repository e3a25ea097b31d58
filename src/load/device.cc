#include "tensorferry/device.h"

#include "base/fail.h"
#include "devices/cuda/gpu.h"

namespace ferry {

Device Device::parse(std::string_view name) {
  const size_t colon = name.find(':');
  const std::string_view kind = name.substr(0, colon);
  const std::optional<uint16_t> index =
      colon == std::string_view::npos ? 0 : parse_number<uint16_t>(name.substr(colon + 1));
  if (!index || (kind != "cpu" && kind != "cuda"))
    fail<DeviceError>("{} is not a device; give \"cpu\", \"cuda\" or \"cuda:N\"", quote(name));
  return kind == "cpu" ? Device() : cuda(*index);
}

std::string Device::name() const { return is_cpu() ? "cpu" : fmt::format("cuda:{}", index); }

int cuda_device_count() {
  try {
    int count = 0;
    return cuda::Driver::get().device_count(&count) == cuda::kSuccess ? count : 0;
  } catch (const DeviceError&) {
    return 0;
  }
}

void check_device(Device device) {
  if (!device.is_cpu()) cuda::Gpu::get(device.index);
}

void release_device_caches() { cuda::Gpu::release_all(); }

}  // namespace ferry
