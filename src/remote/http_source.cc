// A remote file as a Source. A read is served from Blocks, each of which is one range request. `prefetch` requests
// blocks ahead of a job's reads. Without such hints, sequential reads double their request size up to 2 MiB, and then
// further blocks are requested speculatively. If the server ignores Range, reads use a temporary copy of the whole
// file.
#include "remote/http_source.h"

#include <algorithm>
#include <atomic>
#include <map>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/fail.h"
#include "codecs/crc.h"
#include "io/spill.h"
#include "remote/blocks.h"

namespace ferry::remote {
namespace {

using BlockPtr = std::shared_ptr<Block>;

constexpr uint64_t kLeastRequest = 16 << 10;
constexpr uint64_t kLongestUnhinted = 2 << 20;
constexpr uint64_t kMostAskedAtOnce = 16 << 20;

// Downloads a whole file into a Spill, for a file that cannot be read in ranges. Reads wait only for their own bytes.
class WholeCopy {
 public:
  WholeCopy(const std::shared_ptr<Resource>& resource, std::optional<uint64_t> size)
      : name_(resource->name),
        spill_(std::make_shared<Spill>(size.value_or(kLargestUnsizedFile), Spill::Room::kAsWritten)),
        download_(resource, std::nullopt,
                  [spill = spill_, name = resource->name](uint64_t offset, std::span<const std::byte> bytes) {
                    if (offset + bytes.size() > spill->size()) {
                      fail<LimitError>("{}: the server tells no size, and sends over {}; download the file first",
                                       printable(name), format_size(spill->size()));
                    }
                    spill->write(offset, bytes);
                  }) {}

  const Download& download() const { return download_; }

  void read(uint64_t offset, std::span<std::byte> out) const {
    if (download_.wait_for(offset + out.size()) < offset + out.size()) fail_changed(name_);
    download_.check_unchanged();
    spill_->read(offset, out);
  }

 private:
  std::string name_;
  static constexpr uint64_t kLargestUnsizedFile = 16'000'000'000;

  std::shared_ptr<Spill> spill_;
  Download download_;
};

class HttpSource final : public Source {
 public:
  HttpSource(std::shared_ptr<Resource> resource, uint64_t first_request, Unversioned unversioned)
      : resource_(std::move(resource)) {
    const auto first = std::make_shared<Block>(resource_, ByteRange{0, first_request});
    first->download().wait_for(std::min(first_request, kHeaderRequest) + 1);
    const Identity& identity = resource_->identity.value();
    for (const std::string_view name : {"last-modified", "etag"}) {
      if (const std::string value = identity.response.header(name); !value.empty()) validator_ = value;
    }
    if (!identity.size) {
      whole_ = std::make_shared<WholeCopy>(resource_, std::nullopt);
      size_ = whole_->download().wait_for(kSaturated);
    } else {
      size_ = *identity.size;
    }
    const bool in_one_answer = validator_.empty() && unversioned == Unversioned::kInOneAnswer;
    ignores_ranges_ = first->download().was_range_ignored() || (in_one_answer && size_ > kHeaderRequest);
    if (ignores_ranges_) return;
    const std::lock_guard lock(cache_.mutex());
    blocks_[0] = first;
    if (first_request > kHeaderRequest || in_one_answer) {
      eager_ = first;
    } else {
      first->sequential_bytes = first_request;
      cache_.keep_as_read(first, 0);
    }
  }

  ~HttpSource() override {
    const std::lock_guard lock(cache_.mutex());
    cache_.drop_all_of(*resource_);
  }
  HttpSource(const HttpSource&) = delete;
  HttpSource& operator=(const HttpSource&) = delete;

  std::string name() const override { return resource_->name; }
  uint64_t size() const override { return size_; }
  // The query is part of the version, since URLs that differ only in their query may be different files with the same
  // size and time. It may hold a secret, so it is hashed.
  std::string version() const override {
    if (validator_.empty()) return {};
    return fmt::format("{} {} {:x}", size_, validator_, crc32_of(bytes_of(resource_->url.unsigned_query())));
  }
  bool is_remote() const override { return !ignores_ranges_; }

  void read(uint64_t offset, std::span<std::byte> out) const override {
    if (saturating_add(offset, out.size()) > size_) fail_truncated(*this, "a read", saturating_add(offset, out.size()));
    while (!out.empty() && !ignores_ranges_) {
      for (const BlockPtr& block : claim({offset, std::min<uint64_t>(out.size(), kMostAskedAtOnce)})) {
        const std::span<std::byte> part = out.first(std::min<uint64_t>(out.size(), block->range().end() - offset));
        if (!block->read(offset, part)) {
          ignores_ranges_ = true;
          break;
        }
        offset += part.size();
        out = out.subspan(part.size());
      }
    }
    if (!out.empty()) whole_copy()->read(offset, out);
  }

  std::shared_ptr<void> prefetch(uint64_t offset, uint64_t size, const std::function<void()>& on_read) const override {
    struct Ticket {
      std::function<void()> on_read;
      std::vector<BlockPtr> blocks;
    };
    if (ignores_ranges_ || offset >= size_) return nullptr;
    const auto ticket = std::make_shared<Ticket>(Ticket{on_read, {}});
    const uint64_t end = std::min(saturating_add(offset, size), size_);
    const std::lock_guard lock(cache_.mutex());
    for (; offset < end; offset = ticket->blocks.back()->range().end()) {
      const BlockPtr found = block_at(offset);
      ticket->blocks.push_back(found ? found : request(offset, end - offset));
      // An existing block that ends before the range does gets no callback. Reading that block would make the caller
      // release the ticket, which would cancel the downloads of the rest of the range.
      if (found && found->range().end() < end) continue;
      auto& waiting = ticket->blocks.back()->on_first_read;
      std::erase_if(waiting, [](const auto& other) { return other.expired(); });
      waiting.push_back(std::shared_ptr<std::function<void()>>(ticket, &ticket->on_read));
    }
    return ticket;
  }

