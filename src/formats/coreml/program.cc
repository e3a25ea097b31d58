#include "formats/coreml/program.h"

#include <algorithm>

#include "base/fail.h"
#include "base/limits.h"
#include "encodings/transcode.h"

namespace ferry::coreml {
namespace {

using enum DType;

// The codes are those of coremltools' MIL.proto and BlobDataType.hpp.
constexpr ElementType kTypes[] = {
    {"bool", 1, 0, kBool, 8},     {"fp16", 10, 1, kF16, 16},         {"fp32", 11, 2, kF32, 32},
    {"fp64", 12, 0, kF64, 64},    {"bf16", 13, 5, kBF16, 16},        {"int8", 21, 4, kI8, 8},
    {"int16", 22, 6, kI16, 16},   {"int32", 23, 14, kI32, 32},       {"int64", 24, 0, kI64, 64},
    {"int4", 25, 8, kI8, 4},      {"uint8", 31, 3, kU8, 8},          {"uint16", 32, 7, kU16, 16},
    {"uint32", 33, 15, kU32, 32}, {"uint64", 34, 0, kU64, 64},       {"uint4", 35, 11, kU8, 4},
    {"uint2", 36, 10, kU8, 2},    {"uint1", 37, 9, kU8, 1},          {"uint6", 38, 13, kU8, 6},
    {"uint3", 39, 12, kU8, 3},    {"fp8e4m3fn", 40, 16, kF8E4M3, 8}, {"fp8e5m2", 41, 17, kF8E5M2, 8},
};

constexpr size_t kMostArguments = 32;

template <class Key>
const ElementType* find_type(Key key, Key ElementType::*field) {
  const auto* found = std::ranges::find(kTypes, key, field);
  return found == std::end(kTypes) ? nullptr : found;
}

template <class Number>
bool append_number(Literal& literal, Number number) {
  alignas(8) char element[8];
  const Encoding to = literal.type->dtype;
  const Outcome outcome = transcode(dtype_of<Number>(), reinterpret_cast<const std::byte*>(&number), 1, to,
                                    reinterpret_cast<std::byte*>(element));
  if (outcome.fault != Fault::kNone) return false;
  literal.bytes.append(element, to.block_bytes());
  literal.packed = false;
  return true;
}

}  // namespace

const ElementType* type_by_code(uint64_t program_code) {
  return program_code > 0xFFFF ? nullptr : find_type(static_cast<uint32_t>(program_code), &ElementType::program_code);
}

const ElementType* type_by_name(std::string_view name) { return find_type(name, &ElementType::name); }

bool Literal::append(int64_t integer) {
  if (type->bits < 8) {
    const int64_t least = type->dtype == kI8 ? -(int64_t{1} << (type->bits - 1)) : 0;
    if (integer < least || integer >= least + (int64_t{1} << type->bits)) return false;
  }
  return append_number(*this, integer);
}

bool Literal::append(double number) { return is_floating(type->dtype) && append_number(*this, number); }

void skip_neural_network(Archive& archive, const std::string& stage) {
  archive.skipped.push_back({stage + '*', "a stage of the older neuralnetwork kind", true});
}

void fail_without_program(const Archive& archive, std::string_view where) {
  fail<UnsupportedError>("{}: this Core ML model is {}", printable(where),
                         archive.skipped.empty()
                             ? "not an ML program, and has no weights that tensorferry reads"
                             : "of the older neuralnetwork kind; convert it again, with convert_to=\"mlprogram\"");
}

bool makes_constants(std::string_view operation_type) {
  return operation_type == "const" || operation_type.starts_with("constexpr_");
}

Function::Function(std::string name, std::string_view where, const Limits& limits)
    : name_(std::move(name)), where_(where), limits_(&limits) {
  constexpr size_t kLongestName = 1024;  // The function's name may be prefixed to every weight's name.
  if (name_.size() > kLongestName)
    fail<FormatError>("{}: the name of function {} is impossibly long", printable(where_), quote(name_));
}

void Function::add_output(Operation& operation, Output output) const {
  if (operation.outputs.size() == kMostArguments)
    fail<FormatError>("{}: a constant has too many outputs", printable(where_));
  operation.outputs.push_back(std::move(output));
}

void Function::add_argument(Operation& operation, Argument argument) const {
  if (argument.name.empty() && argument.literal.type == nullptr) return;
  if (operation.arguments.size() == kMostArguments)
    fail<FormatError>("{}: a constant has too many arguments", printable(where_));
  operation.arguments.push_back(std::move(argument));
}

void Function::add(Operation constant) {
  if (constant.outputs.empty()) fail<FormatError>("{}: a constant has no output", printable(where_));
  check_tensor_count(*limits_, where_, constants_.size() + 1);
  for (const Output& output : constant.outputs) defined_.insert(output.name);
  constants_.push_back(std::move(constant));
}

void Function::note_use(std::string_view name) {
  if (const auto found = defined_.find(std::string(name)); found != defined_.end()) used_.insert(*found);
}

}  // namespace ferry::coreml
