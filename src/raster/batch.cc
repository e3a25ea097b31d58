// Reads many windows from any number of images, and decodes each chunk once.
//
// The unit of work is a chunk, or a slab of rows in an uncompressed chunk. A Plan lists every pair of a request and a
// unit that it touches (a Use), sorts the pairs by unit, and cuts them into shares of about 256 KiB of decoding.
// Workers claim shares. For each unit (a Task), a worker takes the rows from the cache or the decoder, and converts
// them into every window that overlaps the unit.
#include "raster/batch.h"

#include <atomic>
#include <deque>
#include <unordered_map>
#include <vector>

#include "kernels/pixels.h"
#include "raster/cache.h"

namespace ferry::raster {
namespace {

// A share of this many decoded bytes outweighs the cost of claiming it, and of starting a thread.
constexpr uint64_t kShareBytes = 256 << 10;

// Numbers the units of one image, starting from `first`, so that the units of all images in a batch sort together.
class Units {
 public:
  Units(const Image& image, uint64_t first) : image_(&image), first_(first), height_(image.grid().chunk.height) {
    const Grid& grid = image.grid();
    const uint64_t row_bytes = grid.chunk.width * grid.chunk_bands() * image.sample_bytes();
    if (image.random_access()) height_ = std::min(height_, ceil_div(2 * kShareBytes, row_bytes));
    slabs_ = ceil_div(std::min(grid.chunk.height, grid.size.height), height_);
  }

  const Image& image() const { return *image_; }
  uint64_t end() const { return first_ + image_->grid().count() * slabs_; }
  uint64_t chunk_of(uint64_t unit) const { return (unit - first_) / slabs_; }

  uint64_t at(uint32_t band, uint64_t row, uint64_t column) const {
    const Grid& grid = image_->grid();
    const uint64_t chunk_row = (grid.planar ? band * grid.down() : 0) + row / grid.chunk.height;
    return first_ + (chunk_row * grid.across() + column / grid.chunk.width) * slabs_ +
           row % grid.chunk.height / height_;
  }

  Window place(uint64_t unit) const {
    Window window = image_->grid().place(chunk_of(unit));
    const uint64_t above = (unit - first_) % slabs_ * height_;
    return {window.row + static_cast<int64_t>(above), window.column, std::min(height_, window.height - above),
            window.width};
  }

 private:
  const Image* image_;
  uint64_t first_;
  uint64_t height_;
  uint64_t slabs_;
};

// Says that a request needs a unit: for all its bands, or in a planar image for the band at `slot` in the request's
// list.
struct Use {
  uint64_t unit;
  uint32_t request;
  uint32_t slot;
};

// All the uses of one unit, and the part of its chunk that they need together.
struct Task {
  const Image* image = nullptr;
  Window place;  // Where the whole chunk lies in the image.
  ChunkPart part;
  std::vector<Overlap> overlaps;
  bool wholly_used = false;

