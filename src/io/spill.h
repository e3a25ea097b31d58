#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/system.h"
#include "base/workers.h"
#include "tensorferry/io.h"

namespace ferry {

// Temporary storage, such as for a tensor that has to be reordered. Up to 1 MiB is kept in memory, and more in a
// nameless file in $TMPDIR. The default folder is /var/tmp, since /tmp is often in memory.
class Spill final : public Source {
 public:
  enum class Room : uint8_t {
    kAtOnce,     // The disk space is claimed at the start.
    kAsWritten,  // The size is only an upper bound, so disk space is taken as it is written.
  };

  explicit Spill(uint64_t size, Room room = Room::kAtOnce);

  // Copies a range of `source` into a new Spill, reading it in order.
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
