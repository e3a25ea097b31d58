#pragma once

#include "base/system.h"
#include "tensorferry/io.h"

namespace ferry {

// A nameless file in $TMPDIR, or else /var/tmp (since /tmp is often memory), for a tensor that has to be reordered.
class Spill final : public Source {
 public:
  explicit Spill(uint64_t size);

  void write(uint64_t offset, std::span<const std::byte> bytes) { file_.write(offset, bytes); }

  std::string name() const override { return file_.label(); }
  uint64_t size() const override { return size_; }
  void read(uint64_t offset, std::span<std::byte> out) const override;

 private:
  File file_;
  uint64_t size_;
};

}  // namespace ferry
