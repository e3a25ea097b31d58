// What --fit assumes about a tensor that no calibration describes.
#pragma once

#include <set>
#include <string>

#include "targets/target.h"

namespace ferry::gguf {

class FitPriors {
 public:
  // The request must outlive this object.
  explicit FitPriors(const TypeRequest& request);

  // Returns the KL divergence that the tensor is expected to add, divided by its relative squared error. The tensor
  // must have values. For the head, this reads some of them.
  double of(const Tensor& tensor) const;

 private:
  double share_in_layer(const std::string& name) const;

  const TypeRequest& request_;
  std::set<std::string_view> names_;
  int layers_ = 1;
  bool embedding_is_head_;
};

}  // namespace ferry::gguf
