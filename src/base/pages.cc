#include "base/pages.h"

#include <new>

#include "base/arithmetic.h"
#include "base/system.h"

namespace ferry {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr uint64_t kLargeBlock = 256 << 10;
constexpr uint64_t kHugePage = 2 << 20;

}  // namespace

std::vector<std::shared_ptr<std::byte>> allocate_blocks(std::span<const uint64_t> sizes) {
  const auto pages_for = [](uint64_t size) { return size < kLargeBlock ? 0 : round_up(size, page_size()); };
  uint64_t total = 0;
  for (const uint64_t size : sizes) total = saturating_add(total, pages_for(size));
  Pages pages = total < kHugePage ? Pages() : Pages::allocate(total, kHugePage);

  std::vector<std::shared_ptr<std::byte>> blocks;
  blocks.reserve(sizes.size());
  for (const uint64_t size : sizes) {
    if (pages_for(size) == 0 || total < kHugePage) {
      blocks.emplace_back(static_cast<std::byte*>(::operator new(size, kAlignment)),
                          [](std::byte* data) { ::operator delete(data, kAlignment); });
    } else {
      const auto own = std::make_shared<Pages>(pages.take_front(pages_for(size)));
      blocks.emplace_back(own, own->data());
    }
  }
  return blocks;
}

}  // namespace ferry
