// Decodes windows of TIFFs on the GPU.
//
// nvTIFF never sees the user's file. The compressed chunks (tiles or strips) that the windows need are copied into
// mosaics: small TIFFs in memory, with one strip for each chunk. nvTIFF decodes a mosaic into scratch memory, and a
// kernel then crops, splits and casts those pixels into the result. The first result for each kind of chunk is compared
// with the CPU's.
#include <algorithm>

#include "base/fail.h"
#include "base/pages.h"
#include "devices/cuda/nvtiff.h"
#include "devices/cuda/pinned_uploader.h"
#include "formats/tiff/mosaic.h"
#include "raster_io/comparison.h"
#include "raster_io/gpu.h"
#include "raster_io/patches.h"

namespace ferry {
namespace {

using cuda::NvTiffRefusal;
using raster::Request;
using Chunk = PatchPlan::Chunk;

// Returns whether the kernel can do this cast with a single rounding, as the CPU does.
bool kernel_casts(DType from, DType to) {
  if (from == to) return true;
  if (from == DType::kF16) return false;
  const bool exact_in_f32 = from == DType::kF32 || Encoding(from).block_bytes() <= 2;
  return to == DType::kF32 || (exact_in_f32 && (to == DType::kF16 || to == DType::kBF16));
}

std::string key_of(const tiff::Storage& storage, DType to) {
  return fmt::format("{} to {}", tiff::chunk_kind(storage), dtype_name(to));
}

void check_suitable(cuda::Gpu& gpu, std::span<const Request> requests, const RasterOptions& options) {
  if (!options.gpu_decode) throw NvTiffRefusal{"gpu_decode is off"};
  const raster::Image* last = nullptr;
  for (const Request& request : requests) {
    if (std::exchange(last, request.image) == request.image) continue;
    const tiff::Storage& storage = static_cast<const tiff::Image*>(request.image)->storage();
    const DType to = request.conversion->to();
    if (options.nodata_to_nan || !request.conversion->only_casts())
      throw NvTiffRefusal{"only the CPU applies scales, nodata and masks"};
    if (const std::string why = tiff::why_no_mosaic(storage); !why.empty()) throw NvTiffRefusal{why};
    if (!kernel_casts(storage.rows.dtype, to))
      throw NvTiffRefusal{fmt::format("only the CPU casts {} to {}", dtype_name(storage.rows.dtype), dtype_name(to))};
    if (const std::string known = gpu.verdict(key_of(storage, to)).value_or(""); !known.empty())
      throw NvTiffRefusal{known};
  }
  if (const cuda::Kernels& kernels = gpu.kernels(options.on_warning); !kernels.failure.empty())
    throw NvTiffRefusal{kernels.failure};
}

// Holds a mosaic's bytes on the host. The memory is pinned, unless it is so large that pinning would cost more time
// than it saves.
class HostFile {
 public:
  HostFile(cuda::Gpu& gpu, const tiff::Mosaic& mosaic, const RasterOptions& options) : size_(mosaic.file_size()) {
    if (size_ <= cuda::StagingBuffer::kLargestSize) {
      staging_ = gpu.take_staging(size_);
      memory_ = staging_.host;
    } else {
      memory_ = allocate_blocks({&size_, 1})[0];
    }
    if (!mosaic.write(bytes(), options.threads, options.poll)) throw NvTiffRefusal{"the LZW is of the old dialect"};
  }

  std::span<std::byte> bytes() const { return {memory_.get(), size_}; }

  // Returns the memory to the pool. The GPU must have finished with it.
  void recycle(cuda::Gpu& gpu) {
    memory_.reset();
    if (staging_.host) gpu.give_back(std::exchange(staging_, {}));
  }

 private:
  uint64_t size_;
  cuda::StagingBuffer staging_;
  std::shared_ptr<std::byte> memory_;
};

class NvTiffRead {
 public:
  NvTiffRead(cuda::Transfer& transfer, std::span<const Request> requests, const RasterOptions& options)
      : transfer_(transfer),
        options_(options),
        first_(requests[0]),
        to_(first_.conversion->to()),
        nvtiff_(transfer.gpu().take_nvtiff()),
        plan_(requests) {
    if (!nvtiff_) nvtiff_ = std::make_shared<cuda::NvTiff>(transfer);
  }

  uint64_t run() {
    group_chunks();
    upload_tables();
    if (to_ == DType::kF16) overflows_.emplace(transfer_, 1);
    for (const Launch& fill : fills_) launch(fill, to_);

    // Each mosaic is read from its files while the GPU decodes the one before.
    if (!batches_.empty()) next_file_.emplace(transfer_.gpu(), batches_[0].mosaic, options_);
    for (size_t i = 0; i < batches_.size(); ++i) {
      file_ = std::exchange(next_file_, std::nullopt);
      start(batches_[i]);
      if (i + 1 < batches_.size()) next_file_.emplace(transfer_.gpu(), batches_[i + 1].mosaic, options_);
      nvtiff_->finish();
      file_->recycle(transfer_.gpu());
      compare_with_cpu(batches_[i]);
    }
    transfer_.wait();
    // nvTIFF's decoder keeps buffers as large as its last job needed, so it is not cached after a very large job.
    if (scratch_.size <= cuda::Workspace::kMostKept) transfer_.gpu().give_back(std::move(nvtiff_));
    transfer_.gpu().give_back(std::move(scratch_));
    return overflows_ ? overflows_->collect()[0] : 0;
  }

