#include "models/pooling.h"

namespace ferry::models {
namespace {

// Records whether the model has a Normalize module. GGUF has no standard key for this, since llama.cpp's programs
// normalize by default.
constexpr const char* kNormalizesKey = "general.tensorferry.normalizes";

}  // namespace

Pooling pooling_from_gguf(const Metadata& metadata, const std::string& prefix, const Leniency& leniency) {
  const uint32_t number = metadata.get<uint32_t>(prefix + kPoolingKey).value_or(0);
  if (number > static_cast<uint32_t>(Pooling::Mode::kLastToken)) {
    inexact(leniency, "a folder cannot hold the {}{} {}, so its model would not pool", prefix, kPoolingKey, number);
    return {};
  }
  return {static_cast<Pooling::Mode>(number), metadata.get<bool>(kNormalizesKey).value_or(true)};
}

void pooling_to_gguf(const Pooling& pooling, const std::string& prefix, Metadata& metadata) {
  if (pooling.mode == Pooling::Mode::kNone) return;
  metadata.set(prefix + kPoolingKey, static_cast<uint32_t>(pooling.mode));
  if (!pooling.normalizes) metadata.set(kNormalizesKey, false);
}

}  // namespace ferry::models
