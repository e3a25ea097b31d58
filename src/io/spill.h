#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/system.h"
#include "base/workers.h"
#include "tensorferry/io.h"

namespace ferry {

// Room for a tensor that has to be reordered: memory if it is small, or else a nameless file in $TMPDIR (by default
// /var/tmp, since /tmp is often memory).
class Spill final : public Source {
 public:
  enum class Room : uint8_t {
    kAtOnce,
    kAsWritten,  // The size is only a bound.
  };

  explicit Spill(uint64_t size, Room room = Room::kAtOnce);

  // A copy of a range of `source`, which is read in order.
  static std::shared_ptr<const Spill> of(const Source& source, uint64_t offset, uint64_t size, const Poll& poll);

  void write(uint64_t offset, std::span<const std::byte> bytes);

  std::string name() const override { return file_ ? file_->label() : "<memory>"; }
  uint64_t size() const override { return size_; }
  void read(uint64_t offset, std::span<std::byte> out) const override;

 private:
  uint64_t size_;
  std::optional<File> file_;
  std::vector<std::byte> memory_;
};

}  // namespace ferry
