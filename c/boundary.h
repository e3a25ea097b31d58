// What every function of the C API does at its edge: it checks pointers, copies structs of another release's size, and
// turns exceptions into statuses.
#pragma once

#include <tensorferry/c.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace ferry::c {

// Ends a call for one of the caller's callbacks. It is no std::exception, so that no handler in the library takes it
// for a fault of the input and carries on.
struct CallbackStop {
  ferry_status status;
  int32_t code;
  std::string message;
};

// Returns the status of the exception that is being handled, and makes its error.
ferry_status report_exception(ferry_error** error) noexcept;

// Runs the body of a function of the API.
template <class Body>
ferry_status guarded(ferry_error** error, const Body& body) noexcept {
  if (error != nullptr) *error = nullptr;
  try {
    body();
    return FERRY_OK;
  } catch (...) {
    return report_exception(error);
  }
}

// Throws std::invalid_argument, with a message that starts with the argument's name.
[[noreturn]] void refuse(std::string_view argument, std::string_view fault);

template <class T>
T* not_null(T* pointer, std::string_view argument) {
  if (pointer == nullptr) refuse(argument, "is null");
  return pointer;
}

// Gives each output that is not null the value that it has after a failure.
template <class... T>
void clear(T*... outputs) {
  ((outputs != nullptr ? void(*outputs = T()) : void()), ...);
}

// Clears a required output, and returns it.
template <class T>
T& output(T* pointer, std::string_view argument) {
  return *not_null(pointer, argument) = T();
}

void check_count(const void* first, uint64_t count, size_t item_size, std::string_view argument);
void check_index(uint64_t index, uint64_t count);
// Throws UnsupportedError if `flags` has a bit that `known` lacks.
void check_flags(uint64_t flags, uint64_t known, std::string_view argument);

template <class T>
std::span<T> items_of(T* first, uint64_t count, std::string_view argument) {
  check_count(first, count, sizeof(T), argument);  // NOLINT(bugprone-sizeof-expression): items may be pointers.
  return {first, static_cast<size_t>(count)};
}

template <class List>
const auto& item_at(const List& list, uint64_t index) {
  check_index(index, list.size());
  return list.begin()[static_cast<std::ptrdiff_t>(index)];
}

std::span<const std::byte> bytes_of(const void* first, uint64_t size, std::string_view argument);
std::span<std::byte> buffer_of(void* first, uint64_t size, std::string_view argument);
std::string_view text_of(const char* text, int64_t length, std::string_view argument);

// Memory that the caller frees with ferry_free.
struct Free {
  void operator()(void* memory) const { ferry_free(memory); }
};
using Block = std::unique_ptr<char, Free>;

// Returns room for `size` bytes, with a NUL after them.
Block new_block(uint64_t size);
Block copy_to_block(std::string_view text);

// Whether the caller's struct has a possible size, which covers the member that ends at the offset `end`.
bool holds_member(const void* theirs, size_t alignment, size_t end) noexcept;

// These take the caller's struct, which starts with its size, and our own version of it.
void copy_struct_in(const void* theirs, std::span<std::byte> ours, size_t alignment, std::string_view argument);
void clear_struct(void* theirs, size_t our_size, size_t alignment, std::string_view argument);
void copy_struct_out(void* theirs, std::span<const std::byte> ours);

// Returns the caller's struct as this release declares it. Null gives the defaults.
template <class Struct>
Struct struct_from(const Struct* theirs, std::string_view argument) {
  Struct ours = {};
  if (theirs != nullptr) copy_struct_in(theirs, std::as_writable_bytes(std::span(&ours, 1)), alignof(Struct), argument);
  return ours;
}

// Clears the caller's struct, and then fills as much of it as it has with what `make` returns.
template <class Struct, class Make>
void fill_struct(Struct* theirs, const Make& make) {
  clear_struct(theirs, sizeof(Struct), alignof(Struct), "info");
  const Struct ours = make();
  copy_struct_out(theirs, std::as_bytes(std::span(&ours, 1)));
}

}  // namespace ferry::c
