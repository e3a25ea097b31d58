#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>

#include "encodings/ggml_tables.h"
#include "scalar_blocks.h"

namespace ferry::test {
namespace {

class Block {
 public:
  explicit Block(const uint8_t* bytes) : bytes_(bytes) {}

  // Returns `count` bits, from bit `first` of the little-endian number that starts at byte `offset`.
  int bits(int offset, int first, int count) const {
    int value = 0;
    for (int i = 0; i < count; ++i) value |= (bytes_[offset + (first + i) / 8] >> ((first + i) % 8) & 1) << i;
    return value;
  }
  int byte(int offset) const { return bytes_[offset]; }
  int signed_byte(int offset) const { return byte(offset) - (byte(offset) > 127 ? 256 : 0); }
  float half(int offset) const { return scalar_half(static_cast<uint32_t>(bits(offset, 0, 16))); }
  float single(int offset) const {
    float value = 0;
    std::memcpy(&value, bytes_ + offset, sizeof value);
    return value;
  }
  // Returns field `index`, where each run of `run` bytes holds fields in its bytes' lowest `width` bits, then the next.
  int planar(int offset, int run, int width, int index) const {
    const int per_run = run * 8 / width;
    return bits(offset + index / per_run * run + index % run, index % per_run / run * width, width);
  }

