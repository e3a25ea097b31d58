#include "handoff_routes.h"

#include <algorithm>
#include <cstring>
#include <optional>

namespace ferry::cli {
namespace {

Array zeros(const Shape& shape) {
  Array array = Array::allocate(DType::kF32, shape);
  std::ranges::fill(array.bytes(), std::byte{0});
  return array;
}

// The base of the trips that copy. `out` copies `array_` to `there_`, and `back` copies `there_` to `returned_`.
class CopyingTrip : public Trip {
 public:
  explicit CopyingTrip(const Array& array)
      : array_(array), there_(zeros(array.shape())), returned_(zeros(array.shape())) {}

  Tensor returned() const override { return returned_.as_tensor("returned"); }

 protected:
  Array array_;
  Array there_;
  Array returned_;
};

// Copies the values twice in each direction, through flat vectors, like glue code that knows the memory layout of
// neither library.
class Baseline final : public CopyingTrip {
 public:
  using CopyingTrip::CopyingTrip;

  void out() override { there_ = rebuilt(array_); }
  void back() override { returned_ = rebuilt(there_); }

 private:
  static Array rebuilt(const Array& array) {
    const std::span<const float> values = array.values<float>();
    const std::vector<float> flat(values.begin(), values.end());
    const auto copy = std::make_shared<std::vector<float>>(flat);
    return {DType::kF32, array.shape(), reinterpret_cast<std::byte*>(copy->data()), copy};
  }
};

class Memcpy final : public CopyingTrip {
 public:
  using CopyingTrip::CopyingTrip;

  void out() override { std::memcpy(there_.data(), array_.data(), size_); }
  void back() override { std::memcpy(returned_.data(), there_.data(), size_); }

 private:
  size_t size_ = array_.nbytes();
};

class DLPack final : public Trip {
 public:
  explicit DLPack(Array array) : array_(std::move(array)) {}

  void out() override { exports_.push_back(to_dlpack(array_)); }
  void back() override {
    returned_ = from_dlpack("returned", exports_.back());
    exports_.pop_back();
  }
  Tensor returned() const override { return returned_.value(); }

 private:
  Array array_;
  std::vector<DLManagedTensorVersioned*> exports_;
  std::optional<Tensor> returned_;
};

class DenseShared final : public Trip {
 public:
  explicit DenseShared(const Array& array) : tensor_(array.as_tensor("array")), returned_(tensor_) {}

  void out() override { there_ = to_multi_array(tensor_, {.copy = false}); }
  void back() override {
    returned_ = from_multi_array("returned", there_.layout, {there_.data, there_.layout.nbytes()}, there_.owner);
  }
  Tensor returned() const override { return returned_; }

 private:
  Tensor tensor_;
  MultiArray there_;
  Tensor returned_;
};

// Copies to and from MLMultiArray's layout, with `PaddingBytes` after each row. The benchmark's rows are all multiples
// of 64 bytes, so aligning them to 64 bytes would add no padding.
template <uint64_t PaddingBytes>
class Copied final : public CopyingTrip {
 public:
  explicit Copied(const Array& array) : CopyingTrip(array) { there_ = zeros({layout_.nbytes() / sizeof(float)}); }

  void out() override { copy_to_multi_array(tensor_, layout_, there_.bytes(), {.threads = 1}); }
  void back() override { copy_from_multi_array(layout_, there_.bytes(), returned_.bytes()); }

 private:
  Tensor tensor_ = array_.as_tensor("array");
  MultiArrayLayout layout_ =
      MultiArrayLayout::row_major(DType::kF32, array_.shape(), array_.shape().back() * sizeof(float) + PaddingBytes);
};

class Cuda final : public CopyingTrip {
 public:
  explicit Cuda(const Array& array) : CopyingTrip(array) { there_ = array.to(Device::cuda()); }

  void out() override { there_ = array_.to(Device::cuda()); }
  void back() override { returned_ = there_.to(Device()); }
};

template <class Kind>
std::unique_ptr<Trip> start(const Array& array) {
  return std::make_unique<Kind>(array);
}

}  // namespace

std::vector<Route> handoff_routes() {
  return {
      {"baseline", "flattens to a vector, copies that, and rebuilds an array", start<Baseline>},
      {"memcpy", "one copy, to memory that exists", start<Memcpy>},
      {"dlpack", "exports and imports, with no copy", start<DLPack>},
      {"dense", "to and from MLMultiArray's layout, with no copy", start<DenseShared>},
      {"dense-copy", "the same, copying to memory that exists", start<Copied<0>>},
      {"padded", "the same, with 64 bytes of padding after each row", start<Copied<64>>},
      {"cuda", "to new memory on the first GPU, and to new memory on the host", start<Cuda>},
      {"mlmultiarray", "makes an MLMultiArray and a tensor of it, with no copy", start_ml_multi_array_trip},
  };
}

}  // namespace ferry::cli
