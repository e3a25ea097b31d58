// Reads GPTQ and AWQ. Both store a layer as [in, out], and a value is (code - zero) * scale.
//
// - GPTQ has qweight [in * bits / 32, out], in which each column is a bit stream, and qzeros [groups, out * bits / 32],
//   in which each row is a bit stream.
// - AWQ has qweight [in, out / 8] and qzeros [groups, out / 8], with the nibbles of each word interleaved.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "encodings/folded.h"
#include "schemes/gptq_zeros.h"
#include "schemes/tables.h"
#include "tensor/transposed.h"
#include "tensor/views.h"

namespace ferry::schemes {
namespace {

constexpr NibbleOrder kAwqOrder = {0, 4, 1, 5, 2, 6, 3, 7};

template <class Word>
void add_to_words(uint64_t addend, const Box& /*box*/, std::span<const std::byte> in, std::span<std::byte> out) {
  for (size_t at = 0; at < in.size(); at += sizeof(Word))
    store(&out[at], static_cast<Word>(load<Word>(&in[at]) + addend));
}

// Adds back the 1 that format v1 subtracts from each zero point. GPTQModel subtracts from whole words, so a field of 0
// borrows from the next field, and we add to whole words too. 3-bit fields straddle words, and each wraps by itself.
void undo_v1(Codes& zeros) {
  if (zeros.bits == 3) {
    zeros.table = Tensor::from_vector<float>("", {16}, {1, 2, 3, 4, 5, 6, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0}).data();
    return;
  }
  const size_t width = zeros.stored->encoding().block_bytes();
  const auto add = width == 1   ? add_to_words<uint8_t>
                   : width == 2 ? add_to_words<uint16_t>
                   : width == 4 ? add_to_words<uint32_t>
                                : add_to_words<uint64_t>;
  const uint64_t ones = ~uint64_t{0} / ((uint64_t{1} << zeros.bits) - 1);
  zeros.stored = derived_view(zeros.stored, zeros.stored->encoding().dtype(), std::bind_front(add, ones));
}

bool is_labelled_v1(const Settings& settings) {
  const std::string format = settings.text("checkpoint_format");
  if (format == "gptq_v2") return false;
  if (format == "gptq" || !settings.method().ends_with("auto-round")) return true;
  const std::string packing = settings.text(settings.find("packing_format") != nullptr ? "packing_format" : "backend");
  return packing.empty() || (packing.find("gptq") != std::string::npos && !packing.ends_with("gptqmodel"));
}

// GPTQModel lists itself in "meta": {"quantizer": ["gptqmodel:1.0.0"]}.
bool is_by_gptqmodel(const Settings& settings) {
  const Json* meta = settings.find("meta");
  const Json* writers = meta != nullptr ? meta->find("quantizer") : nullptr;
  return writers != nullptr && lower_case(writers->dump()).find("gptqmodel") != std::string::npos;
}

// Collects what the config says about the zero points. The format is v1 if the config names no format, or if there is
// no config but the metadata has the key "auto_gptq_version".
GptqConfig gptq_config_of(const Layer& layer) {
  const Settings& settings = layer.settings();
  const Checkpoint& checkpoint = layer.checkpoint();
  GptqConfig config{
      .format = std::nullopt,
      .format_is_forced = checkpoint.overrides("checkpoint_format") || checkpoint.overrides("format"),
      .symmetric = flag_of(settings.find("sym")),
      .by_gptqmodel = is_by_gptqmodel(settings),
  };
  if (!settings.empty() || checkpoint.metadata().find("auto_gptq_version") != nullptr)
    config.format = is_labelled_v1(settings) ? GptqFormat::kV1 : GptqFormat::kV2;
  return config;
}

std::string gptq_remarks(const GptqConfig& config, bool act_order) {
  if (!config.format) return "";
  return fmt::format("{}{}{}", config.format == GptqFormat::kV1 ? "v1" : "v2",
                     config.symmetric == false ? ", asymmetric" : "", act_order ? ", act-order" : "");
}

// Returns the width of the codes. The shapes decide it where they can, because a config may give layers different
// widths.
uint32_t gptq_bits(Layer& layer, const Tensor& codes, const Tensor& zeros) {
  const uint64_t word = uint64_t{8} * codes.encoding().block_bytes();
  const Tensor* groups = layer.find("g_idx");
  std::vector<uint64_t> fitting;
  for (uint64_t bits = 2; bits <= 8; ++bits) {
    if (ceil_div(codes.shape()[1] * bits, word) == zeros.shape()[1]) fitting.push_back(bits);
  }
  prefer(fitting,
         [&](uint64_t bits) { return groups != nullptr && ceil_div(groups->size() * bits, word) == codes.shape()[0]; });
  if (fitting.size() > 1) layer.rely_on_settings();
  prefer(fitting, [&](uint64_t bits) { return layer.settings().bit_widths().contains(bits); });
  prefer(fitting, [&](uint64_t bits) { return codes.shape()[1] * bits % word == 0; });
  if (fitting.size() != 1) {
    fail<FormatError>("its part {} has shape {}, which fits no one width of code for {} outputs", quote(zeros.name()),
                      format_shape(zeros.shape()), codes.shape()[1]);
  }
  const auto bits = static_cast<uint32_t>(fitting[0]);
  if ((bits > 4 && bits < 8) || (bits == 3 && word != 32)) layer.refuse(fmt::format("GPTQ of {} bits, planar", bits));
  return bits;
}

Decoded gptq(Layer& layer, const Tensor& codes, const Tensor& zeros, const Tensor& scales) {
  const uint32_t bits = gptq_bits(layer, codes, zeros);
  const uint64_t word = uint64_t{8} * codes.encoding().block_bytes();
  const uint64_t outputs = codes.shape()[1];
  const uint64_t groups = scales.shape()[0];
  uint64_t inputs = codes.shape()[0] * word / bits;
  const Tensor* index = layer.find("g_idx");
  if (index != nullptr && ceil_div(index->size() * bits, word) == codes.shape()[0]) inputs = index->size();
  Dequantization how{{outputs, inputs}, {transposed_view(codes.data()), bits}};
  layer.set_shape(how.shape);
  check_shape(zeros, {groups, zeros.shape()[1]});
  take_group_index(layer, "g_idx", groups, how);
  const uint64_t size = how.group_index ? find_group_size(layer, inputs, groups).value_or(ceil_div(inputs, groups))
                                        : group_size(layer, scales, inputs, groups);

  const Step scaling = group_step(Operation::kMultiply, transposed_view(scales.data()), size);
  const auto decoded_with = [&](const TensorDataPtr& points, bool is_scaled) {
    Dequantization whole = how;
    whole.steps = {group_step(Operation::kSubtract, transposed_view(points), size)};
    if (is_scaled) whole.steps.push_back(scaling);
    return dequantized_view(std::move(whole));
  };
  const TensorDataPtr stored_zeros = dequantized_view({scales.shape(), {zeros.data(), bits}});
  Codes v1_zeros{zeros.data(), bits};
  undo_v1(v1_zeros);
  GptqReadings readings{
      .as_v1 = decoded_with(dequantized_view({scales.shape(), std::move(v1_zeros)}), true),
      .as_v2 = decoded_with(stored_zeros, true),
      .stored_zeros = stored_zeros,
      .offsets = decoded_with(stored_zeros, false),
      .bits = bits,
      .word_bits = static_cast<uint32_t>(word),
  };

  if (!layer.settings().empty()) layer.rely_on_settings();
  const GptqConfig config = gptq_config_of(layer);
  const bool act_order = how.group_index && flag_of(layer.settings().find("desc_act")).value_or(false);
  return {kGptq,
          gptq_data(std::move(readings), config, fmt::format("layer {}", quote(layer.name())),
                    layer.checkpoint().allows_inexact()),
          scheme_of(bits, scaling, how.shape, gptq_remarks(config, act_order))};
}

Decoded awq(Layer& layer, const Tensor& codes, const Tensor& zeros, const Tensor& scales) {
  const uint64_t groups = scales.shape()[0];
  Dequantization how{{scales.shape()[1], codes.shape()[0]}, {transposed_nibbles_view(codes.data(), kAwqOrder), 4}};
  layer.set_shape(how.shape);
  check_shape(zeros, {groups, codes.shape()[1]});
  const uint64_t size = group_size(layer, scales, how.shape[1], groups);
  const TensorDataPtr points =
      dequantized_view({{how.shape[0], groups}, {transposed_nibbles_view(zeros.data(), kAwqOrder), 4}});
  how.steps = {group_step(Operation::kSubtract, points, size),
               group_step(Operation::kMultiply, transposed_view(scales.data()), size)};
  return {kAwq, dequantized_view(how), scheme_of(4, how.steps[1], how.shape)};
}

// Refuses the layouts that use the same part names as GPTQ and AWQ, but arrange their data differently.
void refuse_other_layouts(Layer& layer) {
  const Settings& settings = layer.settings();
  const auto refuse = [&](std::string_view layout) {
    layer.rely_on_settings();
    layer.refuse(layout);
  };
  if (layer.is_foreign()) refuse(settings.method());
  const std::string format = settings.text("checkpoint_format");
  if (format == "marlin" || flag_of(settings.find("is_marlin_format")).value_or(false)) refuse("Marlin");
  constexpr std::string_view kOurs[] = {"", "gptq", "gptq_v2", "gemm", "exllama", "ipex"};
  std::string version = settings.method() == "awq" || settings.method().empty() ? settings.text("version") : "";
  version.erase(0, version.rfind('.') + 1);  // An enum may have been saved as "AWQLinearVersion.GEMM".
  if (!version.empty() && !is_digit(version[0]) && std::ranges::count(kOurs, version) == 0) refuse("AWQ's " + version);
  if (std::ranges::count(kOurs, format) == 0) refuse(fmt::format("checkpoint_format {}, not gptq or gptq_v2", format));
  if (settings.text("backend") == "llm-awq" || layer.has("scaled_zeros")) refuse("llm-awq");
  if (layer.has("zeros") && !layer.has("qzeros")) refuse("BitBLAS, or GPTQ with zero points that are not packed");
}

}  // namespace

std::optional<Decoded> fold_gptq_or_awq(Layer& layer) {
  const auto has_integers = [&](PartName part) { return layer.has(part) && is_integer(layer.find(part)->encoding()); };
  if (!has_integers("qweight") && !has_integers("qzeros")) return std::nullopt;
  layer.recognize(layer.settings().method() == "awq" ? "AWQ" : "GPTQ");
  refuse_other_layouts(layer);
  const Tensor& codes = layer.require_integers("qweight");
  const Tensor& scales = layer.require("scales", {DType::kF16, DType::kBF16, DType::kF32, DType::kF64});
  check_rank(codes, 2, 2);
  check_rank(scales, 2, 2);
  const bool is_awq = codes.encoding().block_bytes() == 4 && scales.shape()[1] == 8 * codes.shape()[1];
  if (!is_awq && scales.shape()[1] != codes.shape()[1]) {
    fail<FormatError>("its codes have shape {} and its scales {}, which fits neither GPTQ nor AWQ's gemm",
                      format_shape(codes.shape()), format_shape(scales.shape()));
  }
  layer.recognize(is_awq ? "AWQ" : "GPTQ");
  const Tensor& zeros = layer.require("qzeros", {codes.dtype()});
  check_rank(zeros, 2, 2);
  return is_awq ? awq(layer, codes, zeros, scales) : gptq(layer, codes, zeros, scales);
}

}  // namespace ferry::schemes
