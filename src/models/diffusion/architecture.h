// An Architecture is one row of data about a diffusion model that ComfyUI-GGUF loads: how its tensors are recognised,
// and which of them stay unquantized. The row of a model whose form in diffusers is known also maps the two forms.
//
// "Original" names are those of the publisher's single file, which ComfyUI and diffusers' from_single_file both take.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/config_file.h"

namespace ferry::diffusion {

using Names = std::vector<std::string_view>;

// Maps a layer or a tensor of the original to those of diffusers.
struct Mapping {
  enum Kind : uint8_t {
    kLayer,          // The names lack their ".weight" and ".bias".
    kTensor,         // The names are whole.
    kSwapped,        // A layer whose rows are a shift and then a scale. diffusers has the scale first.
    kSwappedInLast,  // A layer that is kSwapped in the last block only.
  };
  enum Presence : uint8_t { kAlways, kOptional, kNotInLast };

  std::string_view original;
  Names diffusers;  // If there are several, the original holds their rows one after another.
  Kind kind = kLayer;
  Presence presence = kAlways;
  uint64_t last_share = 1;  // The rows of the last of `diffusers`, as a multiple of those of each other one.
};

// A list of numbered blocks, such as "double_blocks.". A section with empty prefixes holds the other tensors.
struct Section {
  std::string_view original;
  std::string_view diffusers;
  std::vector<Mapping> mappings;
};

// A key of diffusers' config.json, with the value that a loader gives it if it has only the tensors.
struct Setting {
  enum Kind : uint8_t {
    kShape,     // The tensors' shapes determine it.
    kImplied,   // The same, but a config may say the same thing with other values, so it is not compared.
    kAssumed,   // It changes the computation, and the loaders assume the released models' value.
    kHarmless,  // It does not change what the transformer computes.
  };

  std::string_view key;
  std::optional<Json> value;  // Empty if the released models' value cannot fit these tensors.
  Kind kind = kShape;
};

struct Settings {
  std::string_view class_name;
  uint64_t hidden_size;
  std::vector<Setting> keys;
};

// A model's form in diffusers. The functions take tensors with the original names.
struct DiffusersForm {
  Names class_names;
  Names markers;  // The model has all of these tensors.
  std::vector<Section> sections;
  Settings (*settings)(const TensorList& tensors);
  std::vector<uint64_t> released_hidden_sizes;
  // Says why from_single_file cannot load these tensors under their original names, or returns "". It may be null.
  std::string_view (*single_file_obstacle)(const TensorList& tensors) = nullptr;
  // Gives a config.json of the publisher's own code the keys of diffusers. It may be null.
  Config (*from_own_config)(const Config& config) = nullptr;
};

// In the lists after `markers`, an entry stands for each tensor whose name contains it. A "^" anchors it at the start.
struct Architecture {
  std::string_view name;  // The value of general.architecture.
  Names markers;          // The model has all of these tensors.
  Names ends = {};        // The first and last layers, which tell a whole model from a part of one.
  Names unquantized = {};
  Names precise = {};  // These are never bf16 or quantized, since a loader uses them without decoding them.
  Names ignored = {};  // These are no weights, and are left out.
  // Pairs of endings. The first is one that some programs save, and the second is the original.
  std::vector<std::pair<std::string_view, std::string_view>> other_endings = {};
  bool reshapes = false;  // Whether a tensor is stored as rows of 256 values if its own rows do not fit the blocks.
  std::optional<DiffusersForm> diffusers = {};
};

const std::vector<Architecture>& all_architectures();

Architecture flux();
Architecture sd3();
Architecture wan();

// Whether an entry of one of an Architecture's lists stands for the tensor `name`.
bool is_listed(const Names& list, std::string_view name);

// Returns a dimension of a tensor. Throws FormatError unless the tensor exists, has `rank` dimensions and is not empty.
uint64_t dimension(const TensorList& tensors, std::string_view name, size_t rank, size_t axis);

// Returns how many different numbers follow `prefix` in the tensors' names.
uint64_t count_blocks(const TensorList& tensors, std::string_view prefix);

inline Json json_count(uint64_t count) { return json_integer(static_cast<int64_t>(count)); }
Json json_counts(const std::vector<uint64_t>& counts);

// Returns the settings num_attention_heads and attention_head_dim.
std::vector<Setting> head_settings(uint64_t hidden_size, uint64_t head_dim);

}  // namespace ferry::diffusion
