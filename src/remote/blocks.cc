#include "remote/blocks.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/arithmetic.h"
#include "base/system.h"
#include "kernels/pixels.h"

namespace ferry::remote {
namespace {

constexpr uint64_t kPageBytes = 64 << 10;
constexpr uint64_t kCapacity = 48 << 20;
constexpr uint64_t kMostSpeculative = kCapacity / 2;

uint64_t cost_of(const Block& block) { return block.range().size + 2048; }

// Calls `visit(page index, offset in the page, bytes done so far, bytes in this page)` for each page of a range.
template <class Visit>
void for_each_page(uint64_t offset, uint64_t size, Visit visit) {
  for (uint64_t done = 0, count = 0; done < size; done += count) {
    const uint64_t skipped = (offset + done) % kPageBytes;
    count = std::min(kPageBytes - skipped, size - done);
    visit((offset + done) / kPageBytes, skipped, done, count);
  }
}

using Page = std::unique_ptr<std::byte[]>;

// A pool of freed pages, since faulting in a fresh page costs more than filling it. Its mutex is only ever tried, and
// never waited for, so a fork while it is held merely leaves the child without a pool.
class SparePages {
 public:
  static SparePages& shared() {
    static auto* const pages = new SparePages;
    return *pages;
  }

  Page take() {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock && count_ != 0) return std::move(pages_[--count_]);
    Page page = std::make_unique_for_overwrite<std::byte[]>(kPageBytes);
    prefault({page.get(), kPageBytes});
    return page;
  }

  void give(std::span<Page> pages) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    for (Page& page : pages) {
      if (lock && page && count_ < pages_.size()) pages_[count_++] = std::move(page);
    }
  }

 private:
  std::mutex mutex_;
  std::array<Page, (16 << 20) / kPageBytes> pages_;
  size_t count_ = 0;
};

}  // namespace

// A block's bytes, stored as whole pages from the pool plus one smaller allocation for the remainder.
class Block::Memory {
 public:
  explicit Memory(uint64_t size) : rest_size_(size % kPageBytes), pages_(size / kPageBytes) {}
  ~Memory() { SparePages::shared().give(pages_); }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  // Writes must come in order, since a page is allocated when its first byte is written.
  void write(uint64_t offset, std::span<const std::byte> bytes) {
    for_each_page(offset, bytes.size(), [&](size_t page, uint64_t at, uint64_t done, uint64_t count) {
      if (at == 0 && page < pages_.size()) pages_[page] = SparePages::shared().take();
      if (at == 0 && page == pages_.size()) rest_ = std::make_unique_for_overwrite<std::byte[]>(rest_size_);
      streamed_copy(&bytes[done], count, start_of(page) + at);
    });
    finish_streamed_copies();
  }

  void read(uint64_t offset, std::span<std::byte> out) const {
    for_each_page(offset, out.size(), [&](size_t page, uint64_t at, uint64_t done, uint64_t count) {
      std::memcpy(&out[done], start_of(page) + at, count);
    });
  }

 private:
  std::byte* start_of(size_t page) const { return page < pages_.size() ? pages_[page].get() : rest_.get(); }

  uint64_t rest_size_;
  std::vector<Page> pages_;
  std::unique_ptr<std::byte[]> rest_;
};

Block::Block(const std::shared_ptr<Resource>& resource, ByteRange range)
    : range_(range),
      memory_(std::make_shared<Memory>(range.size)),
      download_(
          resource, range,
          [memory = memory_](uint64_t offset, std::span<const std::byte> bytes) { memory->write(offset, bytes); }),
      file_(resource.get()) {}

bool Block::read(uint64_t offset, std::span<std::byte> out) const {
  offset -= range_.offset;
  if (download_.wait_for(offset + out.size()) < offset + out.size()) return false;
  download_.check_unchanged();
  memory_->read(offset, out);
  return true;
}

BlockCache& BlockCache::shared() {
  static auto* const cache = new BlockCache;  // Threads may still read while the process exits.
  return *cache;
}

BlockCache::BlockCache() {
  around_fork([] { shared().mutex_.lock(); }, [] { shared().mutex_.unlock(); });
}

void BlockCache::keep_as_read(const std::shared_ptr<Block>& block, uint64_t bytes) {
  constexpr uint64_t kLarge = 1 << 20;
  const uint64_t size = block->range().size;
  const uint64_t before = std::exchange(block->bytes_read_, block->bytes_read_ + bytes);
  if (size >= kLarge && block->sequential_bytes == 0 && before < size && before + bytes >= size) {
    if (const std::shared_ptr<Block> older = std::exchange(last_consumed_, block).lock()) forget(*older);
  }
  forget(*block);
  block->place_ = newest_first_.insert(newest_first_.begin(), block);
  bytes_ += cost_of(*block);
  while (bytes_ > kCapacity && newest_first_.size() > 1) {
    const std::shared_ptr<Block> oldest = newest_first_.back();
    if (oldest->speculative_ && oldest->second_chances_-- > 0) {
      newest_first_.splice(newest_first_.begin(), newest_first_, std::prev(newest_first_.end()));
    } else {
      forget(*oldest);
    }
  }
}

void BlockCache::keep_speculative(const std::shared_ptr<Block>& block) {
  keep_as_read(block, 0);
  block->speculative_ = true;
  speculative_bytes_ += cost_of(*block);
}

bool BlockCache::has_room_to_speculate() const { return speculative_bytes_ < kMostSpeculative; }

void BlockCache::drop_all_of(const Resource& file) {
  for (auto place = newest_first_.begin(); place != newest_first_.end();) {
    if (const std::shared_ptr<Block> block = *place++; block->file_ == &file) forget(*block);
  }
}

// The caller must hold a reference to `block`, since the cache's own reference is dropped.
void BlockCache::forget(Block& block) {
  if (!block.place_) return;
  bytes_ -= cost_of(block);
  if (std::exchange(block.speculative_, false)) speculative_bytes_ -= cost_of(block);
  newest_first_.erase(*block.place_);
  block.place_.reset();
}

}  // namespace ferry::remote
