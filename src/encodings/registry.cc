#include <optional>
#include <vector>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/names.h"
#include "encodings/ggml.h"
#include "encodings/plain.h"
#include "encodings/sbs.h"
#include "kernels/reorder.h"

namespace ferry {
namespace {

constexpr Encoding kQuantized[] = {
    kQ1_0,  kQ2_0,   kQ4_0,   kQ4_1,  kQ5_0,  kQ5_1,  kQ8_0,    kQ8_1,   kQ2_K,  kQ3_K,
    kQ4_K,  kQ5_K,   kQ6_K,   kQ8_K,  kIQ1_S, kIQ1_M, kIQ2_XXS, kIQ2_XS, kIQ2_S, kIQ3_XXS,
    kIQ3_S, kIQ4_NL, kIQ4_XS, kMXFP4, kNVFP4, kTQ1_0, kTQ2_0,   kSfp,    kNuq,   kSbsI8,
};

struct Respelling {
  std::string_view from;
  std::string_view to;
};

// After underscores and hyphens are dropped, kWholeNames respells a whole name, and then kStarts respells its prefix.
constexpr Respelling kWholeNames[] = {
    {"half", "f16"},   {"float", "f32"},   {"single", "f32"},  {"double", "f64"},           {"boolean", "bool"},
    {"fp8", "f8e4m3"}, {"e4m3", "f8e4m3"}, {"e5m2", "f8e5m2"}, {"float8e8m0fnu", "f8e8m0"}, {"f4", "f4e2m1"},
};
constexpr Respelling kStarts[] = {
    {"bfloat", "bf"}, {"float", "f"}, {"fp", "f"}, {"uint", "u"}, {"int", "i"}, {"complex", "c"},
};

std::string canonical(std::string_view name) {
  std::string key = replace_all(replace_all(lower_case(trimmed(name)), "_", ""), "-", "");
  for (const std::string_view library : {"torch.", "numpy.", "np."}) {
    if (key.starts_with(library)) key.erase(0, library.size());
  }
  for (const auto& [from, to] : kWholeNames) {
    if (key == from) key = to;
  }
  for (const auto& [from, to] : kStarts) {
    if (key.starts_with(from)) key.replace(0, from.size(), to);
  }
  if (key.ends_with("fn")) key.resize(key.size() - 2);
  return key;
}

}  // namespace

std::optional<Encoding> find_encoding(std::string_view name) {
  const std::string key = canonical(name);
  for (const Encoding encoding : all_encodings()) {
    if (canonical(encoding.name()) == key) return encoding;
  }
  return std::nullopt;
}

constexpr EncodingSpec kUnknownEncoding{.name = "unknown", .kind = Kind::kUnknown};

std::span<const Encoding> all_encodings() {
  static const std::vector<Encoding> all = [] {
    std::vector<Encoding> list(plain_encodings().begin(), plain_encodings().end());
    list.insert(list.end(), std::begin(kQuantized), std::end(kQuantized));
    return list;
  }();
  return all;
}

std::optional<uint64_t> values_in_bytes(Encoding encoding, uint64_t nbytes) {
  const EncodingSpec& spec = encoding.spec();
  const uint64_t whole = nbytes / spec.block_bytes * spec.block_values;
  const uint64_t rest = nbytes % spec.block_bytes;
  if (rest == 0) return whole;
  if (!spans_rows(encoding) || rest <= spec.head_bytes) return std::nullopt;
  return whole + (rest - spec.head_bytes) * spec.block_values / (spec.block_bytes - spec.head_bytes);
}

void swap_byte_order(Encoding encoding, std::span<std::byte> blocks) {
  const size_t block_bytes = encoding.block_bytes();
  for (const WideField& field : encoding.spec().wide_fields) {
    if (field.count == 0) continue;
    if (size_t{field.width} * field.count == block_bytes) {
      swap_bytes(blocks.data(), blocks.size() / field.width, field.width);
    } else {
      for (size_t at = field.offset; at < blocks.size(); at += block_bytes)
        swap_bytes(&blocks[at], field.count, field.width);
    }
  }
}

std::string_view dtype_name(DType dtype) { return Encoding(dtype).name(); }

DType parse_dtype(std::string_view name) {
  const std::optional<Encoding> encoding = find_encoding(name);
  if (encoding && !encoding->is_quantized()) return encoding->dtype();
  if (encoding) fail<std::invalid_argument>("{} is a quantized encoding, not a dtype; use --quantize", quote(name));
  fail<std::invalid_argument>("{} is not a dtype; the floating ones are f64, f32, f16, bf16, f8_e4m3 and f8_e5m2",
                              quote(name));
}

Encoding::Encoding(DType dtype) : spec_(&plain_encodings()[static_cast<size_t>(dtype)]) {}

Encoding Encoding::parse(std::string_view name) {
  if (const std::optional<Encoding> encoding = find_encoding(name)) return *encoding;
  std::string names;
  for (const Encoding encoding : kQuantized) (names += names.empty() ? "" : ", ") += encoding.name();
  fail<std::invalid_argument>("{} is neither a dtype nor a block type: {}. A mix such as Q4_K_M is for a whole model",
                              quote(name), names);
}

std::string_view Encoding::name() const { return spec_->name; }
DType Encoding::dtype() const { return spec_->dtype; }
bool Encoding::is_quantized() const { return spec_->kind == Kind::kQuantized; }
uint32_t Encoding::block_values() const { return spec_->block_values; }
uint32_t Encoding::block_bytes() const { return spec_->block_bytes; }

uint64_t Encoding::nbytes(uint64_t values) const {
  const uint64_t whole = values / spec_->block_values * spec_->block_bytes;
  const uint64_t rest = values % spec_->block_values;
  if (rest == 0 || !spans_rows(*this)) return whole;
  return whole + spec_->head_bytes + ceil_div(rest * (spec_->block_bytes - spec_->head_bytes), spec_->block_values);
}

}  // namespace ferry
