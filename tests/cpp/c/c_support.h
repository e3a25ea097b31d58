// Helpers that the tests of the C API share.
#pragma once

#include <tensorferry/c.h>

#include <memory>
#include <numeric>

#include "support.h"

#define EXPECT_OK(call) EXPECT_EQ(call, FERRY_OK)
#define ASSERT_OK(call) ASSERT_EQ(call, FERRY_OK)

namespace ferry::test {

// Owns a handle. Its address is an output of the API.
template <class T, auto Free>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Owned() { reset(); }

  void reset() { Free(std::exchange(handle_, nullptr)); }
  T** out() {
    reset();
    return &handle_;
  }
  T* get() const { return handle_; }
  operator T*() const { return handle_; }  // NOLINT(google-explicit-constructor)

 private:
  T* handle_ = nullptr;
};

using CArchive = Owned<ferry_archive, ferry_archive_free>;
using CBackend = Owned<ferry_backend, ferry_backend_free>;
using CError = Owned<ferry_error, ferry_error_free>;
using CLoader = Owned<ferry_loader, ferry_loader_free>;
using CTensor = Owned<ferry_tensor, ferry_tensor_free>;
using CText = Owned<char, ferry_free>;
using CValue = Owned<ferry_value, ferry_value_free>;
using CWeights = Owned<ferry_weights, ferry_weights_free>;

template <class Struct>
Struct sized() {
  Struct zeroed = {};
  zeroed.struct_size = sizeof(Struct);
  return zeroed;
}

inline std::vector<float> counting(size_t count, float first = 0) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

// A GGUF in which "a" and "b" are 4 x 32 and count up from 0 and from 1,000.
inline const Bytes& small_gguf() {
  static const Bytes bytes = [] {
    Archive archive;
    archive.tensors.add(Tensor::from_vector("a", {4, 32}, counting(128)));
    archive.tensors.add(Tensor::from_vector("b", {4, 32}, counting(128, 1000)));
    archive.metadata.set("count", uint8_t{7});
    archive.metadata.set("negative", -1);
    archive.metadata.set("flags", std::vector<bool>{true, false, true});
    archive.metadata.set("nested", std::vector<Value>{std::vector<int16_t>{1, 2}, std::vector<std::string>{"x"}});
    return write_to_memory(archive, {.to = "gguf"});
  }();
  return bytes;
}

inline CArchive open_small_gguf() {
  CArchive archive;
  EXPECT_OK(
      ferry_open_memory(small_gguf().data(), small_gguf().size(), nullptr, nullptr, nullptr, archive.out(), nullptr));
  return archive;
}

inline CTensor tensor_named(const ferry_archive* archive, const char* name) {
  CTensor tensor;
  EXPECT_OK(ferry_archive_find_tensor(archive, name, FERRY_NUL_TERMINATED, tensor.out(), nullptr));
  return tensor;
}

inline std::vector<float> floats_of(const ferry_tensor* tensor) {
  auto info = sized<ferry_tensor_info>();
  EXPECT_OK(ferry_tensor_get_info(tensor, &info, nullptr));
  std::vector<float> values(info.count);
  EXPECT_OK(ferry_tensor_read(tensor, "f32", values.data(), 4 * values.size(), nullptr, nullptr));
  return values;
}

// A ferry_release that counts its calls in an int.
inline void count_release(void* count) { ++*static_cast<int*>(count); }

}  // namespace ferry::test
