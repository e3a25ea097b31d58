#include "formats/sbs/config.h"

#include <algorithm>

#include "formats/sbs/config_fields.h"
#include "formats/sbs/words.h"
#include "tensor/value.h"

namespace ferry::sbs {
namespace {

// Until September 2025, the layer type 1 meant Griffin and 2 meant ViT.
constexpr auto kOldGriffin = static_cast<LayerType>(1);
constexpr auto kOldVit = static_cast<LayerType>(2);
// Until March 2025, the prompt wrapping 2 meant PaliGemma.
constexpr auto kOldPaliGemma = static_cast<PromptWrapping>(2);

template <class T>
constexpr bool kIsRecord = std::is_class_v<T> && !kIsVector<T> && !std::is_same_v<T, std::string>;

class ConfigReader {
 public:
  bool has_unknown_fields() const { return has_unknown_fields_; }

  template <class T>
  void read(WordReader& in, T& field) {
    if (in.words_left() == 0) return;
    if constexpr (kIsVector<T>) {
      const uint32_t count = in.read_count();
      if (count > kLongestVector) in.damaged(fmt::format("it has a list of {} items", count));
      field.resize(count);
      for (auto& item : field) read(in, item);
    } else if constexpr (kIsRecord<T>) {
      if constexpr (std::is_same_v<T, VitConfig>) {
        if (in.peek() == 0 || in.peek() >= in.words_left()) return read_loose(in, field);
      }
      WordReader record = in.read_record();
      for_each_field(field, [&](std::string_view /*name*/, auto& member, Since) { read(record, member); });
      has_unknown_fields_ = has_unknown_fields_ || record.words_left() != 0;
    } else {
      in.read(field);
    }
  }

 private:
  // Until January 2025, gemma.cpp stored the vision transformer's (ViT's) fields directly in the model's record, and
  // not in a nested record. `read` detects that layout by its first word, which is not a possible length for a record.
  void read_loose(WordReader& in, VitConfig& vit) {
    for (uint32_t* field : {&vit.model_dim, &vit.seq_len, &vit.num_scales}) read(in, *field);
    read(in, vit.layer_configs);
    for (uint32_t* field : {&vit.patch_width, &vit.image_size}) read(in, *field);
  }

  bool has_unknown_fields_ = false;
};

template <class T>
void write(WordWriter& out, std::string_view name, const T& field, Since date) {
  const auto require = [&](bool holds, std::string_view rule) {
    if (!holds) fail<UnsupportedError>("SBS cannot hold this config: its {} must {}", name, rule);
  };
  if constexpr (kIsVector<T>) {
    require(field.size() <= kLongestVector, "have at most 65,536 items");
    out.write(static_cast<uint32_t>(field.size()));
    for (const auto& item : field) write(out, name, item, date);
  } else if constexpr (kIsRecord<T>) {
    WordWriter record;
    for_each_field(field, [&](std::string_view member_name, const auto& member, Since since) {
      if (since <= date) write(record, member_name, member, date);
    });
    out.write_record(record);
  } else {
    if constexpr (std::is_same_v<T, float>) require(std::isfinite(field), "be finite");
    if constexpr (std::is_same_v<T, std::string>) require(is_plain_text(field), "be ASCII, of at most 256 bytes");
    out.write(field);
  }
}

void replace_types(std::vector<LayerConfig>& layers, LayerType from, LayerType to) {
  for (LayerConfig& layer : layers) layer.type = layer.type == from ? to : layer.type;
}

bool is_paligemma(Model model) { return model >= Model::kPaliGemma_224 && model <= Model::kPaliGemma2_10B_448; }

bool needs_march_fields(const ModelConfig& config) {
  return config.model >= Model::kGemma3_4B || config.wrapping == PromptWrapping::kGemmaVLM || config.pool_dim != 1 ||
         config.vit_config.pool_dim != 1 || config.eos_id != 1 || config.secondary_eos_id != 1 ||
         std::ranges::any_of(config.layer_configs, &LayerConfig::use_qk_norm);
}

}  // namespace

StoredConfig read_config(const Source& source, std::string_view bytes) {
  WordReader in(source, "config", bytes);
  ConfigReader reader;
  ModelConfig config;
  reader.read(in, config);
  replace_types(config.layer_configs, kOldGriffin, LayerType::kGriffin);
  replace_types(config.vit_config.layer_configs, kOldVit, LayerType::kVit);
  if (is_paligemma(config.model) && config.wrapping == kOldPaliGemma) config.wrapping = PromptWrapping::kPaliGemma;
  return {std::move(config), reader.has_unknown_fields()};
}

std::string config_bytes(const ModelConfig& config, FileLayout layout) {
  ModelConfig stored = config;
  replace_types(stored.layer_configs, LayerType::kGriffin, kOldGriffin);
  Since date = config.use_global_timescale ? Since::kLater : Since::kMay2025;
  if (layout == FileLayout::kLegacy) {
    date = needs_march_fields(config) ? Since::kMarch2025 : Since::kJanuary2025;
    replace_types(stored.vit_config.layer_configs, LayerType::kVit, kOldVit);
    if (date == Since::kJanuary2025 && config.wrapping == PromptWrapping::kPaliGemma) stored.wrapping = kOldPaliGemma;
  }
  WordWriter out;
  write(out, "config", stored, date);
  return out.bytes();
}

}  // namespace ferry::sbs
