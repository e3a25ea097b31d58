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

  // Threads fill blocks with consecutive indexes at the same time. Blocks are laid out in the order 0, 16, 32, ..., 1,
  // 17, ..., so that those threads do not all fault on the same huge page.
  constexpr size_t kSpread = 16;
  std::vector<std::shared_ptr<std::byte>> blocks(sizes.size());
  for (size_t first = 0; first < kSpread; ++first) {
    for (size_t i = first; i < sizes.size(); i += kSpread) {
      if (pages_for(sizes[i]) == 0 || total < kHugePage) {
        blocks[i].reset(static_cast<std::byte*>(::operator new(sizes[i], kAlignment)),
                        [](std::byte* data) { ::operator delete(data, kAlignment); });
      } else {
        const auto own = std::make_shared<Pages>(pages.take_front(pages_for(sizes[i])));
        blocks[i] = {own, own->data()};
      }
    }
  }
  return blocks;
}

}  // namespace ferry
