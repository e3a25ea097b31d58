// GGUF: a magic, a version, two counts, typed keys, a table of tensors, padding, and the data.
#pragma once

#include "io/cursor.h"
#include "plan/format.h"

namespace ferry::gguf {

extern const Format kFormat;

inline constexpr std::string_view kMagic = "GGUF";
inline constexpr std::string_view kExtension = ".gguf";
inline constexpr std::string_view kAlignmentKey = "general.alignment";
inline constexpr uint32_t kDefaultAlignment = 32;

// Each file of a split model has these three keys. Only the first file also has the model's own metadata.
inline constexpr std::string_view kSplitIndexKey = "split.no";
inline constexpr std::string_view kSplitCountKey = "split.count";
inline constexpr std::string_view kSplitTensorsKey = "split.tensors.count";
inline constexpr std::string_view kSplitKeys[] = {kSplitIndexKey, kSplitCountKey, kSplitTensorsKey};

const std::vector<TypeCode<uint32_t>>& types();

// Read and write a type code followed by a value of that type.
Value read_value(Cursor& in, std::string_view key, const Limits& limits);
void write_value(std::string& out, const Value& value);

std::string read_string(Cursor& in, std::string_view what);
void write_string(std::string& out, std::string_view text);

Archive open(const OpenContext& context);
std::vector<OutputFile> plan(PlanRequest request);

// This prefix and a tensor's name form the key under which ComfyUI-GGUF records the tensor's original shape.
inline constexpr std::string_view kShapeKeyPrefix = "comfy.gguf.orig_shape.";

// Returns the shape that the tensor's kShapeKeyPrefix key records, or nothing if it has no such key that fits its size.
std::optional<Shape> recorded_shape(const Metadata& metadata, const Tensor& tensor);

// Gives each tensor the shape that its kShapeKeyPrefix key records, if it has one. The same tensors in their stored
// shapes remain available as the archive's `other_parts`.
void restore_shapes(const Source& source, Archive& archive);

}  // namespace ferry::gguf
