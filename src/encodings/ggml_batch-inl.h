// The shared driver of all the ggml encoders, which run with one block in each SIMD lane (see kernels/lanes-inl.h).
//
// `encode_batches` cuts the input into batches of 256 consecutive values for each lane: one K-quant block, or eight
// blocks of 32. It transposes a batch so that vector i holds value i of every lane, and calls the type's encoder. That
// encoder computes scales and codes, and `Blocks` transposes them back into the packed fields of each lane's block.
#if defined(FERRY_ENCODINGS_GGML_BATCH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_ENCODINGS_GGML_BATCH_INL_H
#undef FERRY_ENCODINGS_GGML_BATCH_INL_H
#else
#define FERRY_ENCODINGS_GGML_BATCH_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "encodings/ggml_blocks.h"
#include "kernels/affine_search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {

inline constexpr size_t kLaneValues = 256;
inline constexpr size_t kBatchValues = kLaneValues * kLanes;

// With an importance matrix, every ggml type that fits a scale and a minimum tries these candidates.
inline constexpr Sweep kWeightedSweep{-0.9F, 0.05F, 37};

// Writes the fields of one block in each lane.
template <class Block>
class Blocks {
 public:
  static constexpr size_t kPerLane = kLaneValues / Block::kValues;

  HWY_INLINE Blocks(Block* first, Mask& overflowed) : first_(first), overflowed_(overflowed) {}

  // Returns a writer for the block that lies `index` blocks further on in each lane.
  HWY_INLINE Blocks operator[](size_t index) const { return {first_ + index, overflowed_}; }

  // Returns one lane's block, for the fields that `put` and `pack` cannot write.
  HWY_INLINE Block& of_lane(size_t lane) const { return first_[lane * kPerLane]; }

  // Rounds a scale to f16. If it overflows, the batch fails.
  HWY_INLINE Halves to_half(Floats value) const {
    overflowed_ = hn::Or(overflowed_, hn::Not(hn::Abs(value) < splat(kHalfOverflow)));
    return round_to_half(value);
  }

  // Stores `value` as an f16, and returns the rounded value.
  HWY_INLINE Floats put(Half Block::*field, Floats value) const {
    const Halves half = to_half(value);
    put_word<2>(address_of(field), half.bits);
    return half.value;
  }

  // Packs bits `Shift` to `Shift + Width - 1` of each code into `field`. The field is filled in runs of `Run` bytes.
  // The lowest `Width` bits of a run's bytes come from `Run` consecutive codes, the next `Width` bits from the next
  // `Run` codes, and so on. Codes must be below 256.
  template <int Width, size_t Run, int Shift = 0, class Field>
  HWY_INLINE void pack(Field Block::*field, const Ints* codes) const {
    uint8_t* out = address_of(field);
    if constexpr (sizeof(Field) % 16 == 0) {
#pragma GCC unroll 1
      for (size_t byte = 0; byte < sizeof(Field); byte += 16) {
        Floats quad[4];
        for (size_t i = 0; i < 4; ++i) {
          quad[i] = from_bits(word_of<Width, Run, Shift, 4>(codes + first_code<Width, Run>(byte + 4 * i)));
        }
        store_quad(quad, out + byte, kStride);
      }
    } else {
      constexpr size_t kWordBytes = std::min<size_t>(sizeof(Field), 4);
      for (size_t byte = 0; byte < sizeof(Field); byte += kWordBytes) {
        put_word<kWordBytes>(out + byte, word_of<Width, Run, Shift, kWordBytes>(codes + first_code<Width, Run>(byte)));
      }
    }
  }

 private:
  static constexpr size_t kStride = kPerLane * sizeof(Block);

  template <class Field>
  HWY_INLINE uint8_t* address_of(Field Block::*field) const {
    return reinterpret_cast<uint8_t*>(&(first_->*field));
  }

  template <int Width, size_t Run>
  static constexpr size_t first_code(size_t byte) {
    return byte / Run * Run * (8 / Width) + byte % Run;
  }

  template <int Width, size_t Run, int Shift, size_t Bytes>
  static HWY_INLINE Ints word_of(const Ints* codes) {
    Ints word = ints(0);
#pragma GCC unroll 8
    for (size_t part = 0; part < 8 / Width; ++part) {
      const Ints* own = codes + (8 / Width - 1 - part) * Run;
      Ints bytes = ints(0);
#pragma GCC unroll 4
      for (size_t i = 0; i < Bytes; ++i)
        bytes = hn::Or(hn::ShiftLeft<8>(bytes), own[first_code<Width, Run>(Bytes - 1 - i)]);
      if constexpr (Width < 8) bytes = hn::And(hn::ShiftRight<Shift>(bytes), ints(((1 << Width) - 1) * 0x01010101));
      word = hn::Or(hn::ShiftLeft<Width>(word), bytes);
    }
    return word;
  }

