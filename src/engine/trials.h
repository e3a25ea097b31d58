// Estimates what a tensor loses in each of several encodings, by encoding a sample of its rows.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "tensor/importance.h"
#include "tensor/moments.h"

namespace ferry {

// A way to encode a tensor. The two pointers mean what they mean in PassOptions.
struct Trial {
  Encoding type;
  std::shared_ptr<const Importance> importance = {};
  std::shared_ptr<const Moments> moments = {};
};

// A tensor of two or more dimensions and at least one value, and what its errors are weighed by.
struct TrialSubject {
  Tensor tensor;
  std::shared_ptr<const Importance> importance = {};
  std::shared_ptr<const Moments> moments = {};
};

// Returns a loss for each trial. With the subject's `moments`, that is the KL divergence that the weights' errors are
// expected to add. Otherwise it is the squared error divided by the sum of squares, both mostly weighted by any
// `importance`. It is infinite if the encoding cannot hold the values. Throws Error for a value that is not finite.
//
// The sample depends only on the subject, and the result is the same on every CPU. It calls `poll_this_thread`.
std::vector<double> run_trials(const TrialSubject& subject, std::span<const Trial> trials);

// Returns the mean square of a tensor's values, from the same kind of sample.
double sampled_mean_square(const Tensor& tensor);

// Guesses the squared length of the vector that a normalization with these weights puts out. The guess exceeds their
// sum of squares if a few are very large, as in GPT-2, since those channels have large inputs too.
double squared_length_after_norm(const Tensor& weights);

}  // namespace ferry
