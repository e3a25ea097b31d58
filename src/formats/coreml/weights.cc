#include "formats/coreml/weights.h"

#include <algorithm>
#include <unordered_map>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/limits.h"
#include "encodings/spec.h"
#include "tensor/bit_packed.h"
#include "tensor/strided.h"
#include "tensor/values.h"
#include "tensor/views.h"

namespace ferry::coreml {
namespace {

// coremltools stores a constant of fewer than ten elements inline. If it holds integers, it is an axis, a shape or a
// stride, and not a weight.
constexpr uint64_t kFewestIntegers = 10;

bool is_weight(const Constant& constant) {
  if (!constant.stored) return true;
  const Shape& shape = constant.data->shape();
  return element_count(shape) >= kFewestIntegers || (is_floating(constant.type->dtype) && !shape.empty());
}

TensorDataPtr data_of(const Constant& constant, const Shape& declared) {
  if (!constant.data) return unreadable_data(declared, constant.unreadable);
  if (constant.stored) return constant.data;
  uint64_t nbytes = 0;
  for (const auto& [part, size] : constant.parts) nbytes += size;
  return folded_view(cast(Tensor("", constant.data), DType::kF32).data(), {*constant.encoding, nbytes});
}

}  // namespace

// Evaluates one function's constants in order, and then lists those that are weights.
class WeightList::Scope {
 public:
  Scope(WeightList& list, const Source& program, const std::string& folder, const std::string& stage,
        const Function& function)
      : list_(list),
        program_(program),
        folder_(folder),
        stage_(stage),
        function_(function),
        first_(list.stages_.insert(stage).second) {}

  void run() {
    for (const Operation& operation : function_.constants()) {
      if (list_.options_.poll) list_.options_.poll();
      operation.type == "const" ? define_literal(operation) : define_decompressed(operation);
    }
    for (const auto& [name, constant, shape] : candidates_) {
      if (!is_listed(name, constant)) continue;
      if (first_) list_.listed_.emplace(stage_ + name, constant.parts);
      if (!first_ && list_.listed_.contains({stage_ + name, constant.parts})) continue;
      list_.list(stage_ + (first_ ? "" : function_.name() + '.') + name, constant, shape);
    }
  }

 private:
  struct Candidate {
    std::string name;
    Constant constant;
    Shape shape;  // The shape that the program declares.
  };

  bool is_listed(const std::string& name, const Constant& constant) const {
    if (constant.sparse_key) return function_.is_used(name);
    if (list_.options_.parts) return constant.stored.has_value();
    // Core ML's compiler copies an operand inline into the `constexpr_` operation that takes it, and leaves the
    // original constant unused. So an operand is recognized by its stored data as well as by its name.
    const bool is_operand =
        operands_.contains(name) || (constant.stored && operand_parts_.contains(constant.parts.begin()->first));
    return is_weight(constant) && (!is_operand || function_.is_used(name));
  }

  Constant constant_of(const Literal& literal, const std::string& name) const {
    const StoredNumbers numbers = list_.blobs_.locate(literal, program_, folder_, name);
    const std::string place = literal.file.empty()
                                  ? name + '=' + literal.bytes
                                  : fmt::format("{}@{}", numbers.location.source->name(), literal.record);
    const size_t number =
        list_.part_numbers_.try_emplace(format_shape(literal.shape) + place, list_.part_numbers_.size()).first->second;
    const uint64_t size = ceil_div(element_count(literal.shape) * literal.type->bits, 8);
    const DType dtype = literal.type->dtype;
    const Location& at = numbers.location;
    return {.data = numbers.bits < 8 ? bit_packed_data(literal.shape, dtype, numbers.bits, at)
                                     : strided_data(literal.shape, dtype, {plain_extent(at.source), at.offset}),
            .type = literal.type,
            .stored = numbers,
            .parts = {{number, size}}};
  }

