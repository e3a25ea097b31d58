// The name patterns by which a tensor may belong to a quantized layer. PartName, in layer.h, explains their syntax.
#pragma once

#include <string_view>

namespace ferry::schemes {

// The parts from which a weight is computed.
inline constexpr std::string_view kWeightParts[] = {
    "*.quant_state.bitsandbytes__nf4",
    "*.quant_state.bitsandbytes__fp4",
    "*.absmax",
    "*.quant_map",
    "*.nested_absmax",
    "*.nested_quant_map",
    "SCB",
    "*_format",
    "qweight",
    "qzeros",
    "scales",
    "g_idx",
    "biases",
    "*_packed",
    "*_shape",
    "*_zero_point",
    "*_g_idx",
    "*_global_scale",
    "*_scale_inv",
    "*_weight_scale",
    "*_weight_scale_2",
    "*_scale",
    "*_scale_2",
    "scale_weight",
    "qscale_weight",
    "scale",
    "comfy_quant",
    "*_blocks",
    "*_scales",
    "*.blocks",
    "*.scales",
};

// The parts that quantize a layer's inputs and outputs. A decoded weight has no use for them.
inline constexpr std::string_view kActivationParts[] = {
    "input_scale", "input_scale_ub", "input_zero_point",  "input_global_scale", "activation_scale",
    "act_scale",   "output_scale",   "output_zero_point", "scale_input",        "qscale_act",
    "k_scale",     "v_scale",        "*_input_scale",     "*_activation_scale",
};

// The quantization tensors that belong to no layer: the scales and zero points of attention, and "scaled_fp8", with
// which ComfyUI marks a file as quantized.
inline constexpr std::string_view kCompanions[] = {
    "k_scale",      "v_scale",      "q_scale",      "kv_scale",   "prob_scale",
    "k_zero_point", "v_zero_point", "q_zero_point", "scaled_fp8",
};

// A layout that we do not decode. It is recognised by its first two parts, and the other parts may be absent.
struct UnknownLayout {
  std::string_view name;
  std::string_view parts[8];
};

inline constexpr UnknownLayout kUnknownLayouts[] = {
    {"Marlin", {"B", "s", "workspace"}},
    {"QQQ", {"B", "s_channel", "s_group", "workspace", "reduce_buffer"}},
    {"Marlin-24", {"B_24", "B_meta", "s", "workspace"}},
    {"compressed-tensors marlin-24", {"*_packed", "scale_packed", "meta"}},
    {"compressed-tensors sparse-bitmask", {"bitmask", "compressed", "shape", "row_offsets"}},
    {"EXL2", {"q_weight", "q_scale", "q_scale_max", "q_groups", "q_invperm", "q_perm"}},
    {"EXL3", {"trellis", "trellis", "suh", "svh", "su", "sv", "mcg", "mul1"}},
    {"HQQ", {"W_q", "zero", "shape", "nbits", "group_size", "axis", "packing"}},
    {"AQLM", {"codes", "codebooks"}},
    {"Quanto", {"*._data", "*._scale", "*._shift"}},
    {"Quanto", {"*._data._data", "*._scale", "*._shift"}},
    {"torchao", {"_weight_qdata", "_weight_scale", "_weight_zero_point"}},
    {"SVDQuant", {"qweight", "wscales", "wzeros", "wtscale", "wcscales"}},
    {"ModelOpt's SVDQuant", {"*", "svdquant_lora_a", "svdquant_lora_b", "pre_quant_scale"}},
};

}  // namespace ferry::schemes
