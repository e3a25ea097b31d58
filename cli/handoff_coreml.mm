#import <CoreML/CoreML.h>

#include "handoff_routes.h"

namespace ferry::cli {
namespace {

class MultiArrayTrip final : public Trip {
 public:
  explicit MultiArrayTrip(const Array& array) : tensor_(array.as_tensor("array")), returned_(tensor_) {}
  ~MultiArrayTrip() override { [there_ release]; }

  void out() override {
    @autoreleasepool {
      [std::exchange(there_, [to_ml_multi_array(tensor_) retain]) release];
    }
  }
  void back() override {
    @autoreleasepool {
      returned_ = from_ml_multi_array("returned", there_);
    }
  }
  Tensor returned() const override { return returned_; }

 private:
  Tensor tensor_;
  MLMultiArray* there_ = nil;
  Tensor returned_;
};

}  // namespace

std::unique_ptr<Trip> start_ml_multi_array_trip(const Array& array) { return std::make_unique<MultiArrayTrip>(array); }

}  // namespace ferry::cli
