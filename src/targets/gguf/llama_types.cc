#include "targets/gguf/llama_types.h"

#include <algorithm>

#include "base/fail.h"
#include "models/gguf/llama_quantize.h"
#include "tensor/geometry.h"
#include "tensor/value.h"

namespace ferry::llama_quantize {
namespace {

// The first that is part of a name gives the role.
constexpr std::pair<std::string_view, Role> kRoles[] = {
    {"attn_qkv.weight", Role::kValue},
    {"attn_kv_b.weight", Role::kValue},
    {"attn_v.weight", Role::kValue},
    {"attn_k.weight", Role::kKey},
    {"attn_output.weight", Role::kAttentionOutput},
    {"ffn_down", Role::kDown},
};

// The layer counts at which llama.cpp calls a model 70B. A Llama must share its key and value heads too.
constexpr std::pair<std::string_view, uint64_t> kSeventyBLayers[] = {
    {"llama", 80}, {"llama-embed", 80}, {"deci", 80}, {"qwen2", 80}, {"olmo", 80}, {"jais2", 68},
};

// A count, or the first layer's where each has its own. It may be text, as it is in safetensors.
std::optional<uint64_t> count_in(const Value* value) {
  if (value == nullptr) return std::nullopt;
  return std::visit(
      [&]<class T>(const T& inner) -> std::optional<uint64_t> {
        if constexpr (std::is_same_v<T, std::string>) {
          return parse_number<uint64_t>(inner);
        } else if constexpr (kIsVector<T>) {
          if (inner.empty()) return std::nullopt;
          const Value first = static_cast<typename T::value_type>(inner.front());
          return as_count(&first);
        }
        return as_count(value);
      },
      value->variant());
}

}  // namespace

Role role_of(std::string_view name) {
  if (name == "output.weight") return Role::kHead;
  if (name == "token_embd.weight" || name == "per_layer_token_embd.weight") return Role::kEmbedding;
  for (const auto& [part, role] : kRoles) {
    if (name.find(part) != std::string_view::npos) return role;
  }
  return Role::kOther;
}

Mixer::Mixer(const Mix& mix, const Metadata& metadata, std::span<const Tensor> tensors, bool has_importance)
    : mix_(mix) {
  const auto architecture = metadata.require<std::string>("general.architecture");
  const auto count = [&](const char* key) { return count_in(metadata.find(architecture + key)); };
  const uint64_t experts = count(".expert_count").value_or(0);
  const uint64_t heads = count(".attention.head_count").value_or(0);
  const uint64_t kv_heads = count(".attention.head_count_kv").value_or(heads);
  layers_ = count(".block_count").value_or(0);
  has_experts_ = experts > 1;

  const bool seventy_b = std::ranges::count(kSeventyBLayers, std::pair(std::string_view(architecture), layers_)) != 0 &&
                         (!architecture.starts_with("llama") || heads != kv_heads);
  facts_ = fact_if(architecture == "falcon", kFalcon) | fact_if(seventy_b, kSeventyB) |
           fact_if(experts == 8, kEightExperts) | fact_if(kv_heads != 0 && heads / kv_heads >= 4, kGrouped) |
           fact_if(has_importance, kImportance);
  for (const Tensor& tensor : tensors) {
    const Role role = role_of(tensor.name());
    if (role == Role::kHead) tied_ = false;
    if (role == Role::kValue) ++values_;
  }
}

Role Mixer::role_in_mix(std::string_view name) const {
  const Role role = role_of(name);
  return role == Role::kEmbedding && tied_ ? Role::kHead : role;
}

Encoding Mixer::next(const Tensor& tensor) {
  const Role role = role_in_mix(tensor.name());
  uint32_t facts = facts_ | fact_if(matrix_count(tensor.shape()) > 1, kExpertStack) |
                   fact_if(!rows_hold_whole_blocks(tensor.shape(), mix_.base), kUnfitRows);
  if (role == Role::kValue) facts |= facts_of_place(values_seen_++, values_);
  if (role == Role::kDown) {
    // A layer of experts may have several, so there the name tells the place.
    const int block = has_experts_ ? block_of(tensor.name()) : -1;
    facts |= facts_of_place(block < 0 ? downs_seen_ : static_cast<uint64_t>(block), layers_);
    ++downs_seen_;
  }
  return type_in(mix_, role, facts);
}

}  // namespace ferry::llama_quantize
