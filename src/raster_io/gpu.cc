#include "raster_io/gpu.h"

#include "base/byte_buffer.h"
#include "devices/cuda/nvtiff.h"
#include "devices/cuda/pinned_uploader.h"
#include "load/gpu_state.h"
#include "raster/batch.h"

namespace ferry {
namespace {

using raster::Request;

uint64_t row_bytes(const Request& request) { return request.columns.count * request.conversion->out_bytes(); }
uint64_t size_of(const Request& request) { return request.bands.size() * request.rows.count * row_bytes(request); }

// Decodes on the CPU, a slab of about 32 MiB at a time, into pinned memory, while the GPU copies the previous slab.
class SlabUpload {
 public:
  SlabUpload(cuda::Transfer& transfer, const RasterOptions& options) : uploader_(transfer), options_(options) {}

  uint64_t run(std::span<const Request> requests) {
    for (const Request& request : requests) {
      for (uint64_t first = 0; first < request.rows.count;) first += add_rows(request, first);
    }
    decode_and_send();
    uploader_.close();
    return overflows_;
  }

 private:
  static constexpr uint64_t kSlabBytes = 32 << 20;

  struct Part {
    std::byte* to;
    uint64_t band_pitch;
  };

  // Adds a request's rows, from row `first`, to the slab, and returns how many it added. A request that is too large is
  // cut at the end of a row of chunks, so that no chunk is decoded twice.
  uint64_t add_rows(const Request& request, uint64_t first) {
    Request part = request;
    part.rows = {request.rows[first], request.rows.count - first, request.rows.step};
    if (size_of(part) > kSlabBytes) {
      const auto height = static_cast<int64_t>(request.image->grid().chunk.height);
      const uint64_t wanted = std::max<uint64_t>(kSlabBytes / (request.bands.size() * row_bytes(request)), 1);
      const int64_t start = part.rows.start;
      int64_t end = part.rows[wanted];
      const bool inside = end > 0 && end < static_cast<int64_t>(request.image->grid().size.height);
      if (inside && !request.image->random_access()) end += (end - end % height > start ? 0 : height) - end % height;
      part.rows.count = part.rows.indexes_within(start, static_cast<uint64_t>(end - start)).end;
    }
    if (size_ + size_of(part) > kSlabBytes) decode_and_send();
    size_ += size_of(part);
    slab_.push_back(part);
    parts_.push_back({request.out + first * row_bytes(request), request.rows.count * row_bytes(request)});
    return part.rows.count;
  }

  void decode_and_send() {
    if (slab_.empty()) return;
    std::byte* next = uploader_.room(size_);
    if (next == nullptr) next = unpinned_.reserve(size_);
    for (Request& request : slab_) request.out = std::exchange(next, next + size_of(request));
    overflows_ += raster::read_batch(slab_, {options_.threads, options_.verify, options_.poll});
    for (size_t i = 0; i < slab_.size(); ++i) {
      const uint64_t band_bytes = slab_[i].rows.count * row_bytes(slab_[i]);
      for (size_t band = 0; band < slab_[i].bands.size(); ++band)
        uploader_.send({slab_[i].out + band * band_bytes, band_bytes}, parts_[i].to + band * parts_[i].band_pitch);
    }
    uploader_.queue_copy();
    slab_.clear();
    parts_.clear();
    size_ = 0;
  }

  cuda::PinnedUploader uploader_;
  const RasterOptions& options_;
  std::vector<Request> slab_;
  std::vector<Part> parts_;
  uint64_t size_ = 0;
  ByteBuffer unpinned_;  // Holds a row of chunks that is too large to pin.
  uint64_t overflows_ = 0;
};

}  // namespace

Array read_to_gpu(const Array& result, std::span<const Request> requests, const RasterOptions& options,
                  uint64_t& overflows) {
  // If the caller gives `out` and no stream, earlier work on `out` is taken to be on the default stream.
  const auto stream = options.out && !options.stream ? std::optional(CudaStream()) : options.stream;
  cuda::Transfer transfer(cuda::Gpu::get(result.device().index), stream);
  result.make_ready_for(transfer.stream());
  Array::GpuState state{.context = transfer.gpu().context()};
  try {
    overflows += decode_by_nvtiff(transfer, requests, options);
    state.decoder = Decoder::kNvTiff;
  } catch (const cuda::NvTiffRefusal& refusal) {
    state.fallback_reason = refusal.reason;
  } catch (const DeviceMemoryError&) {
    state.fallback_reason = "there is too little memory for nvTIFF's buffers";
  }
  if (state.decoder == Decoder::kCpu) overflows += SlabUpload(transfer, options).run(requests);
  if (options.out) transfer.wait();
  state.ready = transfer.finish();
  return result.with(std::make_shared<const Array::GpuState>(std::move(state)));
}

}  // namespace ferry
