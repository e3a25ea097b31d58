#include "remote/blocks.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/system.h"

namespace ferry::remote {
namespace {

constexpr uint64_t kPageBytes = 64 << 10;  // Small enough for the allocator to recycle.
constexpr uint64_t kCapacity = 48 << 20;
constexpr uint64_t kMostGuessed = kCapacity / 2;

uint64_t cost_of(const Block& block) { return block.range().size + 2048; }

// Calls `visit(page, offset in it, done, count)` for each page that a range touches.
template <class Visit>
void for_each_page(uint64_t offset, uint64_t size, Visit visit) {
  for (uint64_t done = 0, count = 0; done < size; done += count) {
    const uint64_t skipped = (offset + done) % kPageBytes;
    count = std::min(kPageBytes - skipped, size - done);
    visit((offset + done) / kPageBytes, skipped, done, count);
  }
}

}  // namespace

Block::Block(const std::shared_ptr<Resource>& resource, ByteRange range)
    : range_(range),
      pages_(std::make_shared<Pages>(ceil_div(range.size, kPageBytes))),
      download_(resource, range,
                [pages = pages_, size = range.size](uint64_t offset, std::span<const std::byte> bytes) {
                  for_each_page(offset, bytes.size(), [&](size_t page, uint64_t at, uint64_t done, uint64_t count) {
                    if (at == 0) (*pages)[page].reset(new std::byte[std::min(kPageBytes, size - page * kPageBytes)]);
                    std::copy_n(&bytes[done], count, &(*pages)[page][at]);
                  });
                }),
      file_(resource.get()) {}

bool Block::read(uint64_t offset, std::span<std::byte> out) const {
  offset -= range_.offset;
  if (download_.wait_for(offset + out.size()) < offset + out.size()) return false;
  for_each_page(offset, out.size(), [&](size_t page, uint64_t at, uint64_t done, uint64_t count) {
    std::copy_n(&(*pages_)[page][at], count, &out[done]);
  });
  return true;
}

BlockCache& BlockCache::shared() {
  static auto* const cache = new BlockCache;  // Threads may still read while the process exits.
  return *cache;
}

BlockCache::BlockCache() {
  around_fork([] { shared().mutex_.lock(); }, [] { shared().mutex_.unlock(); });
}

void BlockCache::keep_as_read(const std::shared_ptr<Block>& block) {
  forget(*block);
  block->place_ = newest_first_.insert(newest_first_.begin(), block);
  bytes_ += cost_of(*block);
  while (bytes_ > kCapacity && newest_first_.size() > 1) forget(*std::shared_ptr(newest_first_.back()));
}

void BlockCache::keep_as_guess(const std::shared_ptr<Block>& block) {
  keep_as_read(block);
  block->guessed_ = true;
  guessed_bytes_ += cost_of(*block);
}

bool BlockCache::has_room_to_guess() const { return guessed_bytes_ < kMostGuessed; }

void BlockCache::drop_all_of(const Resource& file) {
  for (auto place = newest_first_.begin(); place != newest_first_.end();) {
    if (const std::shared_ptr<Block> block = *place++; block->file_ == &file) forget(*block);
  }
}

// The caller keeps the block alive.
void BlockCache::forget(Block& block) {
  if (!block.place_) return;
  bytes_ -= cost_of(block);
  if (std::exchange(block.guessed_, false)) guessed_bytes_ -= cost_of(block);
  newest_first_.erase(*block.place_);
  block.place_.reset();
}

}  // namespace ferry::remote
