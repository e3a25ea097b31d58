// safetensors: a u64 length, that many bytes of JSON, and the data, row-major and little-endian.
#pragma once

#include "plan/format.h"

namespace ferry::safetensors {

extern const Format kFormat;

inline constexpr std::string_view kMetadataKey = "__metadata__";

// The types are in the order of the official library's enum, whose writer puts tensors of later types first.
const std::vector<TypeCode<std::string_view>>& types();

std::vector<OutputFile> plan(PlanRequest request);

}  // namespace ferry::safetensors