 private:
  // Returns the blocks that cover `range`, in order, requesting any that are missing, and runs their first-read
  // callbacks.
  std::vector<BlockPtr> claim(ByteRange range) const {
    std::vector<BlockPtr> blocks;
    std::vector<std::shared_ptr<std::function<void()>>> to_tell;
    std::unique_lock lock(cache_.mutex());
    for (uint64_t offset = range.offset; offset < range.end(); offset = blocks.back()->range().end()) {
      const BlockPtr found = block_at(offset);
      blocks.push_back(found ? found : request_unhinted(offset, range.end() - offset));
      note_read(blocks.back(), std::min(blocks.back()->range().end(), range.end()) - offset);
      for (const auto& waiting : std::exchange(blocks.back()->on_first_read, {})) to_tell.push_back(waiting.lock());
    }
    request_speculatively(*blocks.back());
    lock.unlock();
    for (const auto& tell : to_tell) {
      if (tell && *tell) (*tell)();
    }
    return blocks;
  }

  // The methods below must be called with the cache's mutex held.
  void note_read(const BlockPtr& block, uint64_t bytes) const {
    if (block != eager_) cache_.keep_as_read(block, bytes);
    read_since_eager_ = block == eager_ ? 0 : read_since_eager_ + bytes;
    if (read_since_eager_ > kEagerRequest / 2) eager_ = nullptr;
  }

  BlockPtr block_at(uint64_t offset) const {
    for (auto after = blocks_.upper_bound(offset); after != blocks_.begin();) {
      BlockPtr block = std::prev(after)->second.lock();
      if (block && !block->download().is_lost()) return offset < block->range().end() ? block : nullptr;
      blocks_.erase(std::prev(after));
    }
    return nullptr;
  }

  // Requests a new block at an offset that no block holds. The block is cut short where the next existing one starts.
  BlockPtr request(uint64_t offset, uint64_t size) const {
    uint64_t end = std::min(offset + size, size_);
    for (auto next = blocks_.upper_bound(offset); next != blocks_.end() && next->first < end;) {
      if (next->second.expired()) {
        next = blocks_.erase(next);
      } else {
        end = next->first;
      }
    }
    if (blocks_.size() >= sweep_at_) {
      std::erase_if(blocks_, [](const auto& entry) { return entry.second.expired(); });
      sweep_at_ = 2 * blocks_.size() + 64;
    }
    auto block = std::make_shared<Block>(resource_, ByteRange{offset, end - offset});
    blocks_[offset] = block;
    return block;
  }

  // Requests a block that was not prefetched. If it continues a run of sequential reads, it is as long as that run so
  // far, up to 2 MiB. So at most about half of the downloaded bytes are wasted.
  BlockPtr request_unhinted(uint64_t offset, uint64_t needed) const {
    const BlockPtr before = offset == 0 ? nullptr : block_at(offset - 1);
    const uint64_t run = before ? before->sequential_bytes : 0;
    BlockPtr block = request(offset, std::clamp(std::max(needed, run), kLeastRequest, kLongestUnhinted));
    block->sequential_bytes = run + block->range().size;
    return block;
  }

  void request_speculatively(const Block& read) const {
    if (read.sequential_bytes < kLongestUnhinted) return;
    const uint64_t end = std::min(size_, read.range().end() + std::min(read.sequential_bytes / 2, kMostAskedAtOnce));
    for (uint64_t offset = read.range().end(); offset < end && cache_.has_room_to_speculate();) {
      BlockPtr block = block_at(offset);
      if (!block) {
        block = request_unhinted(offset, kLongestUnhinted);
        cache_.keep_speculative(block);
      }
      offset = block->range().end();
    }
  }

  std::shared_ptr<const WholeCopy> whole_copy() const {
    const std::lock_guard lock(cache_.mutex());
    if (!whole_ || whole_->download().is_lost()) whole_ = std::make_shared<WholeCopy>(resource_, size_);
    return whole_;
  }

  const std::shared_ptr<Resource> resource_;
  BlockCache& cache_ = BlockCache::shared();
  uint64_t size_ = 0;
  std::string validator_;
  mutable std::atomic<bool> ignores_ranges_ = false;
  // Guarded by the cache's mutex.
  mutable std::map<uint64_t, std::weak_ptr<Block>> blocks_;  // The blocks by their offsets. They do not overlap.
  mutable size_t sweep_at_ = 0;
  // The file's first block, if it is large or must not be downloaded again. It is held here, where the cache cannot
  // evict it, until the job has read kEagerRequest / 2 bytes in a row from other blocks.
  mutable BlockPtr eager_;
  mutable uint64_t read_since_eager_ = 0;
  mutable std::shared_ptr<const WholeCopy> whole_;
};

}  // namespace

std::shared_ptr<const Source> http_source(const std::shared_ptr<Resource>& resource, uint64_t first_request,
                                          Unversioned unversioned) {
  return std::make_shared<HttpSource>(resource, first_request, unversioned);
}

}  // namespace ferry::remote
