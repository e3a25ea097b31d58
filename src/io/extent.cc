#include "io/extent.h"

#include <mutex>

#include "io/spill.h"

namespace ferry {
namespace {

class PlainReader final : public ExtentReader {
 public:
  explicit PlainReader(std::shared_ptr<const Source> source) : source_(std::move(source)) {}

  std::string name() const override { return source_->name(); }
  uint64_t size() const override { return source_->size(); }
  void read(uint64_t offset, std::span<std::byte> out) const override { source_->read(offset, out); }
  void read_rows(uint64_t offset, uint64_t width, uint64_t pitch, std::span<std::byte> out) const override {
    source_->read_rows(offset, width, pitch, out);
  }
  const std::byte* data() const override { return source_->data(); }

 private:
  std::shared_ptr<const Source> source_;
};

class PlainExtent final : public Extent {
 public:
  explicit PlainExtent(std::shared_ptr<const Source> source) : source_(std::move(source)) {}

  std::unique_ptr<ExtentReader> open(const Poll& /*poll*/) const override {
    return std::make_unique<PlainReader>(source_);
  }
  std::optional<Location> location() const override { return Location{source_, 0}; }

 private:
  std::shared_ptr<const Source> source_;
};

class SpilledExtent final : public Extent {
 public:
  explicit SpilledExtent(std::shared_ptr<const Extent> extent) : extent_(std::move(extent)) {}

  std::unique_ptr<ExtentReader> open(const Poll& poll) const override {
    const std::lock_guard lock(mutex_);
    if (!spill_) {
      const auto reader = extent_->open(poll);
      auto copy = Spill::of(*reader, 0, reader->size(), poll);
      reader->verify(poll);
      spill_ = std::move(copy);
    }
    return std::make_unique<PlainReader>(spill_);
  }

 private:
  std::shared_ptr<const Extent> extent_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Spill> spill_;
};

}  // namespace

bool Extent::is_remote() const {
  const std::optional<Location> found = location();
  return found && found->source->is_remote();
}

void Extent::list_reads(ByteRange range, ReadList& reads) const {
  if (const std::optional<Location> found = location())
    reads.add(found->source, found->offset + range.offset, range.size);
}

std::shared_ptr<const Extent> spilled_extent(std::shared_ptr<const Extent> extent) {
  return std::make_shared<SpilledExtent>(std::move(extent));
}

std::shared_ptr<const Extent> plain_extent(std::shared_ptr<const Source> source) {
  return std::make_shared<PlainExtent>(std::move(source));
}

}  // namespace ferry
