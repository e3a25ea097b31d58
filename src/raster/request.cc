#include "raster/request.h"

#include <cstdlib>

#include "base/scratch.h"
#include "kernels/pixels.h"
#include "kernels/reorder.h"

namespace ferry::raster {
namespace {

std::byte* address_in(const Request& request, uint64_t band, uint64_t row, uint64_t column) {
  return request.out +
         ((band * request.rows.count + row) * request.columns.count + column) * request.conversion->out_bytes();
}

void fill_box(const Request& request, uint64_t band, Interval rows, Interval columns, const Sample& sample) {
  if (rows.empty() || columns.empty()) return;
  const size_t width = request.conversion->out_bytes();
  const std::span first(address_in(request, band, rows.begin, columns.begin), columns.size() * width);
  fill_samples(first, sample, width);
  for (uint64_t row = rows.begin + 1; row < rows.end; ++row) {
    std::ranges::copy(first, address_in(request, band, row, columns.begin));
  }
}

}  // namespace

Interval Steps::indexes_within(int64_t begin, uint64_t size) const {
  const int64_t last = begin + static_cast<int64_t>(size) - 1;
  const auto steps_to = [&](int64_t distance) {
    const auto stride = static_cast<uint64_t>(std::abs(step));
    const auto length = static_cast<uint64_t>(std::max<int64_t>(distance, 0));
    return std::min(stride == 1 ? length : ceil_div(length, stride), count);
  };
  return step > 0 ? Interval{steps_to(begin - start), steps_to(last + 1 - start)}
                  : Interval{steps_to(start - last), steps_to(start - begin + 1)};
}

Interval Steps::reach(Interval indexes, int64_t origin) const {
  const auto [least, greatest] = std::minmax({(*this)[indexes.begin], (*this)[indexes.end - 1]});
  return {static_cast<uint64_t>(least - origin), static_cast<uint64_t>(greatest - origin) + 1};
}

uint64_t Overlap::take(const Planes& planes, const Window& place) const {
  const Request& request = *request_;
  const int64_t first_row = place.row + static_cast<int64_t>(planes.rows.begin);
  Interval rows = request.rows.indexes_within(first_row, planes.rows.size());
  rows = {std::max(rows.begin, rows_.begin), std::min(rows.end, rows_.end)};
  if (rows.empty()) return 0;

  const size_t width = request.image->sample_bytes();
  const uint64_t count = columns_.size();
  const int64_t stride = request.columns.step * static_cast<int64_t>(width);
  const uint64_t column = static_cast<uint64_t>(request.columns[columns_.begin] - place.column) - planes.first_column;
  const Scratch picked(request.columns.step == 1 ? 0 : count * width);
  // A result that is too large for the CPU's caches is written with non-temporal stores, which bypass them.
  constexpr uint64_t kLargeResult = 32 << 20;
  const bool streams = request.conversion->copies() && count * width >= 512 &&
                       request.bands.size() * request.rows.count * request.columns.count * width > kLargeResult;
  uint64_t overflows = 0;
  for (uint64_t slot = bands_.begin; slot < bands_.end; ++slot) {
    const uint32_t band = request.bands[slot];
    const std::byte* plane = planes.data + (request.image->grid().planar ? 0 : band) * planes.band_stride;
    for (uint64_t row = rows.begin; row < rows.end; ++row) {
      const std::byte* in =
          plane + static_cast<uint64_t>(request.rows[row] - first_row) * planes.row_stride + column * width;
      if (request.columns.step != 1) {
        gather(in, {&count, 1}, {&stride, 1}, width, picked.bytes().data());
        in = picked.bytes().data();
      }
      std::byte* out = address_in(request, slot, row, columns_.begin);
      if (streams) {
        streamed_copy(in, count * width, out);
      } else {
        overflows += request.conversion->apply(band, in, count, out);
      }
    }
  }
  return overflows;
}

void Overlap::fill_as_unwritten() const {
  for (uint64_t slot = bands_.begin; slot < bands_.end; ++slot) {
    fill_box(*request_, slot, rows_, columns_, request_->conversion->unwritten(request_->bands[slot]));
  }
}

void fill_overhang(const Request& request) {
  const Size size = request.image->grid().size;
  const Interval rows = request.rows.indexes_within(0, size.height);
  const Interval columns = request.columns.indexes_within(0, size.width);
  if (rows.size() == request.rows.count && columns.size() == request.columns.count) return;
  for (size_t slot = 0; slot < request.bands.size(); ++slot) {
    const Sample sample = request.conversion->outside(request.bands[slot]);
    const Interval all_columns{0, request.columns.count};
    fill_box(request, slot, {0, rows.begin}, all_columns, sample);
    fill_box(request, slot, rows, {0, columns.begin}, sample);
    fill_box(request, slot, rows, {columns.end, all_columns.end}, sample);
    fill_box(request, slot, {rows.end, request.rows.count}, all_columns, sample);
  }
}

}  // namespace ferry::raster
