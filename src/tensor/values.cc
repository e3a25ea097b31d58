#include "tensor/values.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "base/scratch.h"
#include "encodings/transcode.h"
#include "tensor/runs.h"
#include "tensor/views.h"

namespace ferry {

Tensor cast(const Tensor& tensor, DType dtype) {
  const TensorDataPtr plain = plain_elements(tensor.data());
  const Encoding stored = plain->encoding();
  if (stored == dtype) return {tensor.name(), plain};
  const auto derive = [=, name = tensor.name()](const Box& box, std::span<const std::byte> in,
                                                std::span<std::byte> out) {
    const Scratch aligned(out.size());
    if (transcode(stored, in.data(), element_count(box.shape), dtype, aligned.bytes().data()).overflows != 0)
      fail<Error>("tensor {} has values too large for {}; choose another type with --dtype", quote(name),
                  dtype_name(dtype));
    std::ranges::copy(aligned.bytes(), out.begin());
  };
  return {tensor.name(), reshape_view(derived_view(simplest(plain), dtype, derive), tensor.shape())};
}

bool is_exact_as(const Tensor& tensor, DType dtype) {
  const auto narrow = [dtype](const Box& box, std::span<const std::byte> in, std::span<std::byte> out) {
    const Scratch aligned(out.size());
    transcode(DType::kF32, in.data(), element_count(box.shape), dtype, aligned.bytes().data());
    std::ranges::copy(aligned.bytes(), out.begin());
  };
  const TensorDataPtr narrowed = derived_view(simplest(cast(tensor, DType::kF32).data()), dtype, narrow);
  return same_values(tensor, {tensor.name(), reshape_view(narrowed, tensor.shape())});
}

bool same_values(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) return false;
  const std::optional<Location> here = a.data()->location();
  const std::optional<Location> there = b.data()->location();
  if (here && there && here->source == there->source && here->offset == there->offset && a.encoding() == b.encoding())
    return true;
  constexpr uint64_t kStep = 64 << 10;
  const RunReader first(a, {poll_this_thread});
  const RunReader second(b, {poll_this_thread});
  std::vector<float> values(2 * kStep);
  for (uint64_t done = 0; done < a.size(); done += kStep) {
    poll_this_thread();
    const uint64_t count = std::min(kStep, a.size() - done);
    first.read_floats(done, count, values.data());
    second.read_floats(done, count, &values[kStep]);
    const auto bytes = std::as_bytes(std::span(values));
    if (std::memcmp(bytes.data(), &bytes[kStep * sizeof(float)], count * sizeof(float)) != 0) return false;
  }
  return true;
}

}  // namespace ferry
