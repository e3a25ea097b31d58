#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "base/byte_buffer.h"
#include "raster/image.h"

namespace ferry::raster {

// The first rows of a decoded chunk, without the columns that overhang the image.
struct CachedChunk {
  ByteBuffer bytes;
  Planes planes;
};

// A least-recently-used cache of decoded chunks. The process has one, so that memory does not grow with the number of
// open files. It is thread-safe, and safe across a fork.
class ChunkCache {
 public:
  using Key = std::pair<uint64_t, uint64_t>;  // The image's id, and the chunk.

  static ChunkCache& shared();

  uint64_t capacity() const { return capacity_; }
  // Also empties the cache.
  void set_capacity(uint64_t bytes);

  // Returns null if the chunk is not cached.
  std::shared_ptr<const CachedChunk> find(const Key& key);
  void put(const Key& key, std::shared_ptr<const CachedChunk> chunk);
  void forget(uint64_t image);

 private:
  struct Entry {
    Key key;
    std::shared_ptr<const CachedChunk> chunk;
  };
  using Index = std::map<Key, std::list<Entry>::iterator>;

  ChunkCache();
  Index::iterator erase(Index::iterator place);

  std::atomic<uint64_t> capacity_ = 32 << 20;
  std::mutex mutex_;  // Guards all that follows.
  std::list<Entry> newest_first_;
  Index index_;
  uint64_t size_ = 0;
};

}  // namespace ferry::raster
