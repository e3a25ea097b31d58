// The constants of a Core ML "ML program", which are the only part of it that tensorferry reads. An .mlpackage stores
// its program as a protobuf, and a compiled .mlmodelc stores it as text. Both parsers produce the types in this file.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "tensor/data.h"
#include "tensorferry/open.h"

namespace ferry::coreml {

struct ElementType {
  std::string_view name;
  uint32_t program_code;
  uint32_t blob_code;  // The type's code in weight.bin, or 0 if that file cannot hold the type.
  DType dtype;         // An integer of under 8 bits has the 8-bit dtype that it widens to.
  uint32_t bits;
};

// Both return null for strings, and for types that we do not know.
const ElementType* type_by_code(uint64_t program_code);
const ElementType* type_by_name(std::string_view name);

// A constant array of numbers. They are either in a weight file, which `file` names, or inline, in `bytes`.
struct Literal {
  const ElementType* type = nullptr;
  Shape shape = {};
  std::string file = {};  // "@model_path/weights/weight.bin"
  uint64_t record = 0;    // The offset of the blob's record in that file.
  std::string bytes = {};
  bool packed = true;  // If false, `bytes` spends a whole byte on each integer of under 8 bits.

  // Each appends a number to `bytes`, and returns false if the literal's type cannot hold it.
  bool append(int64_t integer);
  bool append(double number);
};

// An operation's argument, which is either the name of an earlier output or a literal.
struct Argument {
  std::string parameter;
  std::string name = {};
  Literal literal = {};
};

struct Output {
  std::string name;
  std::optional<Shape> shape;  // Empty unless the output is a tensor of known size.
  const ElementType* type = nullptr;
};

// An operation that makes constants: `const`, or one of the `constexpr_` operations, which decompress.
struct Operation {
  std::string type;
  std::vector<Output> outputs = {};
  std::vector<Argument> arguments = {};  // Both the inputs and the attributes.
};

bool makes_constants(std::string_view operation_type);

class Function {
 public:
  Function(std::string name, std::string_view where, const Limits& limits);

  const std::string& name() const { return name_; }
  const std::vector<Operation>& constants() const { return constants_; }
  // Whether the constant `name` is an input of an operation that runs at inference, or an output of a block.
  bool is_used(const std::string& name) const { return used_.contains(name); }

  // A real operation has only a few outputs and arguments, so these two throw FormatError if there are too many.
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

// Receives each parsed function. A pipeline is a model made of sub-models, called stages, and `stage` is the prefix for
// the names of a stage's weights, such as "model1." or "model1.model0.". It is empty outside a pipeline. The default
// function of a stage comes first.
using TakeFunction = std::function<void(const std::string& stage, const Function& function)>;

// The older "neuralnetwork" kind of model is not read. `skip_neural_network` lists a pipeline stage of that kind as
// skipped, and `fail_without_program` throws for a model that has no ML program at all.
void skip_neural_network(Archive& archive, const std::string& stage);
[[noreturn]] void fail_without_program(const Archive& archive, std::string_view where);

// Also adds the model's metadata, and its skipped stages, to `archive`.
void parse_protobuf(std::string_view bytes, const Source& source, const OpenOptions& options, const TakeFunction& take,
                    Archive& archive);

void parse_text(std::string_view text, const Source& source, const OpenOptions& options, const TakeFunction& take);

}  // namespace ferry::coreml
