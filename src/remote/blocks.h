// The cache of remote byte ranges that are in memory or are being downloaded.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "remote/download.h"

namespace ferry::remote {

// The bytes of one range request. They can be read while they arrive, and memory is allocated only as they do.
class Block {
 public:
  Block(const std::shared_ptr<Resource>& resource, ByteRange range);

  ByteRange range() const { return range_; }
  const Download& download() const { return download_; }
  // Waits for the bytes at the file offset `offset`, and copies them. Returns false if the server ignores ranges.
  bool read(uint64_t offset, std::span<std::byte> out) const;

  // BlockCache's mutex guards the two fields below, and the private fields that BlockCache changes.
  std::vector<std::weak_ptr<std::function<void()>>> on_first_read;
  // The bytes in the run of consecutive blocks that ends with this one and was requested without `prefetch`. It sets
  // the size of the next request.
  uint64_t sequential_bytes = 0;

 private:
  friend class BlockCache;
  class Memory;

  ByteRange range_;
  std::shared_ptr<Memory> memory_;
  Download download_;
  const void* file_;
  std::optional<std::list<std::shared_ptr<Block>>::iterator> place_;
  bool speculative_ = false;
  int second_chances_ = 8;  // A speculative block survives this many evictions, since other files may be read faster.
  uint64_t bytes_read_ = 0;
};

// An LRU cache of the blocks of all remote files. A prefetched block enters the cache only when it is read. Until then,
// the ticket that `Source::prefetch` returned keeps it alive.
class BlockCache {
 public:
  static BlockCache& shared();

  // Callers must hold this mutex for every other method. It also guards each file's index of blocks, and is fork-safe.
  std::mutex& mutex() { return mutex_; }
  // Records that `bytes` of a block were read, and makes it the newest block. Of the large prefetched blocks that have
  // been read in full, only the latest stays in the cache, so that the same few pages are reused.
  void keep_as_read(const std::shared_ptr<Block>& block, uint64_t bytes);
  // Adds a block that was requested speculatively, before any read needs it. Such blocks may fill half of the cache.
  void keep_speculative(const std::shared_ptr<Block>& block);
  bool has_room_to_speculate() const;
  void drop_all_of(const Resource& file);

 private:
  BlockCache();
  void forget(Block& block);

  std::mutex mutex_;
  std::list<std::shared_ptr<Block>> newest_first_;
  std::weak_ptr<Block> last_consumed_;
  uint64_t bytes_ = 0;
  uint64_t speculative_bytes_ = 0;
};

}  // namespace ferry::remote
