// The importance matrix of a job: llama-imatrix's file in either of its forms, and arrays that the caller gives.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "tensor/importance.h"
#include "tensorferry/convert.h"

namespace ferry {

struct Imatrix {
  std::map<std::string, std::shared_ptr<const Importance>, std::less<>> entries;  // By the tensor's name.
  std::string path;
  std::optional<std::string> dataset;
  uint64_t chunks = 0;
};

// Reads only the headers. There are no entries if the options give none.
Imatrix open_imatrix(const ConvertOptions& options);

// Sets llama-quantize's keys in `quantize.imatrix.`, if there are any entries.
void record(const Imatrix& imatrix, Metadata& metadata);

}  // namespace ferry
