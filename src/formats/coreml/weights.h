// Decides which of a program's constants are weights, and names them.
#pragma once

#include <map>
#include <set>
#include <string>

#include "formats/coreml/blobs.h"
#include "formats/coreml/decompress.h"

namespace ferry::coreml {

class WeightList {
 public:
  WeightList(Archive& archive, OpenFile open_file, const OpenOptions& options)
      : archive_(archive), blobs_(std::move(open_file)), options_(options) {}

  // Adds a function's weights to the archive. `folder` is the program's folder within the model. The first function of
  // a stage gives its weights bare names. A later function adds only the weights that differ, as FUNCTION.NAME.
  void add(const Source& program, const std::string& folder, const std::string& stage, const Function& function);

 private:
  class Scope;

  void list(const std::string& name, const Constant& constant, const Shape& shape);

  Archive& archive_;
  Blobs blobs_;
  const OpenOptions& options_;
  std::set<std::string> stages_;
  std::map<std::string, size_t> part_numbers_;
  std::set<std::pair<std::string, Parts>> listed_;  // The weights of each stage's first function.
  uint64_t operand_values_ = 0;
  std::map<std::string, uint64_t> repeats_;
};

}  // namespace ferry::coreml
