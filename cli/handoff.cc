// `bench handoff`: the routes by which an array can be handed over, and the timing of each.
#include "handoff.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <numeric>

namespace ferry::cli {
namespace {

Array zeros(const Shape& shape) {
  Array array = Array::allocate(DType::kF32, shape);
  std::ranges::fill(array.bytes(), std::byte{0});
  return array;
}

// A trip that copies, and so has an array for each stage: the original, the copy that was handed over, and its copy.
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

// Copies through flat vectors, as a bridge does that knows the memory layout of neither side.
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

// Copies to and from MLMultiArray's layout. The benchmark's rows are all multiples of 64 bytes, which aligning would
// not pad, so the padding is added explicitly.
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

struct Route {
  std::string_view name;
  std::string_view description;
  // Prepares the round trip of an f32 array. Throws DeviceError, with the reason, if this machine lacks the route.
  std::unique_ptr<Trip> (*start)(const Array& array);
};

constexpr Route kRoutes[] = {
    {"baseline", "flattens to a vector, copies that, and rebuilds an array", start<Baseline>},
    {"memcpy", "one copy, to memory that exists", start<Memcpy>},
    {"dlpack", "exports and imports, with no copy", start<DLPack>},
    {"dense", "to and from MLMultiArray's layout, with no copy", start<DenseShared>},
    {"dense-copy", "the same, copying to memory that exists", start<Copied<0>>},
    {"padded", "the same, with 64 bytes of padding after each row", start<Copied<64>>},
    {"cuda", "to new memory on the first GPU, and to new memory on the host", start<Cuda>},
    {"mlmultiarray", "makes an MLMultiArray and a tensor of it, with no copy", start_ml_multi_array_trip},
};

using Clock = std::chrono::steady_clock;

constexpr size_t kSamples = 15;
constexpr double kSampleMicroseconds = 2000;
constexpr uint64_t kMostRepeats = 1024;  // DLPack exports pile up during a sample, and should fit the CPU cache.

struct Times {
  double out;
  double back;
};

struct Row {
  std::string_view route;
  Shape shape;
  uint64_t elements;
  Times times;

  double megabytes() const { return static_cast<double>(elements * sizeof(float)) / 1e6; }
  double round_trip() const { return times.out + times.back; }
};

struct Results {
  std::vector<Row> rows;
  std::vector<std::pair<std::string_view, std::string>> skipped;
};

// Runs each direction `repeats` times, and returns the microseconds for one call.
Times sample(Trip& trip, uint64_t repeats) {
  const auto time = [&](void (Trip::*direction)()) {
    const Clock::time_point start = Clock::now();
    for (uint64_t i = 0; i < repeats; ++i) (trip.*direction)();
    return std::chrono::duration<double, std::micro>(Clock::now() - start).count() / static_cast<double>(repeats);
  };
  const double out = time(&Trip::out);
  return {out, time(&Trip::back)};
}

class Measurement {
 public:
  Measurement(const Route& route, const Array& array) : route_(route.name), trip_(route.start(array)) {
    sample(*trip_, 1);
    const Times warm = sample(*trip_, 2);
    repeats_ = std::clamp<uint64_t>(static_cast<uint64_t>(kSampleMicroseconds / (warm.out + warm.back + 0.001)), 2,
                                    kMostRepeats);
  }

  // The first run is discarded, since it only refills the CPU caches after the previous route.
  void add_sample() {
    sample(*trip_, repeats_);
    samples_.push_back(sample(*trip_, repeats_));
  }

  Row finish(const Array& array) {
    if (trip_->returned().shape() != array.shape() ||
        !std::ranges::equal(trip_->returned().to_vector<float>(), array.values<float>()))
      throw Error(fmt::format("the route {} changed the array", route_));
    return {route_, array.shape(), array.size(), {median(&Times::out), median(&Times::back)}};
  }

 private:
  double median(double Times::*direction) {
    std::ranges::sort(samples_, {}, direction);
    return samples_[samples_.size() / 2].*direction;
  }

  std::string_view route_;
  std::unique_ptr<Trip> trip_;
  uint64_t repeats_;
  std::vector<Times> samples_;
};

// The routes take turns, so that a busy moment slows them all alike.
void measure_shape(const Shape& shape, std::vector<Route>& routes, Results& results) {
  const Array array = Array::allocate(DType::kF32, shape);
  std::iota(array.values<float>().begin(), array.values<float>().end(), 0.0F);
  std::vector<Measurement> measurements;
  std::erase_if(routes, [&](const Route& route) {
    try {
      measurements.emplace_back(route, array);
      return false;
    } catch (const DeviceError& error) {
      results.skipped.emplace_back(route.name, error.what());
      return true;
    }
  });
  for (size_t i = 0; i < kSamples; ++i) {
    for (Measurement& measurement : measurements) measurement.add_sample();
  }
  for (Measurement& measurement : measurements) results.rows.push_back(measurement.finish(array));
}

std::string as_tables(const Results& results) {
  std::string text =
      fmt::format("f32 arrays. Times are microseconds: the median of {} samples of each direction alone.\n", kSamples);
  for (const Route& route : kRoutes) {
    if (std::ranges::count(results.rows, route.name, &Row::route) == 0) continue;
    text += fmt::format("\n{}: {}\n  {:<16} {:>9} {:>9} {:>11} {:>11} {:>11} {:>11}\n", route.name, route.description,
                        "shape", "elements", "MB", "out", "back", "round trip", "us per MB");
    for (const Row& row : results.rows) {
      if (row.route != route.name) continue;
      text += fmt::format("  {:<16} {:>9} {:>9.4f} {:>11.3f} {:>11.3f} {:>11.3f} {:>11.3f}\n",
                          fmt::format("[{}]", fmt::join(row.shape, ", ")), row.elements, row.megabytes(), row.times.out,
                          row.times.back, row.round_trip(), row.round_trip() / row.megabytes());
    }
  }
  if (!results.skipped.empty()) text += '\n';
  for (const auto& [route, reason] : results.skipped) text += fmt::format("{}: skipped: {}\n", route, reason);
  return text;
}

std::string as_json(const Results& results) {
  std::vector<std::string> rows;
  for (const Row& row : results.rows) {
    rows.push_back(
        fmt::format(R"({{"route": "{}", "shape": [{}], "elements": {}, "mb": {}, "out_us": {:.6g}, "back_us": {:.6g}, )"
                    R"("round_trip_us": {:.6g}, "us_per_mb": {:.6g}}})",
                    row.route, fmt::join(row.shape, ", "), row.elements, row.megabytes(), row.times.out, row.times.back,
                    row.round_trip(), row.round_trip() / row.megabytes()));
  }
  std::vector<std::string> skipped;
  for (const auto& [route, reason] : results.skipped)
    skipped.push_back(fmt::format(R"({{"route": "{}", "reason": {}}})", route, Value(reason).to_json()));
  return fmt::format("{{\n  \"dtype\": \"f32\",\n  \"results\": [\n    {}\n  ],\n  \"skipped\": [{}]\n}}\n",
                     fmt::join(rows, ",\n    "), fmt::join(skipped, ", "));
}

}  // namespace

std::string bench_handoff(bool json) {
  const Shape shapes[] = {{64}, {256, 256}, {512, 512}, {1024, 1024}, {2048, 1024}, {1, 3, 512, 512}, {32, 128, 768}};
  std::vector<Route> routes(std::begin(kRoutes), std::end(kRoutes));
  Results results;
  for (const Shape& shape : shapes) measure_shape(shape, routes, results);
  return json ? as_json(results) : as_tables(results);
}

}  // namespace ferry::cli
