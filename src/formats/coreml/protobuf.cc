// Parses model.mlmodel. The field numbers are those of coremltools' Model.proto and MIL.proto.
#include <algorithm>
#include <map>
#include <protozero/pbf_reader.hpp>

#include "base/fail.h"
#include "base/limits.h"
#include "base/protobuf.h"
#include "formats/coreml/program.h"
#include "tensor/geometry.h"

namespace ferry::coreml {
namespace {

enum ModelField : uint32_t {
  kDescription = 2,
  kPipelineClassifier = 200,
  kPipelineRegressor = 201,
  kPipeline = 202,
  kProgram = 502
};
enum DescriptionField : uint32_t { kDefaultFunction = 21, kMetadata = 100 };
enum OperationField : uint32_t { kType = 1, kInputs = 2, kOutputs = 3, kBlocks = 4, kAttributes = 5 };
enum ValueField : uint32_t { kValueType = 2, kImmediate = 3, kBlob = 5 };
enum TensorValueField : uint32_t { kFloats = 1, kInts = 2, kBools = 3, kLongInts = 5, kDoubles = 6, kBytes = 7 };

constexpr uint32_t kNeuralNetworks[] = {500, 303, 403};

class Parser {
 public:
  Parser(const Source& source, const OpenOptions& options, const TakeFunction& take, Archive& archive)
      : source_(source), name_(source.name()), options_(options), take_(take), archive_(archive) {}

  void parse(Message model) {
    parse_model(model, "", 0);
    if (!has_program_) fail_without_program(archive_, name_);
  }

 private:
  void parse_model(Message model, const std::string& stage, uint64_t depth) {
    check_nesting(options_.limits, name_, depth);
    if (std::ranges::any_of(kNeuralNetworks, [&](uint32_t field) { return model[field].is_present(); })) {
      check_tensor_count(options_.limits, name_, archive_.skipped.size());
      skip_neural_network(archive_, stage);
    }
    uint64_t index = 0;
    for (const Message pipeline : {model[kPipeline], model[kPipelineClassifier][1], model[kPipelineRegressor][1]})
      pipeline.for_each(1,
                        [&](Message part) { parse_model(part, fmt::format("{}model{}.", stage, index++), depth + 1); });

    const Message program = model[kProgram];
    has_program_ = has_program_ || program.is_present();
    std::string_view first = model[kDescription][kDefaultFunction].bytes();
    if (first.empty()) first = "main";
    std::vector<std::pair<std::string_view, Message>> functions;
    program.for_each_entry(2, [&](std::string_view name, Message function) {
      check_tensor_count(options_.limits, name_, functions.size());
      functions.emplace_back(name, function);
    });
    std::ranges::stable_sort(functions, {},
                             [&](const auto& entry) { return std::pair(entry.first != first, entry.first); });
    for (const auto& [name, function] : functions) take_(stage, parse_function(name, function));
  }

  Function parse_function(std::string_view name, Message message) {
    Function function(std::string(name), name_, options_.limits);
    const std::string_view opset = message[2].bytes();
    Message chosen;
    message.for_each_entry(3, [&](std::string_view key, Message block) { chosen = key == opset ? block : chosen; });
    if (!chosen.is_present()) fail_in(source_, "function {} has no block for its opset, {}", quote(name), quote(opset));
    parse_block(chosen, function, 0);
    return function;
  }

  void parse_block(Message block, Function& function, uint64_t depth) {
    check_nesting(options_.limits, name_, depth);
    block.for_each(3, [&](Message operation) {
      if (options_.poll) options_.poll();
      if (makes_constants(operation[kType].bytes())) return parse_constant(operation, function);
      operation.for_each_entry(kInputs, [&](std::string_view /*parameter*/, Message argument) {
        argument.for_each(1, [&](Message binding) { function.note_use(binding[1].bytes()); });
      });
      operation.for_each(kBlocks, [&](Message nested) { parse_block(nested, function, depth + 1); });
    });
    block.for_each(2, [&](Message output) { function.note_use(output.bytes()); });
  }

