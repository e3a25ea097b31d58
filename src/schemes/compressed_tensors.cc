// Reads the packed formats of compressed-tensors. Its formats with a byte for each code are read in scaled.cc.
//
// In "pack-quantized", each row of weight_packed is a bit stream of codes, and each column of weight_zero_point is a
// bit stream of zero points. Both are stored unsigned, with half their range added.
#include "schemes/compressed_tensors.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "encodings/folded.h"
#include "schemes/e2m1.h"
#include "schemes/tables.h"
#include "tensor/transposed.h"
#include "tensor/views.h"

namespace ferry::schemes {
namespace {

constexpr std::string_view kKnownFormats[] = {
    "", "dense", "mixed-precision", "pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized",
};

// How codes are packed into 32-bit words. Up to version 0.14 of compressed-tensors, no code straddles two words.
struct Packing {
  uint32_t bits;
  BitOrder order;

  uint64_t words_for(uint64_t codes) const {
    return order == BitOrder::kStream ? ceil_div(codes * bits, 32) : ceil_div(codes, 32 / bits);
  }
};

bool is_before_dense_packing(const std::string& version) {
  const std::string_view minor = version.starts_with("0.") ? std::string_view(version).substr(2) : "";
  return parse_number<int>(minor.substr(0, minor.find('.'))).value_or(99) <= 14;
}

Packing packing_of(Layer& layer, const Tensor& codes, uint64_t columns) {
  std::vector<Packing> fitting;
  for (uint32_t bits = 1; bits <= 8; ++bits) {
    for (const Packing packing : {Packing{bits, BitOrder::kStream}, Packing{bits, BitOrder::kPaddedWords}}) {
      const bool distinct = packing.order == BitOrder::kStream || 32 % bits != 0;
      if (distinct && packing.words_for(columns) == codes.shape().back()) fitting.push_back(packing);
    }
  }
  const bool older = is_before_dense_packing(layer.settings().text("version"));
  const size_t candidates = fitting.size();
  prefer(fitting, [&](Packing packing) { return layer.settings().bit_widths().contains(packing.bits); });
  prefer(fitting,
         [&](Packing packing) { return 32 % packing.bits == 0 || (packing.order == BitOrder::kStream) != older; });
  if (fitting.size() != 1) {
    fail<FormatError>("its part {} has shape {}, which fits no one width of code for {} columns", quote(codes.name()),
                      format_shape(codes.shape()), columns);
  }
  // If several packings fit the shape, the config made the choice. The exception is 8 bits against 7 bits in padded
  // words, which take the same room: 8 bits win even without a config.
  if (candidates > 1 && (fitting[0].bits != 8 || candidates > 2)) layer.rely_on_settings();
  return fitting[0];
}

Shape true_shape(Layer& layer, const Tensor& codes) {
  const Tensor& stored = layer.require_integers("*_shape");
  check_shape(stored, {codes.shape().size()});
  const std::vector<int64_t> sizes = stored.to_vector<int64_t>();
  Shape shape(sizes.begin(), sizes.end());
  if (!std::equal(shape.begin(), shape.end() - 1, codes.shape().begin()) || !checked_nbytes(shape, DType::kF32) ||
      shape.back() == 0) {
    fail<FormatError>("its part {} says {}, but its codes have shape {}", quote(stored.name()), format_shape(shape),
                      format_shape(codes.shape()));
  }
  return shape;
}

TensorDataPtr unpacked_zeros(const Tensor& zeros, Packing packing, Shape shape) {
  const size_t rows = shape.size() - 2;
  Shape stored = shape;
  stored[rows] = packing.words_for(shape[rows]);
  check_shape(zeros, stored);
  std::swap(shape[rows], shape[rows + 1]);
  return transposed_view(
      dequantized_view({std::move(shape), {transposed_view(zeros.data()), packing.bits, packing.order}}));
}

Decoded packed_integers(Layer& layer, const Tensor& codes) {
  const Shape shape = true_shape(layer, codes);
  const Packing packing = packing_of(layer, codes, shape.back());
  layer.set_shape(shape);
  Dequantization how{shape, {codes.data(), packing.bits, packing.order}};
  const Step scales = step_from(layer, Operation::kMultiply, layer.require_floats("*_scale"), shape);

  if (layer.has("*_zero_point", {DType::kI32})) {
    const Tensor& zeros = layer.require("*_zero_point");
    how.steps = {{Operation::kSubtract, unpacked_zeros(zeros, packing, scales.table->shape()), scales.block}};
  } else {
    how.steps = {constant_step(Operation::kSubtract, static_cast<float>(1 << (packing.bits - 1)), shape)};
    add_zero_points(layer, scales, how);
  }
  how.steps.push_back(scales);
  add_group_index(layer, scales, how);
  return {kPackQuantized, dequantized_view(how), scheme_of(packing.bits, scales, shape, remarks_on(layer))};
}

// Whether all the transforms of a config group were multiplied into the weights, so that none is left for inference.
bool is_fused(const Json& group) {
  const Json* uses = group.find("apply");
  return uses != nullptr && std::ranges::all_of(uses->items, [](const Json& use) {
           return text_of(use.find("location")).starts_with("weight_");
         });
}

}  // namespace

void refuse_transforms(Layer& layer) {
  const Json* transforms = layer.settings().find("transform_config");
  if (transforms == nullptr || transforms->items.empty()) return;
  const Json* groups = transforms->find("config_groups");
  if (groups != nullptr && std::ranges::all_of(groups->items, is_fused)) return;
  layer.rely_on_settings();
  layer.refuse("compressed-tensors with a transform_config");
}

void add_zero_points(Layer& layer, const Step& scales, Dequantization& how) {
  if (!layer.has("*_zero_point") && !layer.settings().all_asymmetric()) return;
  const Tensor& zeros = is_float8(how.codes.type) ? layer.require_floats("*_zero_point")
                                                  : layer.require("*_zero_point", {DType::kI8, DType::kI32});
  if (zeros.size() != element_count(scales.table->shape())) check_shape(zeros, scales.table->shape());
  how.steps.push_back({Operation::kSubtract, reshape_view(zeros.data(), scales.table->shape()), scales.block});
}

void add_group_index(Layer& layer, const Step& scales, Dequantization& how) {
  take_group_index(layer, "*_g_idx", scales.table->shape().back(), how);
  how.group_index_may_be_unset = true;
}

std::string remarks_on(const Layer& layer) {
  const bool asymmetric = layer.has("*_zero_point") && !layer.settings().all_symmetric();
  const bool act_order = layer.has("*_g_idx");
  return fmt::format("{}{}{}", asymmetric ? "asymmetric" : "", asymmetric && act_order ? ", " : "",
                     act_order ? "act-order" : "");
}

std::optional<Decoded> fold_compressed_tensors(Layer& layer) {
  const bool lost_its_codes = (layer.has("*_shape") || layer.has("*_global_scale")) && layer.has("*_scale") &&
                              !layer.has("*") && !layer.has("*_packed");
  const bool has_company = layer.has("*_scale") || layer.has("*_shape") || layer.name().ends_with(".weight");
  if (!lost_its_codes && !(has_company && layer.has("*_packed", {DType::kI32, DType::kU8}))) return std::nullopt;
  layer.recognize("compressed-tensors");
  if (layer.is_foreign()) layer.refuse(layer.settings().method());
  refuse_transforms(layer);
  if (const std::string format = layer.settings().text("format"); std::ranges::count(kKnownFormats, format) == 0)
    layer.refuse("compressed-tensors " + format);
  const Tensor& codes = layer.require("*_packed");
  check_rank(codes, 2);
  if (codes.encoding() == DType::kI32) {
    layer.recognize("compressed-tensors pack-quantized");
    return packed_integers(layer, codes);
  }
  if (layer.has("*_scale", {DType::kU8, DType::kF8E8M0})) {
    layer.recognize("compressed-tensors MXFP4");
    return mxfp4(layer, codes.data(), layer.require("*_scale"));
  }
  if (layer.has("*_scale") || layer.has("*_global_scale")) layer.recognize("compressed-tensors NVFP4");
  const Tensor& scales = layer.require("*_scale", {DType::kF8E4M3});
  return nvfp4(layer, codes.data(), scales, Operation::kDivide, &layer.require_floats("*_global_scale"));
}

}  // namespace ferry::schemes
