// The tensors whose types --fit chooses, and the types that each may get.
#pragma once

#include <vector>

#include "engine/trials.h"
#include "targets/target.h"

namespace ferry::gguf {

struct FitCandidate {
  Trial trial;
  uint64_t size;  // It includes the padding after the tensor.
  // The relative squared error for normally distributed weights. It is 0 for the type that keeps the values exactly.
  double usual_error;
};

struct FitTensor {
  TrialSubject subject;
  // Of two types of one size, the one that llama.cpp runs faster comes first. The last is the largest, and is exact.
  std::vector<FitCandidate> candidates;
  // Without moments, this turns the result of a trial into a KL divergence.
  double prior;
};

// Whether --quantize would give the request's tensor a type.
bool is_typed_by_mix(const Tensor& tensor, const TypeRequest& request);

// Whether the tensor may keep only its stored type, for lack of --allow-requantize.
bool is_held_by_its_blocks(const Tensor& tensor, const TypeRequest& request);

// Returns the request's tensors whose types no option sets.
std::vector<FitTensor> tensors_to_fit(const TypeRequest& request);

}  // namespace ferry::gguf
