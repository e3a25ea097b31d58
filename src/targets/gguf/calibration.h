// Reads the file of --calibration, and matches it with a model. docs/calibration-file.md describes the file.
#pragma once

#include <memory>

#include "targets/gguf/imatrix.h"
#include "targets/target.h"
#include "tensor/moments.h"
#include "tensorferry/archive.h"

namespace ferry::gguf {

// Throws the error for a file that was given as a calibration and is none.
[[noreturn]] void refuse_as_calibration(const Source& file);

// Sets `moments` and `calibrated_model` from `archive`, which is the GGUF in `file`.
void read_calibration(const std::shared_ptr<const Source>& file, const Archive& archive, Imatrix& imatrix);

// Throws Error if the request has a calibration that was made for another model. It reads a few values of each weight,
// but only in the job's first call.
void check_calibration(const TypeRequest& request);

// Returns the calibration's moments for one of the request's tensors, or null if there are none. They have the tensor's
// shape, if `check_calibration` has passed.
std::shared_ptr<const Moments> moments_of(const Tensor& tensor, const TypeRequest& request);

// What guides the encoding of a tensor. At most one member is set.
struct Weighting {
  std::shared_ptr<const Importance> importance = {};
  std::shared_ptr<const Moments> moments = {};
};

// Returns what a conversion uses to encode one of the request's tensors as `type`. It warns of nothing. Throws Error
// for a calibration or an entry that does not suit the tensor.
Weighting weighting_for(const Tensor& tensor, Encoding type, const TypeRequest& request);

}  // namespace ferry::gguf