 private:
  const uint8_t* bytes_;
};

float f(int number) { return static_cast<float>(number); }

template <class Grid>
float grid_value(const Grid& grid, int entry, int position) {
  return static_cast<int8_t>(grid[static_cast<size_t>(entry)] >> (8 * position));
}

float sign_of(int signs, int position) { return (signs >> position & 1) != 0 ? -1.0F : 1.0F; }
float sign_of_seven(int seven, int position) {
  return sign_of(seven | std::popcount(static_cast<unsigned>(seven)) % 2 << 7, position);
}

float six_bit_groups(const Block& b, int i, int code) {
  const int group = i / 32;
  const int scale = group < 4 ? b.bits(4 + group, 0, 6) : b.bits(8 + group, 0, 4) | b.bits(group, 6, 2) << 4;
  const int minimum = group < 4 ? b.bits(8 + group, 0, 6) : b.bits(8 + group, 4, 4) | b.bits(4 + group, 6, 2) << 4;
  return b.half(0) * f(scale) * f(code) - b.half(2) * f(minimum);
}

float tq1_0(const Block& b, int i) {
  const int byte = i < 160 ? i % 32 : i < 240 ? 32 + i % 16 : 48 + i % 4;
  const int digit = i < 160 ? i / 32 : i < 240 ? (i - 160) / 16 : (i - 240) / 4;
  const int fraction = b.byte(byte) * static_cast<int>(std::pow(3, digit)) % 256;
  const int code = fraction * 3 / 256;
  return f(code - 1) * b.half(52);
}

float nvfp4(const Block& b, int i) {
  const int exponent = b.bits(i / 16, 3, 4);
  const int mantissa = b.bits(i / 16, 0, 3);
  const float scale = exponent == 0 ? std::ldexp(f(mantissa), -9) : std::ldexp(f(8 + mantissa), exponent - 10);
  return f(kDoubledFp4Levels[b.planar(4, 8, 4, i)]) * (b.byte(i / 16) == 0x7F ? 0 : scale / 2);
}

float iq1_s(const Block& b, int i) {
  const int group = 34 + i / 32 * 2;
  const float value = grid_value(kIq1Grid, b.byte(2 + i / 8) | b.bits(group, i % 32 / 8 * 3, 3) << 8, i % 8);
  return b.half(0) * f(2 * b.bits(group, 12, 3) + 1) * (value + 0.125F * sign_of(b.bits(group, 15, 1), 0));
}

float iq1_m(const Block& b, int i) {
  int scale = 0;
  for (int part = 0; part < 4; ++part) scale |= b.bits(48 + 2 * part, 12, 4) << (4 * part);
  const int high = b.bits(32, i / 8 * 4, 4);
  const float value = grid_value(kIq1Grid, b.byte(i / 8) | (high & 7) << 8, i % 8);
  return scalar_half(static_cast<uint32_t>(scale)) * f(2 * b.bits(48 + i / 64 * 2, i % 64 / 16 * 3, 3) + 1) *
         (value + 0.125F * sign_of(high, 3));
}

float iq2_xxs(const Block& b, int i) {
  const int group = 2 + i / 32 * 8;
  return b.half(0) * (0.5F + f(b.bits(group + 4, 28, 4))) * 0.25F *
         grid_value(kIq2XxsGrid, b.byte(group + i % 32 / 8), i % 8) *
         sign_of_seven(b.bits(group + 4, i % 32 / 8 * 7, 7), i % 8);
}

float iq2_xs(const Block& b, int i) {
  return b.half(0) * (0.5F + f(b.bits(66, i / 16 * 4, 4))) * 0.25F *
         grid_value(kIq2XsGrid, b.bits(2, i / 8 * 16, 9), i % 8) * sign_of_seven(b.bits(2, i / 8 * 16 + 9, 7), i % 8);
}

float iq2_s(const Block& b, int i) {
  return b.half(0) * (0.5F + f(b.bits(74, i / 16 * 4, 4))) * 0.25F *
         grid_value(kIq2SGrid, b.byte(2 + i / 8) | b.bits(66, i / 8 * 2, 2) << 8, i % 8) * sign_of(b.bits(34, i, 1), 0);
}

float iq3_xxs(const Block& b, int i) {
  const int group = 66 + i / 32 * 4;
  return b.half(0) * (0.5F + f(b.bits(group, 28, 4))) * 0.5F * grid_value(kIq3XxsGrid, b.byte(2 + i / 4), i % 4) *
         sign_of_seven(b.bits(group, i % 32 / 8 * 7, 7), i % 8);
}

float iq3_s(const Block& b, int i) {
  return b.half(0) * f(1 + 2 * b.bits(106, i / 32 * 4, 4)) *
         grid_value(kIq3SGrid, b.byte(2 + i / 4) | b.bits(66, i / 4, 1) << 8, i % 4) * sign_of(b.bits(74, i, 1), 0);
}

float q2_k(const Block& b, int i) {
  return b.half(80) * f(b.bits(i / 16, 0, 4)) * f(b.planar(16, 32, 2, i)) - b.half(82) * f(b.bits(i / 16, 4, 4));
}

float q3_k(const Block& b, int i) {
  const int scale = b.planar(96, 8, 4, i / 16) | b.planar(104, 4, 2, i / 16) << 4;
  return b.half(108) * f(scale - 32) * f((b.planar(32, 32, 2, i) | b.planar(0, 32, 1, i) << 2) - 4);
}

float q6_k(const Block& b, int i) {
  return b.half(208) * f(b.signed_byte(192 + i / 16)) * f((b.planar(0, 64, 4, i) | b.planar(128, 32, 2, i) << 4) - 32);
}

float iq4_xs(const Block& b, int i) {
  const int scale = b.bits(4, i / 32 * 4, 4) | b.bits(2, i / 32 * 2, 2) << 4;
  return b.half(0) * f(scale - 32) * f(kIq4Levels[b.planar(8, 16, 4, i)]);
}

float q1_0(const Block& b, int i) { return b.bits(2, i, 1) != 0 ? b.half(0) : -b.half(0); }
float q2_0(const Block& b, int i) { return f(b.bits(2, 2 * i, 2) - 1) * b.half(0); }
float q4_0(const Block& b, int i) { return f(b.planar(2, 16, 4, i) - 8) * b.half(0); }
float q4_1(const Block& b, int i) { return f(b.planar(4, 16, 4, i)) * b.half(0) + b.half(2); }
float q5_0(const Block& b, int i) { return f((b.planar(6, 16, 4, i) | b.bits(2, i, 1) << 4) - 16) * b.half(0); }
float q5_1(const Block& b, int i) { return f(b.planar(8, 16, 4, i) | b.bits(4, i, 1) << 4) * b.half(0) + b.half(2); }
float q8_0(const Block& b, int i) { return f(b.signed_byte(2 + i)) * b.half(0); }
float q8_1(const Block& b, int i) { return f(b.signed_byte(4 + i)) * b.half(0); }
float q8_k(const Block& b, int i) { return f(b.signed_byte(4 + i)) * b.single(0); }
float q4_k(const Block& b, int i) { return six_bit_groups(b, i, b.planar(16, 32, 4, i)); }
float q5_k(const Block& b, int i) { return six_bit_groups(b, i, b.planar(48, 32, 4, i) | b.planar(16, 32, 1, i) << 4); }
float tq2_0(const Block& b, int i) { return f(b.planar(0, 32, 2, i) - 1) * b.half(64); }
float iq4_nl(const Block& b, int i) { return b.half(0) * f(kIq4Levels[b.planar(2, 16, 4, i)]); }
float mxfp4(const Block& b, int i) {
  return f(kDoubledFp4Levels[b.planar(1, 16, 4, i)]) * std::ldexp(1.0F, b.byte(0) - 128);
}

}  // namespace

float scalar_half(uint32_t code) {
  const auto exponent = static_cast<int>(code >> 10 & 31);
  const auto mantissa = static_cast<int>(code & 1023);
  float magnitude = exponent == 0 ? std::ldexp(f(mantissa), -24) : std::ldexp(f(1024 + mantissa), exponent - 25);
  if (exponent == 31) magnitude = mantissa == 0 ? std::numeric_limits<float>::infinity() : std::nanf("");
  return code >> 15 != 0 ? -magnitude : magnitude;
}

float scalar_decode(std::string_view encoding, const uint8_t* block, int index) {
  static const std::map<std::string_view, float (*)(const Block&, int)> decoders = {
      {"q1_0", q1_0},   {"q2_0", q2_0},       {"q4_0", q4_0},   {"q4_1", q4_1},       {"q5_0", q5_0},
      {"q5_1", q5_1},   {"q8_0", q8_0},       {"q8_1", q8_1},   {"q8_k", q8_k},       {"q2_k", q2_k},
      {"q3_k", q3_k},   {"q4_k", q4_k},       {"q5_k", q5_k},   {"q6_k", q6_k},       {"tq1_0", tq1_0},
      {"tq2_0", tq2_0}, {"iq1_s", iq1_s},     {"iq1_m", iq1_m}, {"iq2_xxs", iq2_xxs}, {"iq2_xs", iq2_xs},
      {"iq2_s", iq2_s}, {"iq3_xxs", iq3_xxs}, {"iq3_s", iq3_s}, {"iq4_nl", iq4_nl},   {"iq4_xs", iq4_xs},
      {"mxfp4", mxfp4}, {"nvfp4", nvfp4},
  };
  return decoders.at(encoding)(Block(block), index);
}

}  // namespace ferry::test
