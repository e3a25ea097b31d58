#pragma once

#include <tensorferry/tensorferry.h>

#include <memory>
#include <string>

namespace ferry::cli {

// Runs `bench handoff`: times each route on each shape, for a few seconds in all, and returns the tables or the JSON.
std::string bench_handoff(bool json);

// Hands one array over (`out`) and takes it back (`back`). A run of `out` calls is followed by as many `back` calls.
class Trip {
 public:
  virtual ~Trip() = default;

  virtual void out() = 0;
  virtual void back() = 0;
  // Returns the result of the latest `back`.
  virtual Tensor returned() const = 0;
};

// This is defined in handoff_coreml.mm on Apple's systems, and in handoff_no_coreml.cc on others.
std::unique_ptr<Trip> start_ml_multi_array_trip(const Array& array);

}  // namespace ferry::cli
