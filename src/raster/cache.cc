#include "raster/cache.h"

#include "base/system.h"

namespace ferry::raster {
namespace {

uint64_t cost_of(const CachedChunk& chunk) {
  constexpr uint64_t kBookkeeping = 256;
  return chunk.bytes.capacity() + kBookkeeping;
}

}  // namespace

ChunkCache& ChunkCache::shared() {
  static auto& cache = *new ChunkCache;  // Never destroyed, since an image may outlive any static object.
  return cache;
}

ChunkCache::ChunkCache() {
  around_fork([] { shared().mutex_.lock(); }, [] { shared().mutex_.unlock(); });
}

void ChunkCache::set_capacity(uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  capacity_ = bytes;
  while (!index_.empty()) erase(index_.begin());
}

std::shared_ptr<const CachedChunk> ChunkCache::find(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto place = index_.find(key);
  if (place == index_.end()) return nullptr;
  newest_first_.splice(newest_first_.begin(), newest_first_, place->second);
  return place->second->chunk;
}

void ChunkCache::put(const Key& key, std::shared_ptr<const CachedChunk> chunk) {
  const std::lock_guard lock(mutex_);
  if (const auto old = index_.find(key); old != index_.end()) erase(old);
  std::list<Entry> fresh{{key, std::move(chunk)}};
  index_.emplace(key, fresh.begin());
  size_ += cost_of(*fresh.front().chunk);
  newest_first_.splice(newest_first_.begin(), fresh);
  while (size_ > capacity_) erase(index_.find(newest_first_.back().key));
}

void ChunkCache::forget(uint64_t image) {
  const std::lock_guard lock(mutex_);
  for (auto place = index_.lower_bound({image, 0}); place != index_.end() && place->first.first == image;) {
    place = erase(place);
  }
}

ChunkCache::Index::iterator ChunkCache::erase(Index::iterator place) {
  size_ -= cost_of(*place->second->chunk);
  newest_first_.erase(place->second);
  return index_.erase(place);
}

}  // namespace ferry::raster