  template <size_t Bytes>
  static HWY_INLINE void put_word(uint8_t* out, Ints word) {
    HWY_ALIGN int32_t words[kLanes];
    hn::Store(word, kInts, words);
    for (size_t lane = 0; lane < kLanes; ++lane) std::memcpy(out + lane * kStride, &words[lane], Bytes);
  }

  Block* first_;
  Mask& overflowed_;
};

// Transposes one batch into lanes, and returns the bits of its largest magnitude.
inline HWY_NOINLINE int32_t load_batch(const float* in, Floats* HWY_RESTRICT values) {
  Ints largest[2] = {ints(0), ints(0)};
  for (size_t i = 0; i < kLaneValues; i += 4) {
    Floats quad[4];
    load_quad(in + i, kLaneValues * sizeof(float), quad);
    for (size_t k = 0; k < 4; ++k) {
      values[i + k] = quad[k];
      largest[k % 2] = hn::Max(largest[k % 2], bits_of(hn::Abs(quad[k])));
    }
  }
  return hn::GetLane(hn::MaxOfLanes(kInts, hn::Max(largest[0], largest[1])));
}

// Calls `encode(values, blocks, index of the first value)` for each batch. The last batch is padded with zeros.
template <class Block, class Encoder>
HWY_INLINE Outcome encode_batches(const float* in, size_t count, std::byte* out, Encoder encode) {
  // A value this large overflows the f16 scale of every type. It is refused before the search, because far larger
  // values make ggml's searches produce NaNs, which would hide the overflow.
  constexpr float kBeyondAnyScale = 0x1p30F;
  constexpr int32_t kInfinityBits = 0x7F800000;
  for (size_t first = 0; first < count; first += kBatchValues) {
    const size_t size = std::min(kBatchValues, count - first);
    Floats values[kLaneValues];
    int32_t largest = 0;
    if (size == kBatchValues) {
      largest = load_batch(in + first, values);
    } else {
      float padded[kBatchValues];
      std::fill(std::copy_n(in + first, size, padded), std::end(padded), 0.0F);
      largest = load_batch(padded, values);
    }
    if (largest >= kInfinityBits) return {.fault = Fault::kNotFinite};
    if (!requires { &Block::exponent; } && std::bit_cast<float>(largest) >= kBeyondAnyScale) {
      return {.fault = Fault::kScaleOverflow};
    }

    Block spare[kBatchValues / Block::kValues];
    Block* blocks = reinterpret_cast<Block*>(out) + first / Block::kValues;
    Mask overflowed = hn::FirstN(kFloats, 0);
    encode(values, Blocks<Block>(size == kBatchValues ? blocks : spare, overflowed), first);
    if (!hn::AllFalse(kFloats, overflowed)) return {.fault = Fault::kScaleOverflow};
    if (size < kBatchValues) std::memcpy(blocks, spare, size / Block::kValues * sizeof(Block));
  }
  return {};
}

// Implements EncodingSpec::encode with an encoder of one block in each lane.
template <class Block, void (*Encoder)(const Floats* values, Blocks<Block> out)>
Outcome encode_plain(const float* in, size_t count, std::byte* out) {
  const auto encode = [&](const Floats* values, Blocks<Block> blocks, size_t first) HWY_ATTR {
    constexpr size_t kCacheLine = 64 / sizeof(float);
    size_t ahead = first + kBatchValues;
    for (size_t block = 0; block < blocks.kPerLane; ++block) {
      // The hardware prefetcher cannot follow reads that jump between the lanes, so the next batch is prefetched.
      for (const size_t end = std::min(count, ahead + kLanes * Block::kValues); ahead < end; ahead += kCacheLine) {
        hwy::Prefetch(in + ahead);
      }
      Encoder(values + block * Block::kValues, blocks[block]);
    }
  };
  return encode_batches<Block>(in, count, out, encode);
}

// Returns each row's mean square, summed in ggml's order. Eight rows go together, to hide the latency of the sums.
inline std::vector<float> mean_squares(const WeightedRows& rows) {
  constexpr size_t kInStep = 8;
  std::vector<float> means;
  while (means.size() < rows.count) {
    const float* row[kInStep];
    float sums[kInStep] = {};
    for (size_t k = 0; k < kInStep; ++k)
      row[k] = rows.values + std::min(means.size() + k, rows.count - 1) * rows.columns;
    for (size_t i = 0; i < rows.columns; ++i) {
      for (size_t k = 0; k < kInStep; ++k) sums[k] += row[k][i] * row[k][i];
    }
    for (const float sum : sums) means.push_back(sum / static_cast<float>(rows.columns));
  }
  return means;
}

