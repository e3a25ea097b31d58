// What a scheme works with: one would-be weight of a checkpoint, and the tensors that are named after it.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "base/fail.h"
#include "schemes/settings.h"
#include "tensor/dequantization.h"
#include "tensorferry/archive.h"

namespace ferry::schemes {

// A part's name, given that of its weight. "*_scale" is that name and then "_scale". One without a star, such as
// "qweight", stands in place of the last word of a name that ends in "weight".
using PartName = std::string_view;

// Empty if the weight can have no such part.
std::string name_of_part(std::string_view weight, PartName part);
// The reverse. Empty if `name` is no such part of any weight.
std::string name_of_weight(std::string_view name, PartName part);

class Checkpoint {
 public:
  Checkpoint(const Archive& archive, OpenBeside open, const OpenOptions& options);

  const TensorList& tensors() const { return archive_.tensors; }
  const Metadata& metadata() const { return archive_.metadata; }
  const Limits& limits() const { return options_.limits; }
  bool allows_inexact() const { return options_.allow_inexact; }
  // Whether the user gave that key of the settings.
  bool overrides(std::string_view key) const { return override_.find(key) != nullptr; }
  // They are read when they are first needed. If that fails they are empty, and `settings_error` says why.
  const Settings& settings();
  const std::string& settings_error() const { return settings_error_; }
  // Whether a tensor's name ends in "weight_scale_inv".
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
  // The name without ".weight".
  std::string module() const;
  const Checkpoint& checkpoint() const { return checkpoint_; }
  const Settings& settings() const { return checkpoint_.settings(); }
  // Whether the config names a library of which we know nothing. Its layouts may only look like ours.
  bool is_foreign() const;

  const Tensor* find(PartName part) const;
  bool has(PartName part) const { return find(part) != nullptr; }
  bool has(PartName part, std::initializer_list<DType> types) const;

  // A scheme calls this once it knows the layer for its own. From then on, an error is that layer's.
  void recognize(std::string_view layout);
  const std::string& layout() const { return layout_; }
  // What to list the layer as, if it turns out that it cannot be read.
  void set_shape(Shape shape) { shape_ = std::move(shape); }
  const Shape& shape() const { return shape_; }
  // The values would be misread without the settings.
  void rely_on_settings() { relies_on_settings_ = true; }
  bool relies_on_settings() const { return relies_on_settings_; }

  // Each makes the part one of the layer's own, and checks that it has elements, of that kind. A required one that is
  // missing is a FormatError.
  const Tensor* take(PartName part);
  const Tensor& take(const Tensor& part);
  const Tensor& require(PartName part);
  const Tensor& require(PartName part, std::initializer_list<DType> types);
  const Tensor& require_integers(PartName part);
  const Tensor& require_floats(PartName part);
  const std::vector<const Tensor*>& taken() const { return taken_; }

  void check_shape(const Tensor& part, const Shape& expected) const;
  void check_rank(const Tensor& part, size_t least, size_t most = kMaxRank) const;
  // A small part that holds the text of an object.
  Json read_json(PartName part);

  template <class... Args>
  [[noreturn]] void fail_as_damaged(fmt::format_string<Args...> format, Args&&... args) const {
    throw FormatError(fmt::format(format, std::forward<Args>(args)...));
  }
  // For a layout that we do not decode.
  [[noreturn]] void refuse(std::string_view layout);

 private:
  Checkpoint& checkpoint_;
  std::string name_;
  std::string layout_;
  Shape shape_ = {0};
  bool relies_on_settings_ = false;
  std::vector<const Tensor*> taken_;
};

bool is_integer(Encoding encoding);
bool is_float8(Encoding encoding);

// Each is empty if the layer is not its own. They are tried in this order.
std::optional<Decoded> fold_unknown_layout(Layer& layer);
std::optional<Decoded> fold_bitsandbytes(Layer& layer);
std::optional<Decoded> fold_gptq_or_awq(Layer& layer);
std::optional<Decoded> fold_compressed_tensors(Layer& layer);
std::optional<Decoded> fold_gpt_oss(Layer& layer);
std::optional<Decoded> fold_mlx(Layer& layer);
std::optional<Decoded> fold_scaled(Layer& layer);
std::optional<Decoded> fold_unclaimed_codes(Layer& layer);

}  // namespace ferry::schemes
