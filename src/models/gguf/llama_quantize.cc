// The rules are those of llama.cpp's src/llama-quant.cpp, at build 9222.
#include "models/gguf/llama_quantize.h"

#include <algorithm>
#include <charconv>
#include <map>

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
    // llama-quantize does quantize this one, and llama.cpp then aborts when it transposes Gemma 3's.
    "mm.input_projection",
};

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
  const Value* value = metadata.find("general.architecture");
  const auto* architecture = value == nullptr ? nullptr : value->get_if<std::string>();
  return architecture != nullptr && *architecture == "clip" &&
         (metadata.find("clip.vision.block_count") != nullptr || metadata.find("clip.audio.block_count") != nullptr);
}

bool is_quantizable(const Tensor& tensor) {
  const std::string& name = tensor.name();
  const Shape& shape = tensor.shape();
  // ggml does not count leading dimensions of 1.
  const bool matrix =
      shape.size() >= 2 && std::any_of(shape.begin(), shape.end() - 1, [](uint64_t size) { return size > 1; });
  return matrix && name.ends_with("weight") && std::ranges::count(kKeptNames, name) == 0 && !is_audio_kernel(name) &&
         std::ranges::none_of(kKeptParts, [&](std::string_view part) { return name.find(part) != std::string::npos; });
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
  constexpr uint32_t kQuantizationVersion = 2;
  set_last(metadata, "general.quantization_version", kQuantizationVersion);
  set_last(metadata, "general.file_type", uint32_t{*file_type});
}

}  // namespace ferry::llama_quantize
