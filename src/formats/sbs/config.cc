// Converts a config to its blob and to metadata keys, and back. Both forms follow `for_each_field`, which lists the
// fields of each record in the file's order.
#include "formats/sbs/config.h"

#include <algorithm>
#include <concepts>
#include <string>
#include <type_traits>

#include "base/fail.h"
#include "formats/sbs/words.h"
#include "tensor/value.h"
#include "tensorferry/sbs_config.h"

namespace ferry::sbs {
namespace {

// The date at which gemma.cpp added a field. A file has all fields up to some date.
enum class Since : uint8_t { kJanuary2025, kMarch2025, kMay2025, kLater };

template <class T, class Plain>
concept MaybeConst = std::same_as<std::remove_const_t<T>, Plain>;

// Each overload calls `visit(name, field, since)` for every field.
template <MaybeConst<LayerConfig> Layer, class Visit>
void for_each_field(Layer& layer, Visit visit) {
  using enum Since;
  visit("model_dim", layer.model_dim, kJanuary2025);
  visit("griffin_dim", layer.griffin_dim, kJanuary2025);
  visit("ff_hidden_dim", layer.ff_hidden_dim, kJanuary2025);
  visit("heads", layer.heads, kJanuary2025);
  visit("kv_heads", layer.kv_heads, kJanuary2025);
  visit("qkv_dim", layer.qkv_dim, kJanuary2025);
  visit("conv1d_width", layer.conv1d_width, kJanuary2025);
  visit("ff_biases", layer.ff_biases, kJanuary2025);
  visit("softmax_attn_output_biases", layer.softmax_attn_output_biases, kJanuary2025);
  visit("optimized_gating", layer.optimized_gating, kJanuary2025);
  visit("post_norm", layer.post_norm, kJanuary2025);
  visit("type", layer.type, kJanuary2025);
  visit("activation", layer.activation, kJanuary2025);
  visit("post_qk", layer.post_qk, kJanuary2025);
  visit("use_qk_norm", layer.use_qk_norm, kMarch2025);
}

template <MaybeConst<VitConfig> Vit, class Visit>
void for_each_field(Vit& vit, Visit visit) {
  using enum Since;
  visit("model_dim", vit.model_dim, kJanuary2025);
  visit("seq_len", vit.seq_len, kJanuary2025);
  visit("num_scales", vit.num_scales, kJanuary2025);
  visit("patch_width", vit.patch_width, kJanuary2025);
  visit("image_size", vit.image_size, kJanuary2025);
  visit("layer_configs", vit.layer_configs, kJanuary2025);
  visit("pool_dim", vit.pool_dim, kMarch2025);
}

template <MaybeConst<ModelConfig> Config, class Visit>
void for_each_field(Config& config, Visit visit) {
  using enum Since;
  visit("model_family_version", config.model_family_version, kJanuary2025);
  visit("display_name", config.display_name, kJanuary2025);
  visit("model", config.model, kJanuary2025);
  visit("wrapping", config.wrapping, kJanuary2025);
  visit("weight", config.weight, kJanuary2025);
  visit("num_layers", config.num_layers, kJanuary2025);
  visit("model_dim", config.model_dim, kJanuary2025);
  visit("vocab_size", config.vocab_size, kJanuary2025);
  visit("max_seq_len", config.max_seq_len, kJanuary2025);
  visit("num_tensor_scales", config.num_tensor_scales, kJanuary2025);
  visit("att_cap", config.att_cap, kJanuary2025);
  visit("final_cap", config.final_cap, kJanuary2025);
  visit("absolute_pe", config.absolute_pe, kJanuary2025);
  visit("use_local_attention", config.use_local_attention, kJanuary2025);
  visit("query_scale", config.query_scale, kJanuary2025);
  visit("layer_configs", config.layer_configs, kJanuary2025);
  visit("attention_window_sizes", config.attention_window_sizes, kJanuary2025);
  visit("norm_num_groups", config.norm_num_groups, kJanuary2025);
  visit("vit_config", config.vit_config, kJanuary2025);
  visit("pool_dim", config.pool_dim, kMarch2025);
  visit("eos_id", config.eos_id, kMarch2025);
  visit("secondary_eos_id", config.secondary_eos_id, kMarch2025);
  visit("scale_base_names", config.scale_base_names, kMay2025);
  visit("use_global_timescale", config.use_global_timescale, kLater);
}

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
  // Until January 2025, the ViT's fields lay directly in the model's record. The caller detects that layout by its
  // first word, which is not a possible length for a record.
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

// In the metadata, each field of the layers becomes one array, with an item for each layer.
using Layers = std::vector<LayerConfig>;

// Metadata stores an enum as its number.
template <class T>
using Stored = std::conditional_t<std::is_enum_v<T>, uint32_t, T>;

// Returns the field of `layer` that has this name and type.
template <class Field, class Layer>
auto& field_named(Layer& layer, std::string_view name) {
  std::conditional_t<std::is_const_v<Layer>, const Field, Field>* found = nullptr;
  for_each_field(layer, [&]<class T>(std::string_view own, T& field, Since) {
    if constexpr (std::is_same_v<std::remove_const_t<T>, Field>) {
      if (own == name) found = &field;
    }
  });
  return *found;
}

template <class Record>
void put_record(const Record& record, const std::string& prefix, Metadata& metadata);

void put_layers(const Layers& layers, const std::string& prefix, Metadata& metadata) {
  if (layers.empty()) return;
  for_each_field(layers[0], [&]<class T>(const char* name, const T& /*field*/, Since) {
    std::vector<Stored<T>> column;
    column.reserve(layers.size());
    for (const LayerConfig& layer : layers) column.push_back(static_cast<Stored<T>>(field_named<T>(layer, name)));
    metadata.set(prefix + name, std::move(column));
  });
}

template <class Record>
void put_record(const Record& record, const std::string& prefix, Metadata& metadata) {
  for_each_field(record, [&]<class T>(const char* name, const T& field, Since) {
    if constexpr (std::is_same_v<T, Layers>) {
      put_layers(field, prefix + name + '.', metadata);
    } else if constexpr (std::is_same_v<T, VitConfig>) {
      put_record(field, prefix + name + '.', metadata);
    } else {
      metadata.set(prefix + name, static_cast<Stored<T>>(field));
    }
  });
}

void get_layers(const Metadata& metadata, const std::string& prefix, Layers& layers) {
  const LayerConfig any;
  for_each_field(any, [&]<class T>(const char* name, const T& /*field*/, Since) {
    const auto column = value_of<std::vector<Stored<T>>>(metadata, prefix + name);
    if (!column) return;
    if (layers.empty()) layers.resize(column->size());
    if (column->size() != layers.size()) {
      fail<FormatError>("metadata key {} has {}, but the keys before it tell of {}", quote(prefix + name),
                        count_of(column->size(), "item"), count_of(layers.size(), "layer"));
    }
    for (size_t i = 0; i < layers.size(); ++i) field_named<T>(layers[i], name) = static_cast<T>((*column)[i]);
  });
}

template <class Record>
void get_record(const Metadata& metadata, const std::string& prefix, Record& record) {
  for_each_field(record, [&]<class T>(const char* name, T& field, Since) {
    if constexpr (std::is_same_v<T, Layers>) {
      get_layers(metadata, prefix + name + '.', field);
    } else if constexpr (std::is_same_v<T, VitConfig>) {
      get_record(metadata, prefix + name + '.', field);
    } else if (const auto value = value_of<Stored<T>>(metadata, prefix + name)) {
      field = static_cast<T>(*value);
    }
  });
}

}  // namespace

bool read_config(const Source& source, std::string_view bytes, ModelConfig& config) {
  WordReader in(source, "config", bytes);
  ConfigReader reader;
  reader.read(in, config);
  replace_types(config.layer_configs, kOldGriffin, LayerType::kGriffin);
  replace_types(config.vit_config.layer_configs, kOldVit, LayerType::kVit);
  if (is_paligemma(config.model) && config.wrapping == kOldPaliGemma) config.wrapping = PromptWrapping::kPaliGemma;
  return reader.has_unknown_fields();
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

Metadata to_metadata(const ModelConfig& config) {
  Metadata metadata;
  put_record(config, "sbs.", metadata);
  return metadata;
}

ModelConfig config_from_metadata(const Metadata& metadata) {
  ModelConfig config;
  get_record(metadata, "sbs.", config);
  return config;
}

}  // namespace ferry::sbs
