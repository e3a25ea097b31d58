// The rules are those of llama.cpp's src/llama-quant.cpp, at build 9222 unless a comment says otherwise.
#include "models/gguf/llama_quantize.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "encodings/ggml.h"
#include "tensor/value.h"

namespace ferry::llama_quantize {
namespace {

constexpr std::string_view kKeptNames[] = {"position_embd.weight", "token_types.weight"};

// llama-quantize does not quantize a tensor whose name contains any of these strings.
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
    // Builds after 9222 add these, for DeepSeek-V4's routing table, MiniMax's indexer and audio codebooks.
    "ffn_gate_tid2eid.weight",
    "indexer.k_proj.weight",
    "indexer.q_proj.weight",
    "a.rvq.codebook",
    "mm.a.code_embd",
    // The branches of llama.cpp that run DeepSeek-V4.1 multiply by these element by element, which needs floats.
    "engram_q.weight",
    "engram_k.weight",
    // llama-quantize does quantize this one, and llama.cpp then aborts when it transposes Gemma 3's.
    "mm.input_projection",
};

// Builds after 9222 keep these too, but only in the architecture glm5-next. Older ones have some of the same names.
constexpr std::string_view kKeptInGlm5Next[] = {
    "hc_",
    "indexer.attn_q_b",
    "indexer.attn_k",
    "indexer.proj",
    "indexer_compressor_gate",
    "indexer_compressor_ape",
    "ssm_f_a.weight",
    "ssm_f_b.weight",
    "ssm_g_a.weight",
    "ssm_g_b.weight",
    "ssm_beta.weight",
    "attn_kv_a_mqa.weight",
    "attn_k_b.weight",
    "attn_v_b.weight",
};

// The file type that llama.cpp guesses from a model's most frequent tensor type, if that is a quantized one.
constexpr std::pair<Encoding, FileType> kGuessedFileTypes[] = {
    {kQ4_0, kMostlyQ4_0},     {kQ4_1, kMostlyQ4_1},       {kQ5_0, kMostlyQ5_0},       {kQ5_1, kMostlyQ5_1},
    {kQ8_0, kMostlyQ8_0},     {kQ2_K, kMostlyQ2_K},       {kQ3_K, kMostlyQ3_K_M},     {kQ4_K, kMostlyQ4_K_M},
    {kQ5_K, kMostlyQ5_K_M},   {kQ6_K, kMostlyQ6_K},       {kTQ1_0, kMostlyTQ1_0},     {kTQ2_0, kMostlyTQ2_0},
    {kIQ1_S, kMostlyIQ1_S},   {kIQ1_M, kMostlyIQ1_M},     {kIQ2_XXS, kMostlyIQ2_XXS}, {kIQ2_XS, kMostlyIQ2_XS},
    {kIQ2_S, kMostlyIQ2_S},   {kIQ3_XXS, kMostlyIQ3_XXS}, {kIQ3_S, kMostlyIQ3_S},     {kIQ4_NL, kMostlyIQ4_NL},
    {kIQ4_XS, kMostlyIQ4_XS}, {kNVFP4, kMostlyNVFP4},     {kQ1_0, kMostlyQ1_0},
};

// Of two types that are equally frequent, the one that reaches its count first in llama-quantize's order wins.
FileType guessed_file_type(std::vector<Tensor> tensors) {
  std::ranges::sort(tensors, comes_before, &Tensor::name);
  std::map<std::string_view, uint64_t> counts;
  Encoding most = DType::kF32;
  for (const Tensor& tensor : tensors) {
    const uint64_t count = ++counts[tensor.encoding().name()];
    if (count > counts[most.name()]) most = tensor.encoding();
  }
  const auto* found = std::ranges::find(kGuessedFileTypes, most, &std::pair<Encoding, FileType>::first);
  if (found != std::end(kGuessedFileTypes)) return found->second;
  return most == DType::kF16 ? kMostlyF16 : most == DType::kBF16 ? kMostlyBF16 : kAllF32;
}

void set_file_type(Metadata& metadata, uint32_t file_type) {
  constexpr uint32_t kQuantizationVersion = 2;
  set_last(metadata, "general.quantization_version", kQuantizationVersion);
  set_last(metadata, "general.file_type", file_type);
}

bool has_architecture(const Metadata& metadata, std::string_view name) {
  const Value* value = metadata.find("general.architecture");
  const auto* architecture = value == nullptr ? nullptr : value->get_if<std::string>();
  return architecture != nullptr && *architecture == name;
}

// llama.cpp's convolutions in an audio tower cannot take a kernel in bf16, and the depthwise one needs f32.
bool is_audio_kernel(std::string_view name) {
  return name.starts_with("a.conv1d.") || (name.starts_with("a.blk.") && name.ends_with(".conv_dw.weight"));
}

}  // namespace