// A value's weight in a search is its column's importance times sqrt(sigma2 + value^2). sigma2 is the mean square of
// the block, twice that, or the mean square of the row. With kNone, the weight is the importance alone.
enum class Sigma2 : uint8_t { kNone, kOfBlock, kTwiceOfBlock, kOfRow };

// Implements EncodingSpec::encode_weighted with an encoder of `Count` consecutive blocks in each lane.
template <class Block, Sigma2 Kind, void (*Encoder)(const Floats* values, const Floats* weights, Blocks<Block> out),
          size_t Count = 1>
Outcome encode_weighted(const WeightedRows& rows, std::byte* out) {
  const std::vector<float> row_sigma2s = Kind == Sigma2::kOfRow ? mean_squares(rows) : std::vector<float>();
  const auto sigma2_of = [&](const Floats* block, size_t first) HWY_ATTR {
    if constexpr (Kind == Sigma2::kOfRow) {
      HWY_ALIGN float sigma2s[kLanes];
      for (size_t lane = 0; lane < kLanes; ++lane) {
        sigma2s[lane] = row_sigma2s[std::min((first + lane * kLaneValues) / rows.columns, rows.count - 1)];
      }
      return hn::Load(kFloats, sigma2s);
    } else {
      return sum_of_squares(block, Block::kValues) * splat((Kind == Sigma2::kOfBlock ? 1.0F : 2.0F) / Block::kValues);
    }
  };

  const auto encode = [&](const Floats* values, Blocks<Block> blocks, size_t first) HWY_ATTR {
    float importance[kBatchValues];
    for (size_t done = 0, column = first % rows.columns; done < kBatchValues; column = 0) {
      const size_t size = std::min(kBatchValues - done, rows.columns - column);
      std::copy_n(rows.importance + column, size, importance + done);
      done += size;
    }
    Floats weights[kLaneValues];
    load_batch(importance, weights);
    for (size_t block = 0; Kind != Sigma2::kNone && block < kLaneValues; block += Block::kValues) {
      const Floats sigma2 = sigma2_of(values + block, first + block);
      for (size_t i = block; i < block + Block::kValues; ++i) {
        weights[i] = weights[i] * hn::Sqrt(sigma2 + values[i] * values[i]);
      }
    }
    for (size_t block = 0; block < blocks.kPerLane; block += Count) {
      Encoder(values + block * Block::kValues, weights + block * Block::kValues, blocks[block]);
    }
  };
  return encode_batches<Block>(rows.values, rows.count * rows.columns, out, encode);
}

// Runs a weighted encoder with the squares of the values as weights, as some types do without an importance matrix.
template <class Block, void (*Encoder)(const Floats* values, const Floats* weights, Blocks<Block> out)>
void weigh_by_squares(const Floats* values, Blocks<Block> out) {
  Floats weights[Block::kValues];
  for (size_t i = 0; i < Block::kValues; ++i) weights[i] = values[i] * values[i];
  Encoder(values, weights, out);
}

// Returns the code of a group's scale in the IQ1, IQ2 and IQ3 types, where code c stands for (2 * c + 1) * `unit`.
HWY_INLINE Ints odd_multiple_code(Floats scale, Floats unit, int top) {
  return nearest_int(splat(0.5F) * (splat(1) / unit * scale - splat(1)), 0, top);
}

// These two functions are for the encoders that round directly, with no search. If 1 / scale overflows, ggml casts a
// non-finite float to an integer. That is undefined, but gives the code 0 on x86. To match, `finite_inverse` returns 0
// for such a scale.
HWY_INLINE Mask inverse_overflows(Floats scale) { return hn::Le(hn::Abs(scale), splat(0x1p-128F)); }
HWY_INLINE Floats finite_inverse(Floats scale) {
  return hn::IfThenZeroElse(inverse_overflows(scale), splat(1) / scale);
}

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// These macros define a function `name` for FERRY_DISPATCH. Their other arguments go to the templates above.
#undef FERRY_ENCODER
#define FERRY_ENCODER(name, ...)                                                                                    \
  Outcome name(const float* in, size_t count, std::byte* out) { return encode_plain<__VA_ARGS__>(in, count, out); } \
  static_assert(true)
#undef FERRY_WEIGHTED_ENCODER
#define FERRY_WEIGHTED_ENCODER(name, ...)                                                                    \
  Outcome name(const WeightedRows& rows, std::byte* out) { return encode_weighted<__VA_ARGS__>(rows, out); } \
  static_assert(true)

#endif
