// The constants of an ML program, which is all that we need of it. It comes as a protobuf, or as text once compiled.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "tensorferry/open.h"

namespace ferry::coreml {

struct ElementType {
  std::string_view name;
  uint32_t program_code;
  uint32_t blob_code;  // 0 if a file of weights cannot hold it.
  DType dtype;         // For an integer of under a byte, the byte that holds it.
  uint32_t bits;
};

// Null for strings, and for types that we do not know.
const ElementType* type_by_code(uint64_t program_code);
const ElementType* type_by_name(std::string_view name);

// Numbers, in a file of weights or in the program itself.
struct Literal {
  const ElementType* type = nullptr;
  Shape shape = {};
  std::string file = {};  // "@model_path/weights/weight.bin"
  uint64_t record = 0;    // The offset of its record there.
  std::string bytes = {};
  bool packed = true;  // If not, `bytes` has one for each integer of under a byte.

  // Adds to `bytes`. False if the type cannot hold it.
  bool append(int64_t integer);
  bool append(double number);
};

// The name of an earlier output, or else a literal.
struct Argument {
  std::string parameter;
  std::string name = {};
  Literal literal = {};
};

struct Output {
  std::string name;
  std::optional<Shape> shape;  // Empty unless it is a tensor of known size.
  const ElementType* type = nullptr;
};

// `const`, or one of the `constexpr_` that decompress.
struct Operation {
  std::string type;
  std::vector<Output> outputs = {};
  std::vector<Argument> arguments = {};  // Its inputs and its attributes.
};

bool makes_constants(std::string_view operation_type);

class Function {
 public:
  Function(std::string name, std::string_view where, const Limits& limits);

  const std::string& name() const { return name_; }
  const std::vector<Operation>& constants() const { return constants_; }
  // Whether an ordinary operation takes that constant, or a block gives it.
  bool is_used(const std::string& name) const { return used_.contains(name); }

  // An operation has only a few of each, and more are a FormatError.
  void add_output(Operation& operation, Output output) const;
  void add_argument(Operation& operation, Argument argument) const;
  void add(Operation constant);
  void note_use(std::string_view name);

 private:
  std::string name_;
  std::string_view where_;
  const Limits* limits_;
  std::vector<Operation> constants_;
  std::unordered_set<std::string> defined_;
  std::unordered_set<std::string> used_;
};

// Takes each function as it ends, with its stage of the pipeline: "" if there is none, "model1.", "model1.model0.".
// The default function of a stage comes first.
using TakeFunction = std::function<void(const std::string& stage, const Function& function)>;

// A stage of the older kind, whose weights are in its layers, is skipped. A model with no other kind is refused.
void skip_neural_network(Archive& archive, const std::string& stage);
[[noreturn]] void fail_without_program(const Archive& archive, std::string_view where);

bool starts_protobuf(std::string_view head);
// It adds the metadata to `archive`, and the stages that are skipped.
void parse_protobuf(std::string_view bytes, const Source& source, const OpenOptions& options, const TakeFunction& take,
                    Archive& archive);

bool starts_text(std::string_view head);
void parse_text(std::string_view text, const Source& source, const OpenOptions& options, const TakeFunction& take);

}  // namespace ferry::coreml
