// The importance matrix of a job. It comes from a file of llama-imatrix, as GGUF or in the older form, or from a
// calibration, and from arrays that the caller gives.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "plan/options.h"
#include "targets/quantize_options.h"
#include "tensor/importance.h"

namespace ferry {

struct CalibratedModel;
class Moments;

struct Imatrix {
  bool empty() const { return entries.empty() && moments.empty(); }

  std::map<std::string, std::shared_ptr<const Importance>, std::less<>> entries;  // By the tensor's name.
  // These two are set only for --calibration. The head and the embedding have moments, but no entries.
  std::map<std::string, std::shared_ptr<const Moments>, std::less<>> moments;
  std::shared_ptr<CalibratedModel> calibrated_model;
  std::string path;
  std::optional<std::string> dataset;
  uint64_t chunks = 0;
};

// Reads only the file's headers. The result is empty if the options give no matrix.
Imatrix open_imatrix(const ImatrixOptions& options, const StageOptions& stage);

// Returns the quantize.imatrix.* keys with which llama-quantize records the importance matrix that it used. Returns no
// keys if `imatrix` is empty.
Metadata keys_of(const Imatrix& imatrix);

}  // namespace ferry
