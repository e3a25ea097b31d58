#include "targets/gguf/llama_types.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "encodings/ggml.h"
#include "models/gguf/llama_quantize.h"
#include "tensor/geometry.h"
#include "tensor/value.h"

namespace ferry::llama_quantize {
namespace {

// The first of these texts that occurs in a tensor's name gives its role.
constexpr std::pair<std::string_view, Role> kRoles[] = {
    {"attn_qkv.weight", Role::kValue},
    {"attn_kv_b.weight", Role::kValue},
    {"attn_v.weight", Role::kValue},
    {"attn_k.weight", Role::kKey},
    {"attn_q.weight", Role::kQuery},
    {"attn_output.weight", Role::kAttentionOutput},
    {"ffn_up", Role::kUp},
    {"ffn_gate", Role::kGate},
    {"ffn_down", Role::kDown},
};

// The layer counts at which llama.cpp calls a model 70B. A Llama must also use grouped-query attention.
constexpr std::pair<std::string_view, uint64_t> kSeventyBLayers[] = {
    {"llama", 80}, {"llama-embed", 80}, {"deci", 80}, {"qwen2", 80}, {"olmo", 80}, {"jais2", 68},
};

// Reads a hyperparameter as a count. The value may be text, as in safetensors. If it is an array with an item for each
// layer, the first item is returned.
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

uint64_t count_of_role(std::span<const Tensor> tensors, Role role) {
  return static_cast<uint64_t>(
      std::ranges::count(tensors, role, [](const Tensor& one) { return role_of(one.name()); }));
}

bool is_feed_forward(Role role) { return role == Role::kGate || role == Role::kUp || role == Role::kDown; }

// Under MXFP4_MOE, llama-quantize takes any stack of matrices for experts. Builds after 9222 make an exception for the
// attention of bailingmoe3.
bool is_expert_stack(const Tensor& tensor, Role role, std::string_view architecture) {
  return matrix_count(tensor.shape()) > 1 && (architecture != "bailingmoe3" || is_feed_forward(role));
}

// Builds after 9222 give these matrices q8_0 in every mix.
bool is_always_q8_0(std::string_view name, std::string_view architecture) {
  constexpr std::string_view kParts[] = {"attn_q_a", "attn_q_b", "nextn.eh_proj"};
  return architecture == "glm5-next" && contains_any(name, kParts);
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

bool is_head_or_embedding(std::string_view name) {
  const Role role = role_of(name);
  return role == Role::kHead || role == Role::kEmbedding;
}

bool has_tied_head(std::span<const Tensor> tensors) { return count_of_role(tensors, Role::kHead) == 0; }

void apply_mix(const Mix& mix, const Metadata& metadata, std::span<const Tensor> tensors,
               std::span<const size_t> chosen, bool has_importance, std::span<std::optional<Encoding>> types) {
  const auto architecture = metadata.require<std::string>("general.architecture");
  const auto count = [&](const char* key) { return count_in(metadata.find(architecture + key)); };
  const uint64_t experts = count(".expert_count").value_or(0);
  const uint64_t heads = count(".attention.head_count").value_or(0);
  const uint64_t kv_heads = count(".attention.head_count_kv").value_or(heads);
  const uint64_t layers = count(".block_count").value_or(0);
  const bool seventy_b = std::ranges::count(kSeventyBLayers, std::pair(std::string_view(architecture), layers)) != 0 &&
                         (!architecture.starts_with("llama") || heads != kv_heads);
  const uint32_t model_facts = fact_if(architecture == "falcon", kFalcon) | fact_if(seventy_b, kSeventyB) |
                               fact_if(experts == 8, kEightExperts) | fact_if(experts >= 4, kFourOrMoreExperts) |
                               fact_if(has_importance, kImportance) |
                               fact_if(kv_heads != 0 && heads / kv_heads >= 4, kGrouped);
  const bool is_tied = has_tied_head(tensors);
  const uint64_t values = count_of_role(tensors, Role::kValue);
  // A layer of experts may have several ffn_down tensors, so there the block's number gives the position. The low-bit
  // mixes count the tensors even so.
  const bool goes_by_block = experts > 1 && !is_low_bit(mix);

  std::map<Role, uint64_t> seen;
  for (const size_t index : chosen) {
    const Tensor& tensor = tensors[index];
    const Role role = role_of(tensor.name());
    const int block = goes_by_block && is_feed_forward(role) ? block_of(tensor.name()) : -1;
    const uint64_t counted = seen[role]++;
    const uint32_t facts =
        model_facts | fact_if(is_expert_stack(tensor, role, architecture), kExpertStack) |
        fact_if(!rows_hold_whole_blocks(tensor.shape(), mix.base), kUnfitRows) |
        facts_of_position(block < 0 ? counted : static_cast<uint64_t>(block), role == Role::kValue ? values : layers);
    types[index] = is_always_q8_0(tensor.name(), architecture)
                       ? kQ8_0
                       : type_in(mix, role == Role::kEmbedding && is_tied ? Role::kHead : role, facts);
  }
}

}  // namespace ferry::llama_quantize
