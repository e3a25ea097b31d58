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

// The two dimensions that gemma.cpp expects of a tensor. Empty for a name that the model does not have.
std::optional<Shape> shape_of(std::string_view name, const sbs::ModelConfig& config);

// That shape, if the tensor is one row of as many values.
std::optional<Shape> shape_of_row(std::string_view name, const Shape& stored, const sbs::ModelConfig& config);

// True for the biases, which gemma.cpp reads only as f32.
bool must_be_f32(std::string_view name);
// False for norms, biases and the others that gemma.cpp needs as plain floats.
bool may_quantize(const Tensor& tensor);

// The built-in config of which these are the tensors, going by their names and sizes. The files that have no config
// leave gemma.cpp to do the same.
std::optional<sbs::ModelConfig> recognize(std::span<const Tensor> tensors);

// gemma.cpp takes some matrices stacked or split. This splits those for which `split` has the parts' shapes.
TensorList in_split_forms(const TensorList& tensors, const TensorList& split);

struct Stored {
  std::string_view name;
  Encoding encoding;
  float scale;
  bool is_reencoded = false;  // Whether this job changes its encoding.
};

// Reports whatever gemma.cpp would abort on or run wrongly in a file of these, if the config claims a model. A wrong
// result is inexact, and so is an abort that this job's choice of encodings causes. What the source already had, such
// as a model that gemma.cpp has retired, is a warning.
void check_objections(const sbs::ModelConfig& config, std::span<const Stored> tensors, const Leniency& leniency);

}  // namespace ferry::gemma_cpp
