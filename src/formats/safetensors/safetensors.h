// safetensors: a u64 length, that many bytes of JSON, and the data, row-major and little-endian.
#pragma once

#include "plan/format.h"

namespace ferry::safetensors {

extern const Format kFormat;

inline constexpr std::string_view kMetadataKey = "__metadata__";
inline constexpr uint64_t kLargestHeader = 100'000'000;  // The official reader's limit.

// The types are in the order of the official library's enum, whose writer puts tensors of later types first.
const std::vector<TypeCode<std::string_view>>& types();

// Calls `inexact` for keys and values that are not UTF-8.
void check_is_text(const Metadata& metadata, const StageOptions& options);

std::vector<OutputFile> plan(PlanRequest request);

}  // namespace ferry::safetensors
