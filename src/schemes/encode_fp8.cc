// Encodes block-scaled FP8. Each block is multiplied by the factor that takes its largest magnitude to 448, the largest
// E4M3 value, and is then rounded. The file stores the reciprocal of each factor, in <weight>_scale_inv.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/scratch.h"
#include "encodings/folded.h"
#include "encodings/transcode.h"
#include "kernels/dequantize.h"
#include "kernels/magnitude.h"
#include "schemes/config.h"
#include "schemes/encode.h"
#include "schemes/layer_writer.h"

namespace ferry::schemes {
namespace {

constexpr float kLargestE4M3 = 448;
constexpr uint64_t kPieceValues = 1 << 20;

// Returns 448 / `peak`, computed in PyTorch's order of operations. If that overflows, returns 2^126, the largest factor
// whose reciprocal is a normal number.
float factor_for(float peak) {
  const float factor = peak == 0 ? 1 : 1 / peak * kLargestE4M3;
  return std::isfinite(factor) ? factor : 0x1p126F;
}

struct Fp8Layer {
  Tensor tensor;
  uint64_t side;
  Shape scales_shape;
  bool measure;

  // `box` must consist of whole blocks of one matrix.
  void make_codes(const PartInputs& inputs, const Box& box, std::span<std::byte> out) const {
    const RunReader& reader = *inputs.values;
    const Scratch elements(reader.encoding().nbytes(out.size()));
    std::byte* next = elements.bytes().data();
    for_each_run(tensor.shape(), box, [&](uint64_t first, uint64_t count) {
      reader.read_elements(first, count, next);
      next += reader.encoding().nbytes(count);
    });

    const uint64_t columns = box.shape.back();
    const uint64_t rows = out.size() / columns;
    Shape place = box.start;
    place.back() /= side;
    uint64_t& band = place[place.size() - 2] /= side;
    for (uint64_t row = 0; row < rows; row += side, ++band) {
      const Band part{&elements.bytes()[reader.encoding().nbytes(row * columns)], reader.encoding(),
                      std::min(side, rows - row), columns};
      encode_band(inputs, part, flat_index(scales_shape, place), &out[row * columns]);
    }
  }

 private:
  // The source's elements for one row of blocks.
  struct Band {
    const std::byte* elements;
    Encoding stored;
    uint64_t rows;
    uint64_t columns;

    const std::byte* row(uint64_t index) const { return elements + stored.nbytes(index * columns); }
  };

  void encode_band(const PartInputs& inputs, const Band& band, uint64_t first_scale, std::byte* out) const {
    const Scratch room(band.columns * sizeof(float));
    std::byte* const bytes = room.bytes().data();
    float* const values = floats_in(room.bytes()).data();
    std::vector<float> factors(ceil_div(band.columns, side));
    for (uint64_t row = 0; row < band.rows; ++row) {
      transcode(band.stored, band.row(row), band.columns, DType::kF32, bytes);
      raise_peaks(values, band.columns, side, factors.data());
    }
    if (!std::isfinite(largest_magnitude(factors.data(), factors.size())))
      throw_if_fault(Fault::kNotFinite, tensor.name(), kFp8);
    std::vector<float> scales(factors.size());
    for (size_t i = 0; i < factors.size(); ++i) {
      factors[i] = factor_for(factors[i]);
      scales[i] = 1 / factors[i];
    }
    inputs.put_scales(first_scale, scales);

    for (uint64_t row = 0; row < band.rows; ++row, out += band.columns) {
      transcode(band.stored, band.row(row), band.columns, DType::kF32, bytes);
      apply(Operation::kMultiply, {factors.data(), side}, values, band.columns);
      transcode(DType::kF32, bytes, band.columns, DType::kF8E4M3, out);
      if (!measure) continue;
      transcode(DType::kF8E4M3, out, band.columns, DType::kF32, bytes);
      apply(Operation::kMultiply, {scales.data(), side}, values, band.columns);
      inputs.add_deviation(first_scale, compare({band.stored, band.row(row)}, {DType::kF32, bytes}, band.columns));
    }
  }
};

}  // namespace

std::vector<OutputTensor> fp8_parts(const Tensor& tensor, uint64_t side, bool measure) {
  const Shape& shape = tensor.shape();
  const size_t rows = shape.size() - 2;
  Shape scales = shape;
  for (const size_t axis : {rows, rows + 1}) scales[axis] = ceil_div(shape[axis], side);

  // Each piece of work holds whole blocks. A row of blocks with over 2 * kPieceValues values is split evenly by
  // columns, into the fewest pieces of about that size.
  Shape piece(shape.size(), 1);
  piece.back() = round_up(ceil_div(shape.back(), ceil_div(shape.back() * side, 2 * kPieceValues)), side);
  piece[rows] = round_up(kPieceValues / 2 / piece.back(), side);
  const auto copy_scales = [scales](const PartInputs& inputs, const Box& box, std::span<std::byte> out) {
    inputs.get_scales(flat_index(scales, box.start), floats_in(out));
  };
  return layer_outputs(tensor, kFp8, element_count(scales),
                       {{"", DType::kF8E4M3, shape, piece,
                         std::bind_front(&Fp8Layer::make_codes, Fp8Layer{tensor, side, scales, measure}), true},
                        {"_scale_inv", DType::kF32, scales, row_major_piece(scales, kPieceValues / 8), copy_scales}});
}

Json fp8_settings(uint64_t side, std::span<const std::string> plain_modules) {
  return settings_from(
      fmt::format(
          R"({{"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [{0}, {0}]}})",
          side),
      "modules_to_not_convert", plain_modules);
}

}  // namespace ferry::schemes