  void parse_constant(Message message, Function& function) const {
    Operation operation{std::string(message[kType].bytes())};
    message.for_each(kOutputs, [&](Message output) {
      function.add_output(
          operation, {std::string(output[1].bytes()), shape_of(output[2][1]), type_by_code(output[2][1].number(1))});
    });
    message.for_each_entry(kInputs, [&](std::string_view parameter, Message argument) {
      const Message binding = argument[1];
      function.add_argument(operation,
                            {std::string(parameter), std::string(binding[1].bytes()), literal_of(binding[2])});
    });
    message.for_each_entry(kAttributes, [&](std::string_view parameter, Message value) {
      function.add_argument(operation, {std::string(parameter), {}, literal_of(value)});
    });
    function.add(std::move(operation));
  }

  static std::optional<Shape> shape_of(Message tensor_type) {
    Shape shape;
    bool known = tensor_type.is_present();
    tensor_type.for_each(3, [&](Message dimension) {
      known = known && dimension[1].is_present() && shape.size() < kMaxRank;
      if (known) shape.push_back(dimension[1].number(1));
    });
    return known ? std::optional(shape) : std::nullopt;
  }

  // The result has no `type` unless the value is an array of numbers.
  Literal literal_of(Message value) const {
    const Message tensor_type = value[kValueType][1];
    const ElementType* type = type_by_code(tensor_type.number(1));
    const std::optional<Shape> shape = shape_of(tensor_type);
    const Message blob = value[kBlob];
    if (blob.is_present() && (type == nullptr || !shape))
      fail_in<UnsupportedError>(source_, "a weight has the unknown type {}, or no fixed shape", tensor_type.number(1));
    if (type == nullptr || !shape) return {};
    Literal literal{type, *shape, std::string(blob[1].bytes()), blob.number(2)};

    const Message tensor = value[kImmediate][1];
    const auto take_bytes = [&](Message numbers) {
      numbers.for_each(1, [&](Message run) { literal.bytes += run.bytes(); });
    };
    take_bytes(tensor[kBytes]);
    if (type->dtype == DType::kF32) take_bytes(tensor[kFloats]);
    if (type->dtype == DType::kF64) take_bytes(tensor[kDoubles]);
    for (const uint32_t field : {kInts, kBools, kLongInts}) {
      tensor[field].for_each(1, [&](Message run) {
        const char* end = run.bytes().data() + run.bytes().size();
        for (const char* next = run.bytes().data(); next != end;) {
          if (!literal.append(static_cast<int64_t>(protozero::decode_varint(&next, end))))
            fail_in(source_, "a constant has a value outside the range of {}", type->name);
        }
      });
    }
    return literal;
  }

  const Source& source_;
  std::string name_;
  const OpenOptions& options_;
  const TakeFunction& take_;
  Archive& archive_;
  bool has_program_ = false;
};

Metadata metadata_of(Message message) {
  Metadata metadata;
  uint32_t field = 0;
  for (const char* key : {"coreml.description", "coreml.version", "coreml.author", "coreml.license"}) {
    if (const std::string_view text = message[++field].bytes(); !text.empty()) metadata.set(key, std::string(text));
  }
  // Protobuf writes a map in no fixed order, so the entries are sorted.
  std::map<std::string_view, std::string_view> entries;
  message.for_each_entry(100, [&](std::string_view key, Message value) { entries[key] = value.bytes(); });
  for (const auto& [key, value] : entries) metadata.set(std::string(key), std::string(value));
  return metadata;
}

}  // namespace

void parse_protobuf(std::string_view bytes, const Source& source, const OpenOptions& options, const TakeFunction& take,
                    Archive& archive) {
  try {
    const Message model(bytes);
    Parser(source, options, take, archive).parse(model);
    archive.metadata = metadata_of(model[kDescription][kMetadata]);
  } catch (const protozero::end_of_buffer_exception&) {
    fail_in<TruncatedError>(
        source, "truncated or damaged: a field of the Core ML model runs past its end; download or copy it again");
  } catch (const protozero::exception&) {
    fail_in(source, "the Core ML model is not a valid protobuf");
  }
}

}  // namespace ferry::coreml
