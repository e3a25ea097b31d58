// Reading the data of a zip member.
#include <algorithm>
#include <map>
#include <mutex>

#include "base/fail.h"
#include "base/scratch.h"
#include "codecs/crc32.h"
#include "codecs/inflate.h"
#include "containers/zip_reader.h"
#include "containers/zip_records.h"

namespace ferry::zip {
namespace {

constexpr uint64_t kStepBytes = 256 << 10;

class MemberReader : public ExtentReader {
 public:
  MemberReader(const Source& archive, const Member& member) : archive_(archive), member_(member) {}

  std::string name() const override { return fmt::format("{}: member {}", archive_.name(), quote(member_.name)); }
  uint64_t size() const override { return member_.size; }

 protected:
  const Source& archive() const { return archive_; }
  const Member& member() const { return member_; }

  void check_crc(uint32_t crc) const {
    if (crc == member_.crc) return;
    fail_in(*this, "CRC mismatch: the data is corrupt (its checksum is {:08x}, not {:08x}); download or copy it again",
            crc, member_.crc);
  }

 private:
  const Source& archive_;
  const Member& member_;
};

// Adds each range to the checksum while it is in the cache, in whatever order the threads read them.
class StoredReader final : public MemberReader {
 public:
  using MemberReader::MemberReader;

  void read(uint64_t offset, std::span<std::byte> out) const override {
    archive().read(member().data_offset + offset, out);
    if (out.empty()) return;
    const uint32_t share = share_of(offset, out);
    const std::lock_guard lock(mutex_);
    if (cover(offset, offset + out.size())) crc_ ^= share;
  }

  void verify() override {
    uint64_t position = 0;
    for (const auto& [start, end] : covered_) {
      add_unread(position, start);
      position = end;
    }
    add_unread(position, size());
    covered_ = {{0, size()}};
    check_crc(crc_);
  }

 private:
  uint32_t share_of(uint64_t offset, std::span<const std::byte> bytes) const {
    return crc32_share(crc32_of(bytes), size() - offset - bytes.size());
  }

  // Records a range, unless it overlaps one or there are too many to keep: verify() reads what was not recorded.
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

  void add_unread(uint64_t start, uint64_t end) {
    for (; start < end; start += kStepBytes) {
      const Scratch buffer(std::min(kStepBytes, end - start));
      archive().read(member().data_offset + start, buffer.bytes());
      crc_ ^= share_of(start, buffer.bytes());
    }
  }

  mutable std::mutex mutex_;
  mutable std::map<uint64_t, uint64_t> covered_;  // From start to end.
  mutable uint32_t crc_ = 0;
};

class DeflatedReader final : public MemberReader {
 public:
  using MemberReader::MemberReader;

  void read(uint64_t offset, std::span<std::byte> out) const override {
    seek(offset);
    inflate(out);
  }

  void verify() override {
    seek(size());
    std::byte extra[1];
    if (inflater_->read(extra) != 0) fail_corrupt();
    check_crc(crc_);
  }

 private:
  void seek(uint64_t offset) const {
    if (!inflater_ || offset < position_) {
      inflater_.emplace(archive(), member().data_offset, member().stored_size);
      position_ = 0;
      crc_ = 0;
    }
    while (position_ < offset) inflate(Scratch(std::min(kStepBytes, offset - position_)).bytes());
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
  MemberExtent(std::shared_ptr<const Source> archive, Member member)
      : archive_(std::move(archive)), member_(std::move(member)) {}

  bool sequential() const override { return member_.method == kDeflated; }

  std::unique_ptr<ExtentReader> open() const override {
    if (sequential()) return std::make_unique<DeflatedReader>(*archive_, member_);
    return std::make_unique<StoredReader>(*archive_, member_);
  }

 private:
  std::shared_ptr<const Source> archive_;
  Member member_;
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