int block_of(std::string_view name) {
  constexpr std::string_view kPrefix = "blk.";
  int block = -1;
  if (name.starts_with(kPrefix)) std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), block);
  return block;
}

const Value* block_count(const Metadata& metadata) {
  const Value* value = metadata.find("general.architecture");
  const auto* architecture = value == nullptr ? nullptr : value->get_if<std::string>();
  return architecture == nullptr ? nullptr : metadata.find(*architecture + ".block_count");
}

bool is_mmproj(const Metadata& metadata) {
  return has_architecture(metadata, "clip") &&
         (metadata.find("clip.vision.block_count") != nullptr || metadata.find("clip.audio.block_count") != nullptr);
}

bool is_quantizable(const Tensor& tensor) {
  const std::string& name = tensor.name();
  const Shape& shape = tensor.shape();
  // ggml does not count leading dimensions of 1.
  const bool matrix =
      shape.size() >= 2 && std::any_of(shape.begin(), shape.end() - 1, [](uint64_t size) { return size > 1; });
  return matrix && name.ends_with("weight") && std::ranges::count(kKeptNames, name) == 0 && !is_audio_kernel(name) &&
         !contains_any(name, kKeptParts);
}

bool is_kept_in(const Metadata& model, std::string_view name) {
  return has_architecture(model, "glm5-next") && contains_any(name, kKeptInGlm5Next);
}

bool is_clipping_bound(const Tensor& tensor) {
  return tensor.size() == 1 && (tensor.name().ends_with("put_min") || tensor.name().ends_with("put_max"));
}

bool contains_any(std::string_view name, std::span<const std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != std::string_view::npos; });
}

Tensor with_ggml_shape(const Tensor& tensor) {
  Shape shape = tensor.shape();
  shape.erase(shape.begin(), std::ranges::find_if(shape, [](uint64_t size) { return size != 1; }));
  if (shape.empty()) shape = {1};
  return shape == tensor.shape() ? tensor : tensor.reshape(shape);
}

bool comes_before(std::string_view a, std::string_view b) {
  return std::pair(block_of(a), a) < std::pair(block_of(b), b);
}

void set_last(Metadata& metadata, const std::string& key, Value value) {
  metadata.erase(key);
  metadata.set(key, std::move(value));
}

FileType plain_file_type(std::span<const Tensor> tensors) {
  std::map<FileType, uint64_t> values;
  for (const Tensor& tensor : tensors) {
    const bool widens_to_f16 = tensor.encoding().block_bytes() == 1 && !tensor.encoding().is_quantized();
    const DType dtype = widens_to_f16 ? DType::kF16 : tensor.dtype();
    values[dtype == DType::kF16 ? kMostlyF16 : dtype == DType::kBF16 ? kMostlyBF16 : kAllF32] += tensor.size();
  }
  return std::ranges::max_element(values, {}, [](const auto& entry) { return entry.second; })->first;
}

void relabel(Metadata& metadata, std::optional<FileType> file_type) {
  if (!file_type) return metadata.erase("general.file_type");
  if (!is_model(metadata) && !is_mmproj(metadata) && metadata.find("general.file_type") == nullptr) return;
  set_file_type(metadata, *file_type);
}

void relabel_copy(Metadata& metadata, std::span<const Tensor> tensors) {
  constexpr uint32_t kGuessed = 1024;  // LLAMA_FTYPE_GUESSED
  const std::optional<uint64_t> own = as_count(metadata.find("general.file_type"));
  set_file_type(metadata,
                own ? static_cast<uint32_t>(*own) : guessed_file_type({tensors.begin(), tensors.end()}) | kGuessed);
}

}  // namespace ferry::llama_quantize
