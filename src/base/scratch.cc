#include "base/scratch.h"

#include <bit>
#include <memory>
#include <new>
#include <vector>

#include "base/system.h"

namespace ferry {
namespace {

constexpr std::align_val_t kScratchAlignment{64};

struct AlignedDelete {
  void operator()(std::byte* data) const { ::operator delete(data, kScratchAlignment); }
};

struct Buffer {
  std::unique_ptr<std::byte, AlignedDelete> data;
  size_t capacity = 0;
};

// Local variables are destroyed in reverse order, so the buffers in use are always the first `depth` of the stack.
thread_local std::vector<Buffer>* thread_stack = nullptr;
thread_local size_t depth = 0;

std::vector<Buffer>& buffer_stack() {
  if (thread_stack == nullptr) {
    const auto stack = std::make_shared<std::vector<Buffer>>();
    keep_until_thread_ends(stack);
    thread_stack = stack.get();
  }
  return *thread_stack;
}

}  // namespace

Scratch::Scratch(size_t size) : size_(size) {
  std::vector<Buffer>& stack = buffer_stack();
  if (depth == stack.size()) stack.emplace_back();
  Buffer& buffer = stack[depth];
  if (!buffer.data || buffer.capacity < size) {
    buffer = {};
    const size_t capacity = std::bit_ceil(size);
    buffer.data.reset(static_cast<std::byte*>(::operator new(capacity, kScratchAlignment)));
    buffer.capacity = capacity;
  }
  data_ = buffer.data.get();
  ++depth;
}

Scratch::~Scratch() { --depth; }

}  // namespace ferry
