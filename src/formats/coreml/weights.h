// Evaluates a program's constants, decides which of them are weights, and names those.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/coreml/program.h"
#include "plan/format.h"

namespace ferry::coreml {

// Where a literal's numbers lie, in row-major order.
struct StoredNumbers {
  Location location;
  uint32_t bits;  // The stored width of each number. If it is under 8, the numbers are one stream of bits.
};

// Reads weight.bin, which has a header and then a record and the data for each "blob". The blobs' names and shapes are
// not in that file, but in the program.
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

// The literals from which a constant is computed. It maps a number that identifies each literal to its size in bytes.
using Parts = std::map<size_t, uint64_t>;

// The value of one of the program's constants.
struct Constant {
  // The values, as elements of `type` or of f32. Null if they cannot be computed, for the reason in `unreadable`.
  TensorDataPtr data = {};
  const ElementType* type = nullptr;
  std::optional<StoredNumbers> stored = {};  // Set if the constant is a literal.
  const EncodingSpec* encoding = nullptr;    // Set if the constant is computed.
  Parts parts = {};
  uint32_t steps = 1;  // The number of operations and literals that reading the constant goes through.
  // An operation on sparse data has two outputs: a mask, and the values that the mask keeps. The `data` of those values
  // is already dense, with zeros filled in. Both outputs have that dense data as their `sparse_key`, so that a later
  // operation can tell that they belong together. The key is null for all other constants.
  TensorDataPtr sparse_key = {};
  // For the values of a sparse operation, where their mask is stored. Empty if each bit of it covers several values.
  std::optional<Location> kept_by = {};
  std::string unreadable = {};
};

using Operands = std::map<std::string, Constant, std::less<>>;

// Returns a constant for each output. Throws FormatError, with a message that starts with `what`, or UnsupportedError.
std::vector<Constant> decompress(std::string_view operation, const Operands& operands, const std::string& what);

class WeightList {
 public:
  WeightList(Archive& archive, OpenFile open_file, const OpenOptions& options)
      : archive_(archive), blobs_(std::move(open_file)), options_(options) {}

  // Adds a function's weights to the archive. `folder` is the program's folder within the model, and `stage` is
  // prefixed to every name. The weights of a stage's first function keep their own names. A later function adds only
  // the weights that differ from the first function's, and names them FUNCTION.NAME.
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
