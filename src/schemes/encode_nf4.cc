// Encodes NF4, in the layout that bitsandbytes.cc describes. The pass that writes the codes saves each block's scale,
// its absmax. Under double quantization, the passes for the later tensors subtract the scales' mean from each scale,
// and quantize the differences in "nested" blocks of 256.
#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <numeric>

#include "base/arithmetic.h"
#include "base/scratch.h"
#include "encodings/folded.h"
#include "encodings/transcode.h"
#include "io/config_file.h"
#include "kernels/bit_fields.h"
#include "kernels/dequantize.h"
#include "kernels/magnitude.h"
#include "kernels/nested_scales.h"
#include "kernels/nf4.h"
#include "schemes/config.h"
#include "schemes/encode.h"
#include "schemes/layer_writer.h"

namespace ferry::schemes {
namespace {

constexpr uint64_t kPieceBlocks = 16 << 10;  // The blocks in a piece, a multiple of kNestedBlock.
constexpr uint64_t kStretchBlocks = 512;     // The floats of this many blocks fit the second-level cache.

class Nf4Layer {
 public:
  Nf4Layer(Tensor tensor, const Nf4Options& options)
      : tensor_(std::move(tensor)), options_(options), blocks_(ceil_div(tensor_.size(), kNf4Block)) {}

  uint64_t blocks() const { return blocks_; }

  void make_codes(const PartInputs& inputs, const Box& box, std::span<std::byte> out) {
    const uint64_t first = 2 * box.start[0] / kNf4Block;
    const Scratch room(ceil_div(2 * out.size(), kNf4Block) * sizeof(float));
    const std::span<float> scales = floats_in(room.bytes());
    for_each_stretch(inputs, first, scales.size(), [&](uint64_t block, std::span<const float> values) {
      encode_nf4(values.data(), values.size(), &out[block * kNf4Block / 2], &scales[block]);
    });
    if (!std::isfinite(largest_magnitude(scales.data(), scales.size())))
      throw_if_fault(Fault::kNotFinite, tensor_.name(), kNf4);
    inputs.put_scales(first, scales);
  }

  void make_scales(const PartInputs& inputs, const Box& box, std::span<std::byte> out) {
    inputs.get_scales(box.start[0], floats_in(out));
    if (options_.measure) measure(inputs, box.start[0], floats_in(out));
  }

  void make_scale_codes(const PartInputs& inputs, const Box& box, std::span<std::byte> out) {
    std::vector<float> scales = centred_scales(inputs, box.start[0], out.size());
    auto* codes = reinterpret_cast<uint8_t*>(out.data());
    for (size_t first = 0; first < scales.size(); first += kNestedBlock) {
      const size_t count = std::min(kNestedBlock, scales.size() - first);
      const float peak = encode_nested_block(&scales[first], count, codes + first);
      for (size_t i = first; options_.measure && i < first + count; ++i)
        scales[i] = nested_values()[codes[i]] * peak + offset_;
    }
    if (options_.measure) measure(inputs, box.start[0], scales);
  }

  void make_nested_scales(const PartInputs& inputs, const Box& box, std::span<std::byte> out) {
    uint64_t first = box.start[0] * kNestedBlock;
    const std::vector<float> scales =
        centred_scales(inputs, first, std::min(box.shape[0] * kNestedBlock, blocks_ - first));
    first = 0;
    for (float& peak : floats_in(out)) {
      peak = largest_magnitude(&scales[first], std::min<size_t>(kNestedBlock, scales.size() - first));
      first += kNestedBlock;
    }
  }

  void make_state(const PartInputs& inputs, const Box& /*box*/, std::span<std::byte> out) {
    const std::string text = state(options_.double_quant ? offset(inputs) : 0);
    std::ranges::copy(std::as_bytes(std::span(text)), out.begin());
  }

  // Returns the quant_state JSON. `offset`, the mean of the scales, is printed at a fixed width, because the file is
  // laid out before that mean is known.
  std::string state(double offset) const {
    const std::string nested = fmt::format(
        R"(, "nested_blocksize": {}, "nested_dtype": "float32", "nested_offset": {:.17e})", kNestedBlock, offset);
    return fmt::format(R"({{"quant_type": "nf4", "blocksize": {}, "dtype": "{}", "shape": [{}]{}}})", kNf4Block,
                       torch_name(options_.dtype), fmt::join(tensor_.shape(), ", "),
                       options_.double_quant ? nested : "");
  }

