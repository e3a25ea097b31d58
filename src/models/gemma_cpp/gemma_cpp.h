// What gemma.cpp knows of its models: their configs, and the names and shapes of their tensors.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/fail.h"
#include "tensorferry/sbs_config.h"
#include "tensorferry/tensor.h"

namespace ferry::gemma_cpp {

inline constexpr std::string_view kEmbedding = "c_embedding";

// Returns the two-dimensional shape that gemma.cpp expects of a tensor, or nothing if the model has no such tensor.
std::optional<Shape> shape_of(std::string_view name, const sbs::ModelConfig& config);

// Returns `shape_of(name, config)` if `stored` is a single row with that many values, and otherwise nothing.
std::optional<Shape> shape_of_row(std::string_view name, const Shape& stored, const sbs::ModelConfig& config);

// True for the biases, which gemma.cpp reads only as f32.
bool must_be_f32(std::string_view name);
// False for norms, biases and the image encoder's "img_" tensors, which gemma.cpp needs as plain floats.
bool may_quantize(const Tensor& tensor);

// Returns the built-in config whose tensors have these names and sizes. Files from 2024 store no config, so gemma.cpp
// has to deduce their model too.
std::optional<sbs::ModelConfig> recognize(std::span<const Tensor> tensors);

// gemma.cpp accepts some matrices either stacked (qkv_ein) or split (qkv1_w and qkv2_w). Returns `tensors` with each
// stacked matrix converted to its split form, if the list `split` has tensors with the names and shapes of that form.
TensorList split_stacked_matrices(const TensorList& tensors, const TensorList& split);

struct Stored {
  std::string_view name;
  Encoding encoding;
  float scale;
  bool is_reencoded = false;  // Whether this job changes its encoding.
};

// Reports what gemma.cpp would abort on or compute wrongly in a file with this config and these tensors. It checks
// nothing if the config names no model.
//
// It calls `inexact` if gemma.cpp would compute a wrong result, or would abort because of an encoding that this job
// chose. Any other problem, such as a model that gemma.cpp has retired, is only a warning.
void check_compatibility(const sbs::ModelConfig& config, std::span<const Stored> tensors, const Leniency& leniency);

}  // namespace ferry::gemma_cpp
