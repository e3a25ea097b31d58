// weight.bin: a header, then a record and the data of each blob. The program has their names and shapes.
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

  // Checks that the literal's numbers are all there. `folder` is the program's, inside the model.
  StoredNumbers locate(const Literal& literal, const Source& program, const std::string& folder,
                       std::string_view tensor);

  // Of the files that were opened.
  uint64_t size() const { return size_; }

 private:
  const std::shared_ptr<const Source>& file(const std::string& path);

  OpenFile open_file_;
  std::map<std::string, std::shared_ptr<const Source>> files_;
  uint64_t size_ = 0;
};

}  // namespace ferry::coreml
