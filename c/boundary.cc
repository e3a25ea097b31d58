#include "boundary.h"

#include <fmt/core.h>
#include <tensorferry/error.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

namespace ferry::c {
namespace {

constexpr size_t kSizeMember = sizeof(uint64_t);
// No struct will grow beyond this, so a larger size is one that was never set.
constexpr uint64_t kLargestStruct = 4096;
constexpr uint64_t kLargestBlock = PTRDIFF_MAX;

size_t size_of_struct(const void* theirs) { return static_cast<size_t>(*static_cast<const uint64_t*>(theirs)); }

bool is_possible_size(size_t size, size_t alignment) {
  return size >= kSizeMember && size <= kLargestStruct && size % alignment == 0;
}

size_t checked_size_of_struct(const void* theirs, size_t alignment, std::string_view argument) {
  const size_t size = size_of_struct(not_null(theirs, argument));
  if (!is_possible_size(size, alignment))
    refuse(argument, fmt::format("has a struct_size of {}; set it to the struct's sizeof", size));
  return size;
}

}  // namespace

void refuse(std::string_view argument, std::string_view fault) {
  throw std::invalid_argument(fmt::format("the argument `{}` {}", argument, fault));
}

void check_count(const void* first, uint64_t count, size_t item_size, std::string_view argument) {
  if (count != 0) not_null(first, argument);
  if (count > kLargestBlock / item_size) refuse(argument, fmt::format("cannot have {} items", count));
}

void check_index(uint64_t index, uint64_t count) {
  if (index >= count) refuse("index", fmt::format("is {}, but must be below {}", index, count));
}

void check_flags(uint64_t flags, uint64_t known, std::string_view argument) {
  if ((flags & ~known) == 0) return;
  throw UnsupportedError(fmt::format("the argument `{}` has the flags {:#x}, which tensorferry {} does not know",
                                     argument, flags & ~known, ferry_version()));
}

std::span<const std::byte> bytes_of(const void* first, uint64_t size, std::string_view argument) {
  return items_of(static_cast<const std::byte*>(first), size, argument);
}

std::span<std::byte> buffer_of(void* first, uint64_t size, std::string_view argument) {
  return items_of(static_cast<std::byte*>(first), size, argument);
}

std::string_view text_of(const char* text, int64_t length, std::string_view argument) {
  if (length == FERRY_NUL_TERMINATED) return not_null(text, argument);
  if (length < 0) refuse(argument, fmt::format("has a length of {}", length));
  return length == 0 ? "" : std::string_view(not_null(text, argument), static_cast<size_t>(length));
}

Block new_block(uint64_t size) {
  Block block(size < kLargestBlock ? static_cast<char*>(std::malloc(size + 1)) : nullptr);
  if (!block) throw std::bad_alloc();
  block.get()[size] = '\0';
  return block;
}

Block copy_to_block(std::string_view text) {
  Block block = new_block(text.size());
  std::ranges::copy(text, block.get());
  return block;
}

bool holds_member(const void* theirs, size_t alignment, size_t end) noexcept {
  return is_possible_size(size_of_struct(theirs), alignment) && size_of_struct(theirs) >= end;
}

void copy_struct_in(const void* theirs, std::span<std::byte> ours, size_t alignment, std::string_view argument) {
  const std::span bytes(static_cast<const std::byte*>(theirs), checked_size_of_struct(theirs, alignment, argument));
  const size_t shared = std::min(bytes.size(), ours.size());
  std::ranges::copy(bytes.first(shared), ours.begin());
  if (std::ranges::any_of(bytes.subspan(shared), [](std::byte byte) { return byte != std::byte{0}; })) {
    throw UnsupportedError(
        fmt::format("the argument `{}` sets a member that is newer than tensorferry {}", argument, ferry_version()));
  }
}

void clear_struct(void* theirs, size_t our_size, size_t alignment, std::string_view argument) {
  const size_t size = checked_size_of_struct(theirs, alignment, argument);
  std::memset(theirs, 0, size);
  *static_cast<uint64_t*>(theirs) = std::min(size, our_size);
}

void copy_struct_out(void* theirs, std::span<const std::byte> ours) {
  std::ranges::copy(ours.first(size_of_struct(theirs)).subspan(kSizeMember),
                    static_cast<std::byte*>(theirs) + kSizeMember);
}

}  // namespace ferry::c

void ferry_free(void* memory) { std::free(memory); }
