// The routes that `bench handoff` times. A route is one way to pass an array to another library or device and back.
#pragma once

#include <tensorferry/tensorferry.h>

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

namespace ferry::cli {

// One array's round trip along a route: `out` hands the array over, and `back` takes it back. The benchmark calls `out`
// N times, and then `back` N times.
class Trip {
 public:
  virtual ~Trip() = default;

  virtual void out() = 0;
  virtual void back() = 0;
  // Returns the result of the latest `back`.
  virtual Tensor returned() const = 0;
};

struct Route {
  std::string_view name;
  std::string_view description;
  // Prepares the round trip of an f32 array. Throws DeviceError, with the reason, if this machine lacks the route.
  std::unique_ptr<Trip> (*start)(const Array& array);
};

std::vector<Route> handoff_routes();

// This is defined in handoff_coreml.mm on Apple's systems, and in handoff_no_coreml.cc on others.
std::unique_ptr<Trip> start_ml_multi_array_trip(const Array& array);

}  // namespace ferry::cli
