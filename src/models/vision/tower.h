// A vision tower turns a picture into embeddings that a language model reads in place of tokens. A Hugging Face folder
// has the tower among the model's weights. llama.cpp has it in a GGUF of its own, the multimodal projector or mmproj.
//
// Each file in towers/ describes one kind of tower, with a `keys` and a `weights` function that serve both directions,
// as a Family's do. docs/adding-a-family.md explains how to write such a file.
#pragma once

#include "models/keys.h"

namespace ferry::models {

struct Tower;
struct TowerKeys;

// A token that marks a picture in a prompt. llama.cpp has its text built in.
struct ImageToken {
  std::string_view text;
  std::string_view name = {};    // Its key in tokenizer_config.json, if transformers' processor looks it up there.
  std::string_view id_key = {};  // The key of its id in config.json, if there is one.
};

struct TowerFamily {
  std::string_view projector_type;  // The mmproj's clip.projector_type.
  // The accepted values of "model_type" in config.json, and in its "vision_config". A new config gets the first of
  // each.
  std::vector<std::string_view> model_types;
  std::vector<std::string_view> vision_types;
  // The GGUF architectures of the language models that go with the tower.
  std::vector<std::string_view> architectures;

  // The classes that a new folder names.
  std::string_view model_class;
  std::string_view processor_class;
  std::string_view image_processor_class;

  ConfigClass wrapper;    // For the top level of config.json.
  ConfigClass vision;     // For its "vision_config".
  ConfigClass processor;  // For the settings of the image processor.
  std::vector<ImageToken> tokens = {};

  // A new folder has these prefixes in place of the language model's "model.", and before its head.
  std::string_view text_body = "model.language_model.";
  std::string_view text_root = "";

  void (*keys)(TowerKeys& keys);
  // `root` has no prefix in either format, and its config is the vision_config.
  void (*weights)(const Module& root, const Tower& tower);
  // If several families share a projector type and an architecture, this tells which files are this family's.
  bool (*takes_mmproj)(const Archive& mmproj) = nullptr;
  // Makes the last changes to a new folder, whose config.json is not among its attachments yet.
  void (*finish_folder)(const Tower& tower, Archive& folder, Json& config) = nullptr;
};

// If several families take a folder or a pair of GGUFs, the reader picks the first.
std::span<const TowerFamily> all_tower_families();

// The Network's config is the vision_config.
struct Tower : Network {
  const TowerFamily* family;
  Hyperparameters wrapper;
  Hyperparameters processor;
  uint64_t projection_dim;  // The language model's hidden_size.
};

// The argument of a family's `keys` function. All three members map to the mmproj's "clip.vision." keys, and their
// `model()` is the language model, with its weights and its tokenizer.
struct TowerKeys {
  Tower& tower;
  Keys vision;
  Keys wrapper;
  Keys processor;

  bool to_gguf() const { return vision.to_gguf(); }
  // Carries settings that llama.cpp has no key for through the mmproj, so that a new folder gets them back. `keys` is
  // one of the three members. A setting that the source lacks is left alone, so set what llama.cpp does first.
  // Only numbers, flags and the names of classes and activations are carried.
  void keep(Keys& keys, std::initializer_list<std::string_view> settings);

  Json kept = json_object();  // Those settings, in an object for each of the three members.
};

// Whether the folder from which `model` was read has a tower that `read_tower` knows.
bool has_known_tower(const Archive& folder, const Model& model, const Limits& limits);

// These two read the tower of `model`, which must have been read from the same folder or from the mmproj's own GGUF.
Tower read_tower(const Archive& folder, Model& model, const Context& context);
Tower read_mmproj(const Archive& mmproj, Model& model, const Context& of_model);

Archive write_mmproj(const Tower& tower, const Model& model);
// Returns the folder of the whole multimodal model.
Archive write_folder(const Tower& tower, const Model& model, const Limits& limits);

}  // namespace ferry::models
