// The ranges of remote files that are in memory, or on their way there.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "remote/download.h"

namespace ferry::remote {

// One request's bytes. They can be read as they arrive, and take memory only then.
class Block {
 public:
  Block(const std::shared_ptr<Resource>& resource, ByteRange range);

  ByteRange range() const { return range_; }
  const Download& download() const { return download_; }
  // Waits for the bytes at `offset` of the file, and copies them. False if the server ignores ranges.
  bool read(uint64_t offset, std::span<std::byte> out) const;

  // The rest is guarded by the cache's mutex.
  std::vector<std::weak_ptr<std::function<void()>>> on_first_read;
  // How many bytes lead up to its end that were read in order, with no job to announce them.
  uint64_t run = 0;

 private:
  friend class BlockCache;
  class Memory;

  ByteRange range_;
  std::shared_ptr<Memory> memory_;
  Download download_;
  const void* file_;
  std::optional<std::list<std::shared_ptr<Block>>::iterator> place_;
  bool guessed_ = false;
  int reprieves_ = 8;  // A guess outlasts that many rounds of the cache, since other files may be read faster.
  uint64_t bytes_read_ = 0;
};

// Keeps the blocks that were read last, of all files. A block that a job has announced is kept by the job till then.
class BlockCache {
 public:
  static BlockCache& shared();

  // The other methods need it. It guards each file's index of its blocks too, and is safe across a fork.
  std::mutex& mutex() { return mutex_; }
  // A large block whose bytes have all been read soon makes room, so that the same few pages are used again.
  void keep_as_read(const std::shared_ptr<Block>& block, uint64_t bytes);
  // For a block that no one has asked for yet. There is room for only so many.
  void keep_as_guess(const std::shared_ptr<Block>& block);
  bool has_room_to_guess() const;
  void drop_all_of(const Resource& file);

 private:
  BlockCache();
  void forget(Block& block);

  std::mutex mutex_;
  std::list<std::shared_ptr<Block>> newest_first_;
  std::weak_ptr<Block> spent_;
  uint64_t bytes_ = 0;
  uint64_t guessed_bytes_ = 0;
};

}  // namespace ferry::remote
