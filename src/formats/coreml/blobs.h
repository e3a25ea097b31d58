// Reads weight.bin, which has a header and then a record and the data for each "blob". The blobs' names and shapes are
// not in that file, but in the program.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "formats/coreml/program.h"
#include "plan/format.h"
#include "tensor/data.h"

namespace ferry::coreml {

// Where a literal's numbers lie, in row-major order.
struct StoredNumbers {
  Location location;
  uint32_t bits;  // The stored width of each number. If it is under 8, the numbers are one stream of bits.
};

class Blobs {
 public:
  explicit Blobs(OpenFile open_file) : open_file_(std::move(open_file)) {}

  // Finds a literal's numbers, and checks that they are all there. `folder` is the program's folder within the model.
  StoredNumbers locate(const Literal& literal, const Source& program, const std::string& folder,
                       std::string_view tensor);

  // The total size of the weight files that have been opened.
  uint64_t size() const { return size_; }

 private:
  const std::shared_ptr<const Source>& file(const std::string& path);

  OpenFile open_file_;
  std::map<std::string, std::shared_ptr<const Source>> files_;
  uint64_t size_ = 0;
};

}  // namespace ferry::coreml
