// The rules are those of llama.cpp's src/llama-quant.cpp, at build 9222.
#include "recipes/llama_quantize.h"

#include <algorithm>
#include <charconv>

#include "base/fail.h"
#include "encodings/ggml.h"

namespace ferry::llama_quantize {
namespace {

constexpr Mix kMixes[] = {
    {"Q8_0", kQ8_0, 7, true},
    {"Q4_K", kQ4_K, 15, false},
    {"Q4_K_S", kQ4_K, 14, false},
    {"Q4_K_M", kQ4_K, 15, false},
};

constexpr std::string_view kKeptNames[] = {"position_embd.weight", "token_types.weight"};

// A tensor whose name has any of these in it is kept.
constexpr std::string_view kKeptParts[] = {
    "_norm.weight",
    "ffn_gate_inp.weight",
    "attn_rel_b.weight",
    "altup",
    "laurel",
    "per_layer_model_proj",
    "ssm_conv1d",
    "shortconv.conv.weight",
    "time_mix_first.weight",
    "time_mix_lerp_fused.weight",
    "time_mix_decay_w1.weight",
    "time_mix_decay_w2.weight",
    "time_mix_w0.weight",
    "time_mix_w1.weight",
    "time_mix_w2.weight",
    "time_mix_v0.weight",
    "time_mix_v1.weight",
    "time_mix_v2.weight",
    "time_mix_a0.weight",
    "time_mix_a1.weight",
    "time_mix_a2.weight",
    "time_mix_g1.weight",
    "time_mix_g2.weight",
    ".position_embd",
    "sam.pos_embd",
    "sam.neck.",
    "sam.net_",
    ".rel_pos",
    ".patch_embd",
    ".patch_merger",
};

// -1 outside the blocks.
int block_of(std::string_view name) {
  constexpr std::string_view kPrefix = "blk.";
  int block = -1;
  if (name.starts_with(kPrefix)) std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), block);
  return block;
}

}  // namespace

const Mix& find_mix(std::string_view name) {
  std::string names;
  for (const Mix& mix : kMixes) {
    if (lower_case(mix.name) == lower_case(name)) return mix;
    (names += names.empty() ? "" : ", ") += mix.name;
  }
  fail<std::invalid_argument>("there is no encoder for {}; --quantize takes {}, and --dtype takes f32, f16 and bf16",
                              quote(name), names);
}

std::optional<uint32_t> file_type_of(DType dtype) {
  switch (dtype) {
    case DType::kF32: return 0;
    case DType::kF16: return 1;
    case DType::kBF16: return 32;
    default: return std::nullopt;
  }
}

const Value* block_count(const Metadata& metadata) {
  const Value* value = metadata.find("general.architecture");
  const auto* architecture = value == nullptr ? nullptr : value->get_if<std::string>();
  return architecture == nullptr ? nullptr : metadata.find(*architecture + ".block_count");
}

bool touches(const Tensor& tensor) {
  const std::string& name = tensor.name();
  const Shape& shape = tensor.shape();
  // ggml does not count leading dimensions of 1.
  const bool matrix =
      shape.size() >= 2 && std::any_of(shape.begin(), shape.end() - 1, [](uint64_t size) { return size > 1; });
  return matrix && name.ends_with("weight") && std::ranges::count(kKeptNames, name) == 0 &&
         std::ranges::none_of(kKeptParts, [&](std::string_view part) { return name.find(part) != std::string::npos; });
}

bool comes_before(std::string_view a, std::string_view b) {
  return std::pair(block_of(a), a) < std::pair(block_of(b), b);
}

void relabel(Metadata& metadata, std::optional<uint32_t> file_type) {
  if (!file_type) return metadata.erase("general.file_type");
  if (!is_model(metadata) && metadata.find("general.file_type") == nullptr) return;
  constexpr uint32_t kQuantizationVersion = 2;
  for (const auto& [key, value] :
       {std::pair("general.quantization_version", kQuantizationVersion), {"general.file_type", *file_type}}) {
    metadata.erase(key);  // ggml moves a key to the end when it sets it.
    metadata.set(key, value);
  }
  for (const std::string_view key : {"split.no", "split.count", "split.tensors.count"}) metadata.erase(key);
}

}  // namespace ferry::llama_quantize
