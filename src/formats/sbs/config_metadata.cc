// Converts a config to metadata keys and back. Each field of the layers becomes one array, with an item for each layer.
#include <string>

#include "base/fail.h"
#include "formats/sbs/config_fields.h"
#include "tensor/value.h"

namespace ferry::sbs {
namespace {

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
