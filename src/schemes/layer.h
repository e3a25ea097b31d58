// The interface between folding and the schemes. A Layer is a candidate weight of a checkpoint. Through it, a scheme
// finds the tensors that are named after that weight, checks them, and takes them as the layer's parts.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "base/fail.h"
#include "schemes/settings.h"
#include "tensor/dequantization.h"
#include "tensorferry/archive.h"

namespace ferry::schemes {

// A pattern for a part's name. A leading star stands for the weight's name, so "*_scale" turns "x.weight" into
// "x.weight_scale". A pattern without a star replaces the final "weight", so "qweight" gives "x.qweight".
using PartName = std::string_view;

// Returns the name of a weight's part, or an empty name if the pattern does not apply to that weight.
std::string name_of_part(std::string_view weight, PartName part);
// Returns the weight of which `name` would be that part, or an empty name if `name` does not match the pattern.
std::string name_of_weight(std::string_view name, PartName part);

class Checkpoint {
 public:
  Checkpoint(const Archive& archive, OpenBeside open, const OpenOptions& options);

  const TensorList& tensors() const { return archive_.tensors; }
  const Metadata& metadata() const { return archive_.metadata; }
  const Limits& limits() const { return options_.limits; }
  bool allows_inexact() const { return options_.allow_inexact; }
  // Whether the user gave that key in --quantization-config.
  bool overrides(std::string_view key) const { return override_.find(key) != nullptr; }
  // Reads the settings on the first call. If that fails, the settings are empty and `settings_error` says why.
  const Settings& settings();
  const std::string& settings_error() const { return settings_error_; }
  // Whether any tensor's name ends in "weight_scale_inv".
  bool has_inverse_scales() const { return has_inverse_scales_; }

 private:
  const Archive& archive_;
  OpenBeside open_;
  const OpenOptions& options_;
  Json override_;
  std::optional<Settings> settings_;
  std::string settings_error_;
  bool has_inverse_scales_;
};

struct Decoded {
  Encoding encoding;
  TensorDataPtr values;
  Scheme scheme;
};

class Layer {
 public:
  Layer(Checkpoint& checkpoint, std::string name) : checkpoint_(checkpoint), name_(std::move(name)) {}

  const std::string& name() const { return name_; }
  // Returns the name without ".weight".
  std::string module() const;
  const Checkpoint& checkpoint() const { return checkpoint_; }
  const Settings& settings() const { return checkpoint_.settings(); }
  // Whether the config's quant_method is one that we do not know. Such a library's layouts may look like known ones and
  // still differ.
  bool is_foreign() const;

  const Tensor* find(PartName part) const;
  bool has(PartName part) const { return find(part) != nullptr; }
  bool has(PartName part, std::initializer_list<DType> types) const;

  // A scheme calls this once it has recognised the layer. `layout` names the layout in any later error message.
  void recognize(std::string_view layout);
  const std::string& layout() const { return layout_; }
  // Sets the shape with which the layer is listed if it turns out to be unreadable.
  void set_shape(Shape shape) { shape_ = std::move(shape); }
  const Shape& shape() const { return shape_; }
  // Records that the values would be misread without the settings, so that a copy of the parts must keep the settings.
  void rely_on_settings() { relies_on_settings_ = true; }
  bool relies_on_settings() const { return relies_on_settings_; }

  // Each of these claims a tensor as a part of the layer, and checks that it is not empty. Those that name types also
  // check its dtype. If the part is missing, `take` returns null and the others throw FormatError.
  const Tensor* take(PartName part);
  const Tensor& take(const Tensor& part);
  const Tensor& require(PartName part);
  const Tensor& require(PartName part, std::initializer_list<DType> types);
  const Tensor& require_integers(PartName part);
  const Tensor& require_floats(PartName part);
  const std::vector<const Tensor*>& taken() const { return taken_; }

  // Takes and parses a small u8 part that holds JSON.
  Json read_json(PartName part);

  // Throws UnsupportedError for a layout that we do not decode.
  [[noreturn]] void refuse(std::string_view layout);

 private:
  Checkpoint& checkpoint_;
  std::string name_;
  std::string layout_;
  Shape shape_ = {0};
  bool relies_on_settings_ = false;
  std::vector<const Tensor*> taken_;
};

// Both throw FormatError if the part has another shape.
void check_shape(const Tensor& part, const Shape& expected);
void check_rank(const Tensor& part, size_t least, size_t most = kMaxRank);

bool is_integer(Encoding encoding);
bool is_float8(Encoding encoding);

// The schemes, in the order in which they are tried. Each returns nothing if the layer is not in one of its layouts.
std::optional<Decoded> fold_unknown_layout(Layer& layer);
std::optional<Decoded> fold_bitsandbytes(Layer& layer);
std::optional<Decoded> fold_gptq_or_awq(Layer& layer);
std::optional<Decoded> fold_compressed_tensors(Layer& layer);
std::optional<Decoded> fold_gpt_oss(Layer& layer);
std::optional<Decoded> fold_mlx(Layer& layer);
std::optional<Decoded> fold_scaled(Layer& layer);
std::optional<Decoded> fold_unclaimed_codes(Layer& layer);

}  // namespace ferry::schemes
