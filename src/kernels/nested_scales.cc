#include "kernels/nested_scales.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/fused.h"
#include "kernels/magnitude.h"

namespace ferry {
namespace {

constexpr float kLastBin = 65535;

// Returns the nearest code for each of 65,536 bins of [-1, 1]. On a CPU, bitsandbytes rounds to such a bin first.
std::vector<uint8_t> codes_of_bins() {
  const std::array<float, 256>& values = nested_values();
  std::vector<uint8_t> codes;
  size_t code = 0;
  for (int bin = 0; bin <= static_cast<int>(kLastBin); ++bin) {
    const float value = -1 + 2 * static_cast<float>(bin) / kLastBin;
    while (code + 1 < values.size() && (values[code] + values[code + 1]) / 2 < value) ++code;
    codes.push_back(static_cast<uint8_t>(code));
  }
  return codes;
}

}  // namespace

// The table holds 0, 1, and values of both signs in seven decades from 1e-7 to 1. Each decade is cut into twice as many
// equal intervals as the decade below it, and contributes their midpoints. The intervals' borders are rounded as
// torch.linspace rounds them.
const std::array<float, 256>& nested_values() {
  static const std::array<float, 256> table = [] {
    std::array<float, 256> values = {0, 1};
    size_t filled = 2;
    int steps = 1;
    for (const float power : {1e-6F, 1e-5F, 1e-4F, 1e-3F, 1e-2F, 1e-1F, 1.0F}) {
      const float step = (1 - 0.1F) / static_cast<float>(steps);
      const auto border = [&](int k) {
        return k < (steps + 1) / 2 ? fused_multiply_add(step, static_cast<float>(k), 0.1F)
                                   : fused_multiply_add(-step, static_cast<float>(steps - k), 1.0F);
      };
      for (int k = 0; k < steps; ++k, filled += 2) {
        values[filled] = power * ((border(k) + border(k + 1)) / 2);
        values[filled + 1] = -values[filled];
      }
      steps *= 2;
    }
    std::ranges::sort(values);
    return values;
  }();
  return table;
}

float encode_nested_block(const float* values, size_t count, uint8_t* codes) {
  static const std::vector<uint8_t> bins = codes_of_bins();
  const float peak = largest_magnitude(values, count);
  const float factor = 1 / peak;
  for (size_t i = 0; i < count; ++i) {
    const float value = std::isfinite(factor) ? values[i] * factor : values[i] / peak;
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): this is how bitsandbytes rounds.
    codes[i] = peak == 0 ? 0 : bins[static_cast<size_t>((std::clamp(value, -1.0F, 1.0F) + 1) / 2 * kLastBin + 0.5F)];
  }
  return peak;
}

}  // namespace ferry
