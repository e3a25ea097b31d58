#include "io/sources.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/fail.h"

namespace ferry {
namespace {

class MemorySource final : public Source {
 public:
  MemorySource(std::span<const std::byte> bytes, std::shared_ptr<const void> owner, std::string name = "<memory>")
      : bytes_(bytes), owner_(std::move(owner)), name_(std::move(name)) {}

  std::string name() const override { return name_; }
  const std::byte* data() const override { return bytes_.data(); }
  uint64_t size() const override { return bytes_.size(); }

  void read(uint64_t offset, std::span<std::byte> out) const override {
    if (offset > size() || out.size() > size() - offset) fail_truncated(*this, "a read", offset + out.size());
    std::copy_n(bytes_.data() + offset, out.size(), out.data());
  }

 private:
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
  std::string name_;
};

class ConcatenatedSource final : public Source {
 public:
  explicit ConcatenatedSource(std::vector<std::shared_ptr<const Source>> parts) : parts_(std::move(parts)) {
    for (const auto& part : parts_) starts_.push_back(starts_.back() + part->size());
  }

  std::string name() const override { return parts_.front()->name(); }
  uint64_t size() const override { return starts_.back(); }

  void read(uint64_t offset, std::span<std::byte> out) const override {
    while (!out.empty()) {
      const size_t part = part_at(offset);
      const size_t count = std::min<uint64_t>(out.size(), starts_.at(part + 1) - offset);
      parts_[part]->read(offset - starts_[part], out.first(count));
      offset += count;
      out = out.subspan(count);
    }
  }

  bool is_remote() const override { return std::ranges::any_of(parts_, &Source::is_remote); }

  // Prefetches only up to the end of the part that holds `offset`.
  std::shared_ptr<void> prefetch(uint64_t offset, uint64_t size, const std::function<void()>& on_read) const override {
    const size_t part = part_at(offset);
    return parts_[part]->prefetch(offset - starts_[part], std::min(size, starts_[part + 1] - offset), on_read);
  }

 private:
  size_t part_at(uint64_t offset) const {
    return static_cast<size_t>(std::ranges::upper_bound(starts_, offset) - starts_.begin()) - 1;
  }

  std::vector<std::shared_ptr<const Source>> parts_;
  std::vector<uint64_t> starts_ = {0};
};

// A range of another source, under a name and a version of its own.
class PartSource final : public Source {
 public:
  PartSource(std::shared_ptr<const Source> whole, uint64_t offset, uint64_t size, std::string name, std::string version)
      : whole_(std::move(whole)), offset_(offset), size_(size), name_(std::move(name)), version_(std::move(version)) {}

  std::string name() const override { return name_; }
  std::string version() const override { return version_; }
  uint64_t size() const override { return size_; }
  void read(uint64_t offset, std::span<std::byte> out) const override { whole_->read(offset_ + offset, out); }
  std::shared_ptr<std::byte> map(uint64_t offset, uint64_t size) const override {
    return whole_->map(offset_ + offset, size);
  }
  bool is_remote() const override { return whole_->is_remote(); }
  std::shared_ptr<void> prefetch(uint64_t offset, uint64_t size, const std::function<void()>& on_read) const override {
    return whole_->prefetch(offset_ + offset, size, on_read);
  }

 private:
  std::shared_ptr<const Source> whole_;
  uint64_t offset_;
  uint64_t size_;
  std::string name_;
  std::string version_;
};

}  // namespace

std::shared_ptr<const Source> memory_source(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  return std::make_shared<MemorySource>(bytes, std::move(owner));
}

std::shared_ptr<const Source> memory_source(std::vector<std::byte>&& bytes) {
  const auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return memory_source(*owner, owner);
}

std::shared_ptr<const Source> named_memory_source(std::span<const std::byte> bytes, std::string name) {
  return std::make_shared<MemorySource>(bytes, nullptr, std::move(name));
}

std::string read_string(const Source& source, uint64_t offset, uint64_t size) {
  std::string text(size, '\0');
  source.read(offset, writable_bytes_of(text));
  return text;
}

void refuse_lfs_pointer(const Source& source, std::string_view head) {
  constexpr size_t kLongestPointer = 1024;
  const std::string text = lower_case(trimmed(head.substr(0, kLongestPointer)));
  if (!text.starts_with("version https://git-lfs")) return;
  const size_t field = text.find("\nsize ");
  const auto size = parse_number<uint64_t>(field == std::string::npos ? "" : text.substr(field + 6));
  fail_in(source, "this is a Git LFS pointer of {} bytes, not the file itself{}; run `git lfs pull` to download it",
          source.size(), size ? fmt::format(", which has {}", *size) : "");
}

std::shared_ptr<const Source> part_of(const std::shared_ptr<const Source>& source, uint64_t offset, uint64_t size) {
  return std::make_shared<PartSource>(source, offset, size, source->name(), source->version());
}

std::shared_ptr<const Source> relabelled(const std::shared_ptr<const Source>& source, std::string name,
                                         std::string version) {
  return std::make_shared<PartSource>(source, 0, source->size(), std::move(name), std::move(version));
}

std::shared_ptr<const Source> concatenate(std::vector<std::shared_ptr<const Source>> parts) {
  return std::make_shared<ConcatenatedSource>(std::move(parts));
}

}  // namespace ferry
