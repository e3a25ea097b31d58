// Reads the data of a zip member, and checks its CRC-32 with as little extra reading as possible.
#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "base/fail.h"
#include "base/scratch.h"
#include "codecs/crc.h"
#include "codecs/inflater.h"
#include "containers/zip.h"

namespace ferry::zip {
namespace {

constexpr uint64_t kStepBytes = 256 << 10;
constexpr uint64_t kWorthTracking = 256;  // Reading a shorter range again costs less than tracking its checksum.

// The state that all readers of one member share: the member, and the result of checking its CRC.
struct SharedMember {
  std::shared_ptr<const Source> archive;
  Member member;
  mutable std::atomic<bool> verified = false;
  mutable std::atomic<int64_t> wrong_crc = -1;
};

class MemberReader : public ExtentReader {
 public:
  explicit MemberReader(const SharedMember& shared) : shared_(shared) {}

  std::string name() const override { return fmt::format("{}: member {}", archive().name(), quote(member().name)); }
  uint64_t size() const override { return member().size; }

  void verify(const Poll& poll) final {
    if (!needs_crc()) return;
    const int64_t known = shared_.wrong_crc;
    const uint32_t crc = known >= 0 ? static_cast<uint32_t>(known) : finish_crc(poll ? poll : [] {});
    if (crc != member().crc) {
      shared_.wrong_crc = crc;
      fail_in(*this,
              "CRC mismatch: the data is corrupt (its checksum is {:08x}, not {:08x}); download or copy it again", crc,
              member().crc);
    }
    shared_.verified = true;
  }

 protected:
  const Source& archive() const { return *shared_.archive; }
  const Member& member() const { return shared_.member; }
  // A member is verified only once; otherwise each of many views of the member would read all of it.
  bool needs_crc() const { return member().has_crc && !shared_.verified; }

  // Reads the bytes that are not yet in the checksum, and returns the checksum of the whole member.
  virtual uint32_t finish_crc(const Poll& poll) = 0;

 private:
  const SharedMember& shared_;
};

// Reads an uncompressed member. Each range is added to the CRC right after it is read, while it is still in the CPU's
// cache. The ranges may come in any order.
class StoredReader final : public MemberReader {
 public:
  using MemberReader::MemberReader;

  void read(uint64_t offset, std::span<std::byte> out) const override {
    archive().read(member().data_offset + offset, out);
    if (out.size() < kWorthTracking || !needs_crc()) return;
    const uint32_t share = share_of(offset, out);
    const std::lock_guard lock(mutex_);
    if (cover(offset, offset + out.size())) crc_ ^= share;
  }

 private:
  uint32_t finish_crc(const Poll& poll) override {
    uint64_t position = 0;
    for (const auto& [start, end] : covered_) {
      add_unread(position, start, poll);
      position = end;
    }
    add_unread(position, size(), poll);
    return crc_;
  }

  uint32_t share_of(uint64_t offset, std::span<const std::byte> bytes) const {
    return crc32_share(crc32_of(bytes), size() - offset - bytes.size());
  }

  // Records a range as checksummed. Returns false, and records nothing, if the range overlaps a recorded one or if too
  // many are recorded. `finish_crc` later reads every byte that was not recorded.
  bool cover(uint64_t start, uint64_t end) const {
    constexpr size_t kMostRanges = 1 << 16;
    const auto after = covered_.lower_bound(start);
    const auto before = after == covered_.begin() ? covered_.end() : std::prev(after);
    const bool has_before = before != covered_.end();
    if ((after != covered_.end() && after->first < end) || (has_before && before->second > start)) return false;
    const bool extends = has_before && before->second == start;
    if (!extends && covered_.size() >= kMostRanges) return false;

    if (after != covered_.end() && after->first == end) {
      end = after->second;
      covered_.erase(after);
    }
    covered_[extends ? before->first : start] = end;
    return true;
  }