  uint64_t row_bytes() const { return place.width * image->grid().chunk_bands() * image->sample_bytes(); }
  ChunkCache::Key key() const { return {image->id(), part.chunk}; }
  uint64_t rows_to_decode() const { return part.to_end ? place.height : part.rows.end; }
  std::shared_ptr<const CachedChunk> cached() const {
    return image->random_access() ? nullptr : ChunkCache::shared().find(key());
  }
  bool is_served_by(const std::shared_ptr<const CachedChunk>& chunk) const {
    return chunk && !part.to_end && chunk->planes.rows.end >= part.rows.end;
  }
  // Whether a later read is likely to want the chunk again, and caching it would save that read some decoding.
  bool worth_caching(uint64_t capacity) const {
    return !wholly_used && !image->random_access() && place.height * row_bytes() <= capacity / 2;
  }
};

Interval joined(Interval a, Interval b) {
  return a.empty() ? b : Interval{std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

// The work of a batch, cut into shares.
class Plan {
 public:
  Plan(std::span<const Request> requests, const BatchOptions& options) : requests_(requests), options_(options) {
    for (uint32_t request = 0; request < requests.size(); ++request) add_uses(request);
    if (!std::ranges::is_sorted(uses_, {}, &Use::unit)) std::ranges::sort(uses_, {}, &Use::unit);
    cut_shares();
  }

  size_t shares() const { return share_starts_.size() - 1; }
  // Whether to cache the task's chunk. If the batch's cacheable chunks together exceed the cache, none are cached.
  bool fills_cache(const Task& task) const { return cacheable_bytes_ <= capacity_ && task.worth_caching(capacity_); }

  template <class Visit>
  void for_each_task(size_t share, Task& task, Visit visit) const {
    for (size_t use = share_starts_[share]; use < share_starts_[share + 1]; visit(task)) use = load_task(use, task);
  }

  void list_reads(ReadList& reads) const {
    constexpr size_t kPartsAtOnce = 4096;
    if (std::ranges::none_of(units_, [](const auto& units) { return units.first->is_remote(); })) return;
    std::vector<ChunkPart> parts;
    const Image* image = nullptr;
    Task task;
    for (size_t use = 0; use < uses_.size();) {
      use = load_task(use, task);
      if (task.image != image || parts.size() == kPartsAtOnce) {
        if (!parts.empty()) image->list_reads(std::exchange(parts, {}), reads);
        image = task.image;
      }
      if (image->is_remote() && !task.is_served_by(task.cached())) parts.push_back(task.part);
    }
    if (!parts.empty()) image->list_reads(parts, reads);
  }

 private:
  const Units& units_of(const Image& image) {
    const auto [place, added] = units_.try_emplace(&image, image, unit_count_);
    if (added) unit_count_ = place->second.end();
    return place->second;
  }

  void add_uses(uint32_t index) {
    const Request& request = requests_[index];
    const Units& units = units_of(*request.image);
    request_units_.push_back(&units);
    const Grid& grid = request.image->grid();
    const Interval rows = request.rows.indexes_within(0, grid.size.height);
    const Interval columns = request.columns.indexes_within(0, grid.size.width);
    if (columns.empty()) return;
    const size_t slots = grid.planar ? request.bands.size() : std::min<size_t>(request.bands.size(), 1);
    for (uint32_t slot = 0; slot < slots; ++slot) {
      for (uint64_t row = rows.begin; row < rows.end;) {
        Window place;
        for (uint64_t column = columns.begin; column < columns.end;) {
          const uint64_t unit = units.at(request.bands[slot], static_cast<uint64_t>(request.rows[row]),
                                         static_cast<uint64_t>(request.columns[column]));
          uses_.push_back({unit, index, slot});
          place = units.place(unit);
          column = request.columns.indexes_within(place.column, place.width).end;
        }
        row = request.rows.indexes_within(place.row, place.height).end;
      }
    }
  }

  void cut_shares() {
    Task task;
    uint64_t bytes = kShareBytes;
    for (size_t use = 0; use < uses_.size();) {
      if (bytes >= kShareBytes) {
        if (options_.poll) options_.poll();
        share_starts_.push_back(use);
        bytes = 0;
      }
      use = load_task(use, task);
      bytes += task.row_bytes() * (task.image->random_access() ? task.part.rows.size() : task.rows_to_decode());
      if (task.worth_caching(capacity_)) cacheable_bytes_ += task.row_bytes() * task.rows_to_decode();
    }
    share_starts_.push_back(uses_.size());
  }

  // Loads the uses of one unit into `task`, and returns the index of the next unit's first use.
  size_t load_task(size_t use, Task& task) const {
    const uint64_t unit = uses_[use].unit;
    const Units& units = *request_units_[uses_[use].request];
    const Grid& grid = units.image().grid();
    const Window slab = units.place(unit);
    task.image = &units.image();
    const uint64_t chunk = units.chunk_of(unit);
    const bool verify = options_.verify && task.image->verifies();
    task.part = {
        chunk, {}, {}, verify, verify && !task.image->random_access() && !task.image->verified().contains(chunk)};
    task.place = grid.place(task.part.chunk);
    task.overlaps.clear();
    uint64_t used = 0;
    for (; use < uses_.size() && uses_[use].unit == unit; ++use) {
      const Request& request = requests_[uses_[use].request];
      const Interval bands =
          grid.planar ? Interval{uses_[use].slot, uses_[use].slot + uint64_t{1}} : Interval{0, request.bands.size()};
      const Interval rows = request.rows.indexes_within(slab.row, slab.height);
      const Interval columns = request.columns.indexes_within(slab.column, slab.width);
      task.overlaps.emplace_back(request, bands, rows, columns);
      task.part.rows = joined(task.part.rows, request.rows.reach(rows, task.place.row));
      task.part.columns = joined(task.part.columns, request.columns.reach(columns, task.place.column));
      used += bands.size() * rows.size() * columns.size();
    }
    task.wholly_used = used >= task.place.height * task.place.width * grid.chunk_bands();
    return use;
  }

  std::span<const Request> requests_;
  const BatchOptions& options_;
  const uint64_t capacity_ = ChunkCache::shared().capacity();
  std::unordered_map<const Image*, Units> units_;
  std::vector<const Units*> request_units_;
  uint64_t unit_count_ = 0;
  std::vector<Use> uses_;
  std::vector<size_t> share_starts_;  // The index of each share's first use, and finally the number of uses.
  uint64_t cacheable_bytes_ = 0;
};

class Worker {
 public:
  Worker(const Plan& plan, const Poll& poll) : plan_(plan), poll_(poll) {}

  uint64_t overflows() const { return overflows_; }

  void run(size_t share) {
    plan_.for_each_task(share, task_, [this](const Task& task) {
      if (!read(task)) {
        for (const Overlap& overlap : task.overlaps) overlap.fill_as_unwritten();
      } else if (task.part.to_end) {
        task.image->verified().add(task.part.chunk);
      }
    });
  }

 private:
  ChunkReader& reader_of(const Image& image) {
    if (image_ != &image) reader_ = image.reader();
    image_ = &image;
    return *reader_;
  }

  void hand_out(const Task& task, const Planes& planes) {
    poll_();
    for (const Overlap& overlap : task.overlaps) overflows_ += overlap.take(planes, task.place);
  }

  // Returns false if the chunk was never written.
  bool read(const Task& task) {
    std::shared_ptr<const CachedChunk> cached = task.cached();
    if (!task.is_served_by(cached)) {
      if (!plan_.fills_cache(task))
        return reader_of(*task.image).read(task.part, [&](const Planes& planes) { hand_out(task, planes); });
      // A cached chunk may hold only its first rows. If those are too few, the whole chunk is decoded this time, so
      // that reads moving down the chunk do not each decode it again from the top.
      cached = decode(task, cached ? task.place.height : task.rows_to_decode());
      if (!cached) return false;
      ChunkCache::shared().put(task.key(), cached);
    }
    hand_out(task, cached->planes);
    return true;
  }

  std::shared_ptr<const CachedChunk> decode(const Task& task, uint64_t rows) {
    const auto chunk = std::make_shared<CachedChunk>();
    const size_t row_bytes = task.place.width * task.image->sample_bytes();
    std::byte* out = chunk->bytes.reserve(rows * task.row_bytes());
    chunk->planes = {out, rows * row_bytes, row_bytes, {0, rows}};
    const auto keep = [&](const Planes& planes) {
      poll_();
      for (uint32_t band = 0; band < task.image->grid().chunk_bands(); ++band) {
        for (uint64_t row = 0; row < planes.rows.size(); ++row) {
          std::copy_n(planes.data + band * planes.band_stride + row * planes.row_stride, row_bytes,
                      out + (band * rows + planes.rows.begin + row) * row_bytes);
        }
      }
    };
    const ChunkPart part{task.part.chunk, {0, rows}, {0, task.place.width}, task.part.verify, task.part.to_end};
    return reader_of(*task.image).read(part, keep) ? chunk : nullptr;
  }

  const Plan& plan_;
  const Poll& poll_;
  Task task_;
  const Image* image_ = nullptr;
  std::unique_ptr<ChunkReader> reader_;
  uint64_t overflows_ = 0;
};

// Fills the parts of the windows that lie inside their images.
uint64_t read_chunks(std::span<const Request> requests, const BatchOptions& options) {
  const Plan plan(requests, options);
  ReadList reads;
  plan.list_reads(reads);
  const ReadAhead ahead(reads);

  // If several threads fault on the same new huge page of the output, the kernel zeroes a page for each and keeps only
  // one. So the shares are divided into one stretch for each thread, and successive claims go to different stretches.
  // Remote chunks are instead claimed in order, since that is the order in which they are fetched.
  const unsigned threads = worker_count(options.threads, plan.shares());
  const uint64_t stretch = ceil_div(plan.shares(), threads);
  std::atomic<uint64_t> claims = 0;
  std::atomic<uint64_t> overflows = 0;
  run_workers(threads, options.poll, [&](const Poll& poll) {
    Worker worker(plan, poll);
    for (uint64_t claim = claims++; claim < stretch * threads; claim = claims++) {
      poll();
      const uint64_t share = ahead.empty() ? claim % threads * stretch + claim / threads : claim;
      if (share < plan.shares()) worker.run(share);
    }
    finish_streamed_copies();
    overflows += worker.overflows();
  });
  return overflows;
}

// Reads the masks of the requests whose conversions have one, and puts NaN over the pixels that they hide.
void apply_masks(std::span<const Request> requests, const BatchOptions& options) {
  std::vector<Request> of_masks;
  std::deque<uint32_t> bands;
  for (const Request& request : requests) {
    const Conversion* blanking = request.conversion->blanking();
    if (blanking == nullptr) continue;
    const Mask& mask = request.conversion->mask();
    const uint64_t band_bytes = request.rows.count * request.columns.count * blanking->out_bytes();
    for (size_t slot = 0; slot < request.bands.size(); ++slot) {
      const std::span band(&bands.emplace_back(mask.band_for(request.bands[slot])), 1);
      if (request.bands[slot] != mask.alpha_band)
        of_masks.push_back(
            {mask.image, band, request.rows, request.columns, blanking, request.out + slot * band_bytes});
    }
  }
  if (!of_masks.empty()) read_chunks(of_masks, options);
}

}  // namespace

void list_reads(std::span<const Request> requests, ReadList& reads) { Plan(requests, {}).list_reads(reads); }

uint64_t read_batch(std::span<const Request> requests, const BatchOptions& options) {
  const PollScope scope(options.poll);
  for (const Request& request : requests) fill_overhang(request);
  const uint64_t overflows = read_chunks(requests, options);
  apply_masks(requests, options);
  return overflows;
}

}  // namespace ferry::raster
