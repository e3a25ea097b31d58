// The ways of handing an array over that `bench handoff` times.
#pragma once

#include <tensorferry/tensorferry.h>

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

namespace ferry::cli {

// One array's way there and back. `out` is called some number of times, and then `back` as many.
class Trip {
 public:
  virtual ~Trip() = default;

  virtual void out() = 0;
  virtual void back() = 0;
  // What last came back.
  virtual Tensor returned() const = 0;
};

struct Route {
  std::string_view name;
  std::string_view description;
  // The array is f32. Throws DeviceError, with the reason, if this machine has no such route.
  std::unique_ptr<Trip> (*start)(const Array& array);
};

std::vector<Route> handoff_routes();

// It is in handoff_coreml.mm, or else in handoff_no_coreml.cc.
std::unique_ptr<Trip> start_ml_multi_array_trip(const Array& array);

}  // namespace ferry::cli
