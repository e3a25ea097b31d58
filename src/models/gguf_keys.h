// The types of GGUF's well-known keys. llama.cpp refuses a file in which one of them has any other type.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tensorferry/metadata.h"

namespace ferry::gguf_keys {

inline constexpr std::string_view kArchitecture = "general.architecture";
inline constexpr std::string_view kName = "general.name";
// Marks a BERT that has the extra layer of encoders/bert_type_layer.h, and an adapter for such a model.
inline constexpr std::string_view kTypeLayer = "bert.tensorferry.type_layer_separator";

// Returns the type of a key, as in `Value::type_name`, or nothing if llama.cpp and gguf-py do not know the key. A
// hyperparameter is known under any architecture's prefix. Some hyperparameters hold either one number or an array with
// an item for each layer, so the type also depends on `text`, which is the value as text or JSON.
std::optional<std::string> type_of(std::string_view key, std::string_view text);

// Whether llama.cpp knows a hyperparameter of that name, which is a key without the architecture's prefix.
bool is_hyperparameter(std::string_view name);

// Whether the key only describes a model to people, as its name and its licence do.
bool is_description(std::string_view key);

// Gives keys their types back after a format that holds only text, such as safetensors. A hyperparameter that is not
// known gets the type that gguf-py would give its value. Throws FormatError if a known key's text is not of its type.
void restore_types(Metadata& metadata);

}  // namespace ferry::gguf_keys
