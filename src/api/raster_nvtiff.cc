// nvTIFF decodes mosaics of the chunks that are needed, and a kernel copies their pixels into the windows' bands.
#include <algorithm>

#include "api/raster_gpu.h"
#include "api/raster_patches.h"
#include "base/fail.h"
#include "base/pages.h"
#include "devices/cuda/lane.h"
#include "devices/cuda/nvtiff.h"
#include "formats/tiff/mosaic.h"
#include "raster/batch.h"

namespace ferry {
namespace {

using cuda::NvTiffRefusal;
using raster::Request;
using Chunk = PatchPlan::Chunk;

// Whether the kernel's cast rounds just once, as the CPU's does.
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
  if (options.verify) throw NvTiffRefusal{"only the CPU verifies checksums"};
  const raster::Image* last = nullptr;
  for (const Request& request : requests) {
    if (std::exchange(last, request.image) == request.image) continue;
    const tiff::Storage& storage = static_cast<const tiff::Image*>(request.image)->storage();
    const DType to = request.conversion->to();
    if (!request.conversion->only_casts()) throw NvTiffRefusal{"only the CPU applies scales, nodata and masks"};
    if (const std::string why = tiff::why_no_mosaic(storage); !why.empty()) throw NvTiffRefusal{why};
    if (!kernel_casts(storage.rows.dtype, to))
      throw NvTiffRefusal{fmt::format("only the CPU casts {} to {}", dtype_name(storage.rows.dtype), dtype_name(to))};
    if (const std::string known = gpu.verdict(key_of(storage, to)).value_or(""); !known.empty())
      throw NvTiffRefusal{known};
  }
  if (const cuda::Kernels& kernels = gpu.kernels(options.on_warning); !kernels.failure.empty())
    throw NvTiffRefusal{kernels.failure};
}

// A mosaic's bytes. They are pinned, unless pinning so many would take longer than it saves.
class HostFile {
 public:
  HostFile(cuda::Gpu& gpu, const tiff::Mosaic& mosaic, const RasterOptions& options) : size_(mosaic.file_size()) {
    if (size_ <= cuda::Staging::kLargestSize) {
      staging_ = gpu.take_staging(size_);
      memory_ = staging_.host;
    } else {
      memory_ = allocate_blocks({&size_, 1})[0];
    }
    if (!mosaic.write(bytes(), options.threads, options.poll)) throw NvTiffRefusal{"the LZW is of the old dialect"};
  }

  std::span<std::byte> bytes() const { return {memory_.get(), size_}; }

  // Once the GPU is done with it.
  void recycle(cuda::Gpu& gpu) {
    memory_.reset();
    if (staging_.host) gpu.give_back(std::exchange(staging_, {}));
  }

 private:
  uint64_t size_;
  cuda::Staging staging_;
  std::shared_ptr<std::byte> memory_;
};

class NvTiffRead {
 public:
  NvTiffRead(cuda::Transfer& transfer, std::span<const Request> requests, const RasterOptions& options)
      : transfer_(transfer),
        options_(options),
        first_(requests[0]),
        to_(first_.conversion->to()),
        nvtiff_(transfer),
        plan_(requests) {}

  uint64_t run() {
    group_chunks();
    upload_tables();
    if (to_ == DType::kF16) overflows_ = transfer_.make_counters(1);
    for (const Launch& fill : fills_) launch(fill, to_);

    // Each mosaic is read from its files while the GPU decodes the one before.
    if (!batches_.empty()) next_file_.emplace(transfer_.gpu(), batches_[0].mosaic, options_);
    for (size_t i = 0; i < batches_.size(); ++i) {
      file_ = std::exchange(next_file_, std::nullopt);
      start(batches_[i]);
      if (i + 1 < batches_.size()) next_file_.emplace(transfer_.gpu(), batches_[i + 1].mosaic, options_);
      nvtiff_.finish();
      file_->recycle(transfer_.gpu());
      compare_with_cpu(batches_[i]);
    }
    cuda::Counter count = 0;
    if (overflows_) transfer_.download(overflows_.get(), std::as_writable_bytes(std::span(&count, 1)));
    return count;
  }

 private:
  // One run of the kernel. The offsets are in the scratch memory.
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

  // The scratch memory is the tables of patches and fill values, and then room for the largest mosaic's pixels.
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

    scratch_ = transfer_.context().allocate(tables.size() + most_decoded);
    cuda::Lane lane(transfer_);
    lane.send(tables, scratch_.get());
    lane.close();
  }

  void launch(const Launch& where, DType from) const {
    const cuda::PixelJob job{.patches = reinterpret_cast<const cuda::Patch*>(scratch_.get() + where.patches_at),
                             .in = scratch_.get() + where.in_at,
                             .out = first_.out,
                             .overflows = overflows_.get(),
                             .out_row_stride = first_.columns.count,
                             .from = from,
                             .to = to_,
                             .from_bytes = Encoding(from).block_bytes()};
    transfer_.launch(job, where.count, where.largest);
  }

  void start(const Batch& batch) {
    const tiff::Storage& storage = batch.mosaic.storage();
    try {
      nvtiff_.start(file_->bytes(), scratch_.get() + batch.launch.in_at, storage.row_bytes());
    } catch (const NvTiffRefusal& refusal) {
      if (refusal.lasting) transfer_.gpu().set_verdict(key_of(storage, to_), refusal.reason);
      throw;
    }
    launch(batch.launch, storage.rows.dtype);
  }

  // A piece of one value proves little, so then the next read is compared too.
  void compare_with_cpu(const Batch& batch) const {
    const std::string key = key_of(batch.mosaic.storage(), to_);
    if (transfer_.gpu().verdict(key) == "") return;
    Request corner = batch.chunks[batch.chunks.size() / 2]->corner;
    const size_t width = corner.conversion->out_bytes();
    const size_t row_bytes = corner.columns.count * width;
    std::vector<std::byte> actual(corner.rows.count * row_bytes);
    for (uint64_t row = 0; row < corner.rows.count; ++row)
      transfer_.download(corner.out + row * first_.columns.count * width,
                         std::span(actual).subspan(row * row_bytes, row_bytes));
    std::vector<std::byte> expected(actual.size());
    corner.out = expected.data();
    raster::read_batch({&corner, 1}, {.threads = 1});

    if (actual == expected) {
      const std::span<const std::byte> rest = std::span(actual).subspan(width);
      if (!std::equal(rest.begin(), rest.end(), actual.begin())) transfer_.gpu().set_verdict(key, "");
      return;
    }
    const std::string verdict = fmt::format("nvTIFF's pixels for {} differ from the CPU's", key);
    transfer_.gpu().set_verdict(key, verdict);
    warn(options_.on_warning, "{}: {}, which decodes instead", transfer_.context().device().name(), verdict);
    throw NvTiffRefusal{verdict};
  }

  cuda::Transfer& transfer_;
  const RasterOptions& options_;
  const Request& first_;
  DType to_;
  cuda::Memory scratch_;
  std::shared_ptr<cuda::Counter> overflows_;
  std::optional<HostFile> file_;
  std::optional<HostFile> next_file_;
  cuda::NvTiff nvtiff_;  // It is destroyed before those, and waits for the work that uses them.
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