 private:
  // One launch of the copying kernel. `patches_at` and `in_at` are byte offsets in the scratch memory.
  struct Launch {
    uint64_t patches_at = 0;
    uint64_t in_at = 0;
    uint64_t count = 0;
    uint64_t largest = 0;
  };

  struct Batch {
    tiff::Mosaic mosaic;
    std::vector<cuda::Patch> patches;
    std::vector<const Chunk*> chunks;
    Launch launch;
  };

  void group_chunks() {
    for (const Chunk& chunk : plan_.chunks) {
      const auto add = [&] { return batches_.back().mosaic.add(chunk.image->storage(), chunk.index, chunk.range); };
      while (batches_.empty() || !add()) batches_.emplace_back();
      Batch& batch = batches_.back();
      const uint64_t start =
          batch.chunks.size() * tiff::Mosaic::chunk_bytes(chunk.image->storage()) / chunk.image->sample_bytes();
      for (const cuda::Patch& patch : chunk.patches) batch.patches.emplace_back(patch).from += start;
      batch.chunks.push_back(&chunk);
    }
  }

  // The scratch memory holds the tables of patches and fill values, and then room for the largest mosaic's pixels.
  void upload_tables() {
    std::vector<std::byte> tables;
    const auto append = [&](std::span<const std::byte> bytes) {
      const uint64_t at = tables.size();
      tables.insert(tables.end(), bytes.begin(), bytes.end());
      tables.resize(round_up(tables.size(), 256));
      return at;
    };
    const auto launch_of = [&](const std::vector<cuda::Patch>& patches) {
      Launch launch{.patches_at = append(std::as_bytes(std::span(patches))), .count = patches.size()};
      for (const cuda::Patch& patch : patches) launch.largest = std::max(launch.largest, patch.rows * patch.columns);
      return launch;
    };
    for (const PatchPlan::Fills* fills : {&plan_.outside, &plan_.unwritten}) {
      if (fills->patches.empty()) continue;
      fills_.push_back(launch_of(fills->patches));
      fills_.back().in_at = append(fills->values);
    }
    uint64_t most_decoded = 0;
    for (Batch& batch : batches_) {
      batch.launch = launch_of(batch.patches);
      most_decoded = std::max(most_decoded, batch.mosaic.decoded_size());
    }
    for (Batch& batch : batches_) batch.launch.in_at = tables.size();

    scratch_ = transfer_.gpu().take_workspace(tables.size() + most_decoded);
    cuda::PinnedUploader uploader(transfer_);
    uploader.send(tables, scratch_.memory.get());
    uploader.close();
  }

  void launch(const Launch& where, DType from) const {
    const cuda::PixelJob job{.patches = reinterpret_cast<const cuda::Patch*>(scratch_.memory.get() + where.patches_at),
                             .in = scratch_.memory.get() + where.in_at,
                             .out = first_.out,
                             .overflows = overflows_ ? overflows_->at(0) : nullptr,
                             .out_row_stride = first_.columns.count,
                             .from = from,
                             .to = to_,
                             .from_bytes = Encoding(from).block_bytes()};
    transfer_.launch(job, where.count, where.largest);
  }

  void start(const Batch& batch) {
    const tiff::Storage& storage = batch.mosaic.storage();
    std::byte* const pixels = scratch_.memory.get() + batch.launch.in_at;
    // nvTIFF may leave a damaged tile's pixels unwritten, and the scratch memory still holds those of an earlier read.
    transfer_.queue(&cuda::Driver::fill, cuda::address_of(pixels), uint8_t{0}, batch.mosaic.decoded_size());
    try {
      nvtiff_->start(file_->bytes(), pixels, storage.row_bytes(), transfer_.stream());
    } catch (const NvTiffRefusal& refusal) {
      if (refusal.lasting) transfer_.gpu().set_verdict(key_of(storage, to_), refusal.reason);
      throw;
    }
    launch(batch.launch, storage.rows.dtype);
  }

  void compare_with_cpu(const Batch& batch) const {
    const std::string key = key_of(batch.mosaic.storage(), to_);
    if (transfer_.gpu().verdict(key) == "") return;
    const Comparison comparison = compare_some(transfer_, batch.chunks, first_.columns.count);
    if (comparison == Comparison::kEqual) transfer_.gpu().set_verdict(key, "");
    if (comparison != Comparison::kDifferent) return;
    const std::string verdict = fmt::format("nvTIFF's pixels for {} differ from the CPU's", key);
    transfer_.gpu().set_verdict(key, verdict);
    warn(options_.on_warning, "{}: {}, which decodes instead", transfer_.context().device().name(), verdict);
    throw NvTiffRefusal{verdict};
  }

  cuda::Transfer& transfer_;
  const RasterOptions& options_;
  const Request& first_;
  DType to_;
  cuda::Workspace scratch_;
  std::optional<cuda::Counters> overflows_;
  std::optional<HostFile> file_;
  std::optional<HostFile> next_file_;
  std::shared_ptr<cuda::NvTiff> nvtiff_;  // Its destructor waits for the GPU before the buffers above are freed.
  PatchPlan plan_;
  std::vector<Launch> fills_;
  std::vector<Batch> batches_;
};

}  // namespace

uint64_t decode_by_nvtiff(cuda::Transfer& transfer, std::span<const Request> requests, const RasterOptions& options) {
  check_suitable(transfer.gpu(), requests, options);
  return NvTiffRead(transfer, requests, options).run();
}

}  // namespace ferry
