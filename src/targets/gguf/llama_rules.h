// The rules by which llama-quantize's mixes give a matrix another type than their base type.
#pragma once

#include <cstdint>

#include "targets/gguf/llama_mixes.h"

namespace ferry::llama_quantize {

enum class Role : uint8_t { kHead, kEmbedding, kQuery, kKey, kValue, kAttentionOutput, kGate, kUp, kDown, kOther };

// The conditions that a rule can require of a tensor and its model, as bits.
enum Fact : uint32_t {
  kFalcon = 1 << 0,
  kSeventyB = 1 << 1,           // The model has the size that llama.cpp calls 70B.
  kEightExperts = 1 << 2,       // The model has exactly eight experts.
  kFourOrMoreExperts = 1 << 3,  // The model has at least four experts.
  kGrouped = 1 << 4,            // At least four query heads share each key and value head.
  kImportance = 1 << 5,         // The job has an importance matrix.
  kExpertStack = 1 << 6,        // The tensor holds several matrices.
  kUnfitRows = 1 << 7,          // The tensor's rows are not whole blocks of the mix's base type.
  // The remaining facts give the tensor's position among the tensors of its role.
  kFirstTwo = 1 << 8,
  kFirstFour = 1 << 9,
  kFirstSixteenth = 1 << 10,
  kFirstEighth = 1 << 11,
  kMiddle = 1 << 12,    // The tensor is in neither the first nor the last eighth.
  kMoreBits = 1 << 13,  // llama.cpp's use_more_bits: the first and last eighths, and every third tensor between them.
};

constexpr uint32_t fact_if(bool holds, Fact fact) { return holds ? fact : 0U; }
uint32_t facts_of_position(uint64_t index, uint64_t count);

// Whether the mix is one of IQ1 and IQ2, which have rules of their own.
bool is_low_bit(const Mix& mix);

Encoding type_in(const Mix& mix, Role role, uint32_t facts);

}  // namespace ferry::llama_quantize
