#include "io/extent.h"

namespace ferry {
namespace {

class PlainReader final : public ExtentReader {
 public:
  explicit PlainReader(std::shared_ptr<const Source> source) : source_(std::move(source)) {}

  std::string name() const override { return source_->name(); }
  uint64_t size() const override { return source_->size(); }
  void read(uint64_t offset, std::span<std::byte> out) const override { source_->read(offset, out); }

 private:
  std::shared_ptr<const Source> source_;
};

class PlainExtent final : public Extent {
 public:
  explicit PlainExtent(std::shared_ptr<const Source> source) : source_(std::move(source)) {}

  std::unique_ptr<ExtentReader> open() const override { return std::make_unique<PlainReader>(source_); }

 private:
  std::shared_ptr<const Source> source_;
};

}  // namespace

std::shared_ptr<const Extent> plain_extent(std::shared_ptr<const Source> source) {
  return std::make_shared<PlainExtent>(std::move(source));
}

}  // namespace ferry
