#include "handoff_routes.h"

namespace ferry::cli {

std::unique_ptr<Trip> start_ml_multi_array_trip(const Array& /*array*/) {
  throw DeviceError("Core ML is only on Apple's systems");
}

}  // namespace ferry::cli
