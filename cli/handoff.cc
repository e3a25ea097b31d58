#include "handoff.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <numeric>

#include "handoff_routes.h"

namespace ferry::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kSamples = 15;
constexpr double kSampleMicroseconds = 2000;
constexpr uint64_t kMostRepeats = 1024;  // Each repeat keeps a DLPack export alive, and all should fit in cache.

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

  // Runs the route twice and keeps only the second timing. The first run refills the CPU caches, which hold the
  // previous route's data.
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

// Times every route on one shape. The routes take their samples in turn, so that other load on the machine slows them
// all alike. A route that this machine lacks is removed from `routes` and listed as skipped.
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
  for (const Route& route : handoff_routes()) {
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
  std::vector<Route> routes = handoff_routes();
  Results results;
  for (const Shape& shape : shapes) measure_shape(shape, routes, results);
  return json ? as_json(results) : as_tables(results);
}

}  // namespace ferry::cli
