#include "raster_io/patches.h"

#include <map>

namespace ferry {
namespace {

using raster::Interval;
using raster::Request;
using raster::Steps;

// Splits the indexes of `steps` that lie inside the image into intervals, one for each chunk along this axis.
std::vector<Interval> cut_at_chunks(const Steps& steps, uint64_t size, uint64_t chunk_size) {
  std::vector<Interval> intervals;
  for (Interval rest = steps.indexes_within(0, size); !rest.empty(); rest.begin = intervals.back().end) {
    const int64_t start = steps[rest.begin] - steps[rest.begin] % static_cast<int64_t>(chunk_size);
    intervals.push_back({rest.begin, std::min(rest.end, steps.indexes_within(start, chunk_size).end)});
  }
  return intervals;
}

class Planner {
 public:
  Planner(PatchPlan& plan, std::byte* out) : plan_(plan), out_(out) {}

  void add(const Request& request) {
    const raster::Grid& grid = request.image->grid();
    const bool overhangs = request.rows.indexes_within(0, grid.size.height).size() != request.rows.count ||
                           request.columns.indexes_within(0, grid.size.width).size() != request.columns.count;
    const std::vector<Interval> down = cut_at_chunks(request.rows, grid.size.height, grid.chunk.height);
    const std::vector<Interval> across = cut_at_chunks(request.columns, grid.size.width, grid.chunk.width);
    tiff::ChunkLocator locator(static_cast<const tiff::Image*>(request.image)->storage());
    for (size_t band = 0; band < request.bands.size(); ++band) {
      if (overhangs) {
        add_fill(plan_.outside, request, patch_for(request, band, {0, request.rows.count}, {0, request.columns.count}),
                 request.conversion->outside(request.bands[band]));
      }
      for (const Interval rows : down) {
        for (const Interval columns : across) add_patch(request, locator, band, rows, columns);
      }
    }
  }

  void finish() {
    for (auto& [key, chunk] : chunks_) plan_.chunks.push_back(std::move(chunk));
  }

 private:
  cuda::Patch patch_for(const Request& request, size_t band, Interval rows, Interval columns) const {
    const uint64_t first = static_cast<uint64_t>(request.out - out_) / request.conversion->out_bytes();
    return {.to = first + (band * request.rows.count + rows.begin) * request.columns.count + columns.begin,
            .rows = rows.size(),
            .columns = columns.size()};
  }

  static void add_fill(PatchPlan::Fills& fills, const Request& request, cuda::Patch patch,
                       const raster::Sample& sample) {
    patch.from = fills.patches.size();
    fills.patches.push_back(patch);
    fills.values.insert(fills.values.end(), sample.bytes.begin(),
                        sample.bytes.begin() + request.conversion->out_bytes());
  }

  void add_patch(const Request& request, tiff::ChunkLocator& locator, size_t band, Interval rows, Interval columns) {
    const auto* image = static_cast<const tiff::Image*>(request.image);
    const raster::Grid& grid = image->grid();
    const auto row = static_cast<uint64_t>(request.rows[rows.begin]);
    const auto column = static_cast<uint64_t>(request.columns[columns.begin]);
    const uint64_t plane = grid.planar ? request.bands[band] : 0;
    const uint64_t index = (plane * grid.down() + row / grid.chunk.height) * grid.across() + column / grid.chunk.width;
    cuda::Patch patch = patch_for(request, band, rows, columns);
    const ByteRange range = locator.locate(index);
    if (range.size == 0)
      return add_fill(plan_.unwritten, request, patch, request.conversion->unwritten(request.bands[band]));

    const uint64_t samples = grid.chunk_bands();
    patch.from = (row % grid.chunk.height * grid.chunk.width + column % grid.chunk.width) * samples +
                 request.bands[band] - plane;
    patch.row_stride = static_cast<uint64_t>(request.rows.step) * grid.chunk.width * samples;
    patch.column_stride = static_cast<uint64_t>(request.columns.step) * samples;

    PatchPlan::Chunk& chunk =
        chunks_.try_emplace({image->id(), index}, PatchPlan::Chunk{image, index, range, {}, {}}).first->second;
    chunk.patches.push_back(patch);
    chunk.reads.push_back({image,
                           request.bands.subspan(band, 1),
                           {request.rows[rows.begin], rows.size(), request.rows.step},
                           {request.columns[columns.begin], columns.size(), request.columns.step},
                           request.conversion,
                           out_ + patch.to * request.conversion->out_bytes()});
  }

  PatchPlan& plan_;
  std::byte* out_;
  std::map<std::pair<uint64_t, uint64_t>, PatchPlan::Chunk> chunks_;
};

}  // namespace

PatchPlan::PatchPlan(std::span<const Request> requests) {
  Planner planner(*this, requests[0].out);
  for (const Request& request : requests) planner.add(request);
  planner.finish();
}

}  // namespace ferry
