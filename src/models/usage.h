// The settings with which sentence-transformers runs a model, and for which GGUF has no standard key. Each is recorded
// as "general.tensorferry.<its name>", so that a folder made from the GGUF gets it back. Only the settings that
// usage.cc lists are recorded, since a folder's files may also hold local paths.
#pragma once

#include "io/config_file.h"

namespace ferry::models::usage {

// The file that holds a setting.
enum class Part : uint8_t {
  kTransformer,  // sentence_bert_config.json
  kModel,        // config_sentence_transformers.json
  kLogitScore,   // The config.json of a LogitScore module.
};

// Returns GGUF's key for a setting.
std::string key(std::string_view name);

// Adds the known settings of a folder's file to `recorded`. Throws FormatError for one of the wrong type.
void record(Part part, const Config& file, Metadata& recorded);
// Returns the recorded settings that belong in that file, as a JSON object.
Json settings_of(Part part, const Metadata& recorded);
// Returns the recorded settings among a GGUF's keys.
Metadata in_gguf(const Metadata& metadata);

// Returns the prompt that goes before each text unless the caller names another. It is empty if there is none.
std::string default_prompt(const Metadata& recorded);

}  // namespace ferry::models::usage
