// llama-quantize's mixes as tables. A mix, such as Q4_K_M, gives most matrices its base type, and more bits to those
// that matter most.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "models/gguf/llama_quantize.h"
#include "tensorferry/encoding.h"

namespace ferry::llama_quantize {

struct Mix {
  std::string_view name;
  Encoding base;
  FileType file_type;
  std::string_view alias = {};
  bool needs_importance = false;  // Each base-type matrix inside the layers must have an imatrix entry.
};

std::span<const Mix> all_mixes();

// Returns the mix with that name, alias or file type number, in any case, or null.
const Mix* mix_named(std::string_view name);
// Does the same, but throws std::invalid_argument, with the valid names, if there is no such mix.
const Mix& find_mix(std::string_view name);

// Returns the mix whose matrices are all `dtype`, or null.
const Mix* plain_mix(DType dtype);

// Returns the base type of that name, in any case. Throws std::invalid_argument, with the valid names.
Encoding find_type(std::string_view name);

enum class Role : uint8_t { kHead, kEmbedding, kKey, kValue, kAttentionOutput, kDown, kOther };

// The conditions that a rule can require of a tensor and its model, as bits.
enum Fact : uint32_t {
  kFalcon = 1 << 0,
  kSeventyB = 1 << 1,      // The model has the size that llama.cpp calls 70B.
  kEightExperts = 1 << 2,  // The model has exactly eight experts.
  kGrouped = 1 << 3,       // At least four query heads share each key and value head.
  kImportance = 1 << 4,    // The job has an importance matrix.
  kExpertStack = 1 << 5,   // The tensor holds several matrices.
  kUnfitRows = 1 << 6,     // The tensor's rows are not whole blocks of the mix's base type.
  // The remaining facts give the tensor's position among the tensors of its role.
  kFirstTwo = 1 << 7,
  kFirstFour = 1 << 8,
  kFirstSixteenth = 1 << 9,
  kFirstEighth = 1 << 10,
  kMoreBits = 1 << 11,  // llama.cpp's use_more_bits: the first and last eighths, and every third tensor between them.
};

constexpr uint32_t fact_if(bool holds, Fact fact) { return holds ? fact : 0U; }
uint32_t facts_of_position(uint64_t index, uint64_t count);

Encoding type_in(const Mix& mix, Role role, uint32_t facts);

// Returns the type with smaller blocks that stands in for `type` where rows do not fit it, if there is such a type.
std::optional<Encoding> fallback_for(Encoding type);

}  // namespace ferry::llama_quantize