  void define(const Output& output, const Constant& constant) {
    if (constant.data && !constant.sparse_key && output.shape && *output.shape != constant.data->shape()) {
      fail_in(program_, "tensor {} is declared with the shape {}, but its data has {}", quote(output.name),
              format_shape(*output.shape), format_shape(constant.data->shape()));
    }
    const bool possible = output.shape && checked_nbytes(*output.shape, DType::kF32);
    defined_[output.name] = candidates_.size();
    candidates_.push_back({output.name, constant, possible ? *output.shape : Shape()});
  }

  void define_literal(const Operation& operation) {
    const Output& output = operation.outputs[0];
    const auto value = std::ranges::find(operation.arguments, "val", &Argument::parameter);
    const ElementType* type = value == operation.arguments.end() ? nullptr : value->literal.type;
    if (type != output.type) {
      fail_in(program_, "tensor {} is declared as {}, but its value is {}", quote(output.name),
              output.type != nullptr ? output.type->name : "an unknown type",
              type != nullptr ? type->name : "missing, or not numbers");
    }
    if (type != nullptr) define(output, constant_of(value->literal, output.name));
  }

  void define_decompressed(const Operation& operation) {
    const std::string& name = operation.outputs.back().name;
    Operands operands;
    for (const Argument& argument : operation.arguments) {
      if (argument.literal.type != nullptr) {
        const std::string part = name + '.' + argument.parameter;
        const Constant& constant = operands[argument.parameter] = constant_of(argument.literal, part);
        operand_parts_.insert(constant.parts.begin()->first);
        if (list_.options_.parts) candidates_.push_back({part, constant, {}});
      } else if (const auto known = defined_.find(argument.name); known != defined_.end()) {
        operands[argument.parameter] = candidates_[known->second].constant;
        operands_.insert(argument.name);
      } else if (argument.parameter != "output_dtype") {
        fail_in(program_, "tensor {} is made of {}, which is not an earlier constant", quote(name),
                quote(argument.name));
      }
    }

    std::vector<Constant> results;
    try {
      results =
          decompress(operation.type, operands, fmt::format("{}: tensor {}", printable(program_.name()), quote(name)));
    } catch (const UnsupportedError& error) {
      results.assign(operation.outputs.size(), {.unreadable = error.what()});
    }
    if (results.size() != operation.outputs.size())
      fail_in(program_, "tensor {} has the wrong number of outputs", quote(name));
    for (size_t i = 0; i < results.size(); ++i) define(operation.outputs[i], results[i]);

    // Many operations may share one large mask, and each may read it while the model is opened. So the operands' sizes
    // count against the expansion limit once for each use.
    for (const auto& [parameter, operand] : operands) {
      if (operand.data)
        list_.operand_values_ = saturating_add(list_.operand_values_, element_count(operand.data->shape()));
    }
    check_expansion(list_.options_.limits, program_.name(), program_.size() + list_.blobs_.size(),
                    list_.operand_values_);
  }

  WeightList& list_;
  const Source& program_;
  const std::string& folder_;
  const std::string& stage_;
  const Function& function_;
  bool first_;
  std::vector<Candidate> candidates_;
  std::unordered_map<std::string, size_t> defined_;
  std::set<std::string> operands_;
  std::set<size_t> operand_parts_;
};

void WeightList::add(const Source& program, const std::string& folder, const std::string& stage,
                     const Function& function) {
  Scope(*this, program, folder, stage, function).run();
  check_tensor_count(options_.limits, program.name(), archive_.tensors.size());
}

// Adds a weight to the archive. Nested blocks may reuse a constant's name, so a repeated name gets a number as a
// suffix.
void WeightList::list(const std::string& name, const Constant& constant, const Shape& shape) {
  if (constant.sparse_key)
    return archive_.skipped.push_back({name, "sparse data that the program never makes dense", true});
  std::string unique = name;
  while (archive_.tensors.find(unique) != nullptr) unique = fmt::format("{}.{}", name, ++repeats_[name]);
  archive_.tensors.add({std::move(unique), data_of(constant, shape)});
}

}  // namespace ferry::coreml
