#include "tensor/adjusted.h"

#include "base/bytes.h"
#include "base/scratch.h"
#include "encodings/transcode.h"
#include "tensor/views.h"
#include "tensorferry/error.h"

namespace ferry {
namespace {

void negate_integer(std::span<std::byte> number) {
  unsigned carry = 1;
  for (std::byte& byte : number) {
    carry += static_cast<unsigned>(~byte);
    byte = static_cast<std::byte>(carry);
    carry >>= 8;
  }
}

std::vector<double> read_channels(const Tensor& all, uint64_t first, uint64_t count) {
  return all.reshape({all.size()}).slice({{first, count}}).to_vector<double>();
}

}  // namespace

TensorDataPtr sign_flipped(const TensorDataPtr& base, bool negate, bool conjugate) {
  const Encoding encoding = base->encoding();
  const Kind kind = encoding.spec().kind;
  const bool complex = kind == Kind::kComplex;
  if (!negate && !(conjugate && complex)) return base;

  const size_t width = encoding.block_bytes() / (complex ? 2 : 1);
  return derived_view(base, encoding.dtype(),
                      [=](const Box& /*box*/, std::span<const std::byte> in, std::span<std::byte> out) {
                        std::ranges::copy(in, out.begin());
                        for (size_t i = 0; i < out.size() / width; ++i) {
                          if (negate == (complex && conjugate && i % 2 == 1)) continue;
                          const std::span<std::byte> number = out.subspan(i * width, width);
                          kind == Kind::kFloat || complex ? static_cast<void>(number.back() ^= std::byte{0x80})
                                                          : negate_integer(number);
                        }
                      });
}

TensorDataPtr affine_view(const TensorDataPtr& codes, const Tensor& scales, const Tensor& zero_points, size_t axis) {
  const Encoding stored = codes->encoding();
  if (!can_transcode(stored, DType::kF64)) throw FormatError("quantized codes must be integers");
  return derived_view(codes, DType::kF32, [=](const Box& box, std::span<const std::byte> in, std::span<std::byte> out) {
    const bool shared = scales.size() == 1;
    const uint64_t channels = shared ? 1 : box.shape[axis];
    const std::vector<double> scale = read_channels(scales, shared ? 0 : box.start[axis], channels);
    const std::vector<double> zero = read_channels(zero_points, shared ? 0 : box.start[axis], channels);
    uint64_t run = 1;
    for (size_t inner = axis + 1; inner < box.shape.size(); ++inner) run *= box.shape[inner];

    const uint64_t count = element_count(box.shape);
    const Scratch values(count * sizeof(double));
    transcode(stored, in.data(), count, DType::kF64, values.bytes().data());
    for (uint64_t i = 0; i < count; ++i) {
      const uint64_t channel = i / run % channels;
      const double steps = load<double>(&values.bytes()[i * sizeof(double)]) - zero[channel];
      // PyTorch rounds a lone scale to f32 first, and multiplies by a channel's in f64.
      store(&out[i * sizeof(float)],
            static_cast<float>(steps * (shared ? static_cast<float>(scale[0]) : scale[channel])));
    }
  });
}

}  // namespace ferry