 private:
  // Reads `blocks` blocks from block `first` on, a few at a time. Calls `visit(blocks_read_before, values)` for each
  // read.
  template <class Visit>
  void for_each_stretch(const PartInputs& inputs, uint64_t first, uint64_t blocks, Visit visit) const {
    const Scratch room(kStretchBlocks * kNf4Block * sizeof(float));
    for (uint64_t block = 0; block < blocks; block += kStretchBlocks) {
      const uint64_t start = (first + block) * kNf4Block;
      const uint64_t count = std::min(std::min(kStretchBlocks, blocks - block) * kNf4Block, tensor_.size() - start);
      inputs.values->read_floats(start, count, floats_in(room.bytes()).data());
      visit(block, floats_in(room.bytes()).first(count));
    }
  }

  // Returns the mean of the scales. PyTorch's mean may differ in the last bit, since its order of summing depends on
  // the machine.
  float offset(const PartInputs& inputs) {
    std::call_once(has_offset_, [&] {
      double sum = 0;
      std::vector<float> scales;
      for (uint64_t first = 0; first < blocks_; first += kPieceBlocks) {
        scales.resize(std::min(kPieceBlocks, blocks_ - first));
        inputs.get_scales(first, scales);
        sum = std::accumulate(scales.begin(), scales.end(), sum);
      }
      offset_ = sum <= std::numeric_limits<float>::max() ? static_cast<float>(sum) / static_cast<float>(blocks_)
                                                         : static_cast<float>(sum / static_cast<double>(blocks_));
    });
    return offset_;
  }

  std::vector<float> centred_scales(const PartInputs& inputs, uint64_t first, uint64_t count) {
    std::vector<float> scales(count);
    inputs.get_scales(first, scales);
    const float mean = offset(inputs);
    apply(Operation::kSubtract, {&mean, count}, scales.data(), count);
    return scales;
  }

  // Records the quantization error of the blocks from `first` on, given their final `scales`. The codes were written
  // before those scales were known and were not kept, so they are encoded again here.
  void measure(const PartInputs& inputs, uint64_t first, std::span<const float> scales) const {
    constexpr size_t kValues = kStretchBlocks * kNf4Block;
    std::vector<std::byte> packed(kValues / 2 + kUnpackingSlack);
    std::vector<uint8_t> codes(kValues + kUnpackingSlack);
    std::vector<float> decoded(kValues);
    for_each_stretch(inputs, first, scales.size(), [&](uint64_t block, std::span<const float> values) {
      encode_nf4(values.data(), values.size(), packed.data(), decoded.data());
      unpack_high_nibbles_first(packed.data(), values.size(), codes.data());
      look_up(codes.data(), values.size(), NibbleTable(kNf4Values.data()), decoded.data());
      apply(Operation::kMultiply, {&scales[block], kNf4Block}, decoded.data(), values.size());
      inputs.add_deviation(first, compare({DType::kF32, std::as_bytes(values).data()},
                                          {DType::kF32, std::as_bytes(std::span(decoded)).data()}, values.size()));
    });
  }

  Tensor tensor_;
  Nf4Options options_;
  uint64_t blocks_;
  std::once_flag has_offset_;
  float offset_ = 0;
};

}  // namespace

std::vector<OutputTensor> nf4_parts(const Tensor& tensor, const Nf4Options& options) {
  using enum DType;
  const auto layer = std::make_shared<Nf4Layer>(tensor, options);
  const auto by = [&](auto member) { return std::bind_front(member, layer); };
  const uint64_t blocks = layer->blocks();
  const Shape state = {layer->state(0).size()};
  std::vector<PartSpec> parts = {
      {"", kU8, {ceil_div(tensor.size(), 2), 1}, {kPieceBlocks * kNf4Block / 2, 1}, by(&Nf4Layer::make_codes), true},
      {".absmax",
       options.double_quant ? kU8 : kF32,
       {blocks},
       {kPieceBlocks},
       by(options.double_quant ? &Nf4Layer::make_scale_codes : &Nf4Layer::make_scales),
       options.measure},
      constant_part(".quant_map", kNf4Values),
      {".quant_state.bitsandbytes__nf4", kU8, state, state, by(&Nf4Layer::make_state)},
  };
  if (options.double_quant) {
    parts.push_back({".nested_absmax",
                     kF32,
                     {ceil_div(blocks, kNestedBlock)},
                     {kPieceBlocks / kNestedBlock},
                     by(&Nf4Layer::make_nested_scales)});
    parts.push_back(constant_part(".nested_quant_map", nested_values()));
  }
  return layer_outputs(tensor, kNf4, blocks, std::move(parts));
}

Json nf4_settings(const Nf4Options& options, std::span<const std::string> plain_modules) {
  return settings_from(
      fmt::format(R"({{"quant_method": "bitsandbytes", "load_in_4bit": true, "load_in_8bit": false,)"
                  R"("bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": {}, "bnb_4bit_compute_dtype": "{}",)"
                  R"("bnb_4bit_quant_storage": "uint8"}})",
                  options.double_quant, torch_name(options.dtype)),
      "llm_int8_skip_modules", plain_modules);
}

}  // namespace ferry::schemes