  void add_unread(uint64_t start, uint64_t end, const Poll& poll) {
    for (; start < end; start += kStepBytes) {
      poll();
      const Scratch buffer(std::min(kStepBytes, end - start));
      archive().read(member().data_offset + start, buffer.bytes());
      crc_ ^= share_of(start, buffer.bytes());
    }
  }

  mutable std::mutex mutex_;
  mutable std::map<uint64_t, uint64_t> covered_;  // Maps the start of each checksummed range to its end.
  mutable uint32_t crc_ = 0;
};

class DeflatedReader final : public MemberReader {
 public:
  using MemberReader::MemberReader;

  void read(uint64_t offset, std::span<std::byte> out) const override {
    seek(offset, [] {});
    inflate(out);
  }

 private:
  uint32_t finish_crc(const Poll& poll) override {
    seek(size(), poll);
    std::byte extra[1];
    if (inflater_->read(extra) != 0) fail_corrupt();
    return crc_;
  }

  void seek(uint64_t offset, const Poll& poll) const {
    if (!inflater_ || offset < position_) {
      inflater_.emplace(archive(), member().data_offset, member().stored_size);
      position_ = 0;
      crc_ = 0;
    }
    while (position_ < offset) {
      poll();
      inflate(Scratch(std::min(kStepBytes, offset - position_)).bytes());
    }
  }

  void inflate(std::span<std::byte> out) const {
    if (inflater_->read(out) != out.size()) fail_corrupt();
    crc_ = crc32_of(out, crc_);
    position_ += out.size();
  }

  [[noreturn]] void fail_corrupt() const {
    fail_in(*this, "the compressed data is corrupt, or does not hold the {} bytes declared; download or copy it again",
            size());
  }

  mutable std::optional<Inflater> inflater_;
  mutable uint64_t position_ = 0;
  mutable uint32_t crc_ = 0;
};

class MemberExtent final : public Extent {
 public:
  MemberExtent(std::shared_ptr<const Source> archive, Member member) : shared_{std::move(archive), std::move(member)} {}

  bool sequential() const override { return shared_.member.method == kDeflated; }

  std::unique_ptr<ExtentReader> open(const Poll& /*poll*/) const override {
    if (sequential()) return std::make_unique<DeflatedReader>(shared_);
    return std::make_unique<StoredReader>(shared_);
  }

  std::optional<Location> location() const override {
    return sequential() ? std::nullopt : std::optional(Location{shared_.archive, shared_.member.data_offset});
  }

  bool is_remote() const override { return shared_.archive->is_remote(); }

  // A large deflated member is not added to `reads`. Several such members are read at once, so each relies on the
  // source's own sequential read-ahead instead.
  void list_reads(ByteRange range, ReadList& reads) const override {
    constexpr uint64_t kMostListed = 16 << 20;
    const Member& member = shared_.member;
    // Checking the CRC needs the whole member, so all of it is prefetched if little lies outside `range`. If much does,
    // only `range` is prefetched, because the caller may never check the CRC.
    const bool reads_rest = member.has_crc && !shared_.verified && member.size <= 2 * range.size + kStepBytes;
    if (!sequential()) return Extent::list_reads(reads_rest ? ByteRange{0, member.size} : range, reads);
    if (member.stored_size <= kMostListed && range.end() > member.size / 2)
      reads.add(shared_.archive, member.data_offset, member.stored_size);
  }

 private:
  SharedMember shared_;
};

}  // namespace

std::shared_ptr<const Extent> contents(std::shared_ptr<const Source> archive, Member member) {
  if (const std::string reason = why_unreadable(member); !reason.empty()) {
    fail_in<UnsupportedError>(*archive, "member {} is {}; unzip the archive, and zip it again with Deflate",
                              quote(member.name), reason);
  }
  return std::make_shared<MemberExtent>(std::move(archive), std::move(member));
}

}  // namespace ferry::zip
