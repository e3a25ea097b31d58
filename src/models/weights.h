// A family lists its weights by calling Module::add for each. The list is made for one model at a time, so a shape is
// an expression over that model's hyperparameters, and a weight that only some layers have stands under an `if`.
#pragma once

#include <string>

#include "models/hyperparameters.h"
#include "models/transforms.h"
#include "tensorferry/archive.h"

namespace ferry::models {

inline constexpr std::string_view kGgufEmbedding = "token_embd.weight";
inline constexpr std::string_view kGgufHead = "output.weight";
// Leaving tensors out with this warning marks them as those of the vision tower.
inline constexpr std::string_view kVisionLeftOut = "only the text model is converted, and not the vision tower";
// This warning marks the tensors of an audio tower, which goes into the vision tower's mmproj.
inline constexpr std::string_view kAudioLeftOut = "only the text model is converted, and not the audio tower";

// The name and shape of a tensor in a Hugging Face folder.
struct Slot {
  std::string name;
  Shape shape;
};

// One or more tensors of a folder, the tensors of a GGUF that hold the same values, and the way between them.
struct Weight {
  std::vector<Slot> folder;
  std::vector<std::string> gguf;
  Transforms transforms;
  Tensors tensors = {};  // The values, in the folder's layout. A reader fills this in, with a tensor for each slot.

  // Returns `tensors` under GGUF's names and in its layout.
  Tensors to_gguf() const;
  // Returns the shape that each tensor has in GGUF.
  std::vector<Shape> gguf_shapes() const;
  // Sets `tensors` from GGUF's tensors, which must have those shapes.
  void from_gguf(Tensors stored);
};

// Tensors of the source that are no part of the output.
struct LeftOut {
  std::string prefix;   // Their names start with this text,
  std::string part;     // and contain this text at the start of a word.
  std::string warning;  // It is empty for tensors that hold nothing learned, such as a mask.

  bool matches(std::string_view name) const;
  bool is_tower() const { return warning == kVisionLeftOut || warning == kAudioLeftOut; }
};

// The tensors that a model is read from or compared with. A family looks at them to tell which form a weight has, where
// there are several. A null list has no tensors.
struct Sources {
  const TensorList* folder = nullptr;
  const TensorList* gguf = nullptr;
};

// Returns the shortest text that comes before `landmark` in a tensor's name, where `landmark` starts a word. The module
// for multi-token prediction does not count, since it repeats the names of a model's parts.
std::optional<std::string> prefix_before(std::string_view landmark, const TensorList& tensors);

// What a family's `weights` function produces.
struct WeightList {
  std::vector<Weight> weights;  // The embedding comes first.
  std::vector<LeftOut> left_out;
  bool needs_head = false;  // Whether llama.cpp needs output.weight even if the head is tied to the embedding.
};

// Lists the weights of a model. `body` is the prefix that the folder's names have in place of `family.body`.
WeightList list_weights(const Family& family, const Hyperparameters& config, Sources sources, std::string_view body);

// Lists the weights that `list` adds to a module without prefixes.
WeightList list_weights(const Hyperparameters& config, Sources sources, const std::function<void(const Module&)>& list);

// A part of a model, such as a layer. It has a prefix in the folder and another in GGUF, and the names that its methods
// take are relative to those.
class Module {
 public:
  struct Listing;
  Module(Listing& listing, std::string folder, std::string gguf, uint64_t index = 0)
      : listing_(&listing), folder_(std::move(folder)), gguf_(std::move(gguf)), index_(index) {}

  const Hyperparameters& config() const;
  // Returns the number of the layer that this module is in.
  uint64_t index() const { return index_; }

  // Each prefix that is not empty ends with a dot.
  Module child(std::string_view folder, std::string_view gguf = "") const;
  // Returns the module "<folder><index>." of the folder, which is "blk.<index>." in GGUF.
  Module layer(std::string_view folder, uint64_t index) const;
  // Returns the first `count` such layers, by default num_hidden_layers.
  std::vector<Module> layers(std::string_view folder = "layers.", std::optional<uint64_t> count = {}) const;
  // Returns the module of another name that has the same parent in the folder, and the same prefix in GGUF.
  Module sibling(std::string_view folder) const;
  // Returns the module that holds both the model's body and its head.
  Module root() const;
  // Returns the module that has the tensor `landmark`, under whichever prefix the source folder has it. `usual` is the
  // prefix for a new folder.
  Module holder_of(std::string_view landmark, std::string_view usual, std::string_view gguf = "") const;

  // Whether the source is a folder that has this tensor, or a GGUF that has it. A family asks this to pick a form.
  bool in_folder(std::string_view name) const { return folder_tensor(name) != nullptr; }
  bool in_gguf(std::string_view name) const { return gguf_tensor(name) != nullptr; }
  // These two return null unless the source is of that format, and has this tensor.
  const Tensor* folder_tensor(std::string_view name) const;
  const Tensor* gguf_tensor(std::string_view name) const;

  // Adds a weight that is one tensor in both formats. `shape` is its shape in the folder.
  void add(std::string_view folder, std::string_view gguf, Shape shape, Transforms transforms = {}) const;
  // Adds a weight that is several tensors in either format.
  void add_group(std::vector<Slot> folder, std::vector<std::string> gguf, Transforms transforms) const;
  // Adds "<name>.weight", and if `has_bias`, "<name>.bias". The transforms apply to both, so they must act on rows.
  void linear(std::string_view folder, std::string_view gguf, uint64_t out_features, uint64_t in_features,
              bool has_bias = false, const Transforms& transforms = {}) const;
  // Adds the vector "<name>.weight".
  void norm(std::string_view folder, std::string_view gguf, uint64_t size, Transforms transforms = {}) const;
  // Adds the vectors "<name>.weight" and "<name>.bias", which old checkpoints of BERT call gamma and beta.
  void layer_norm(std::string_view folder, std::string_view gguf, uint64_t size,
                  const Transforms& transforms = {}) const;

  // Adds the token embedding, which must be the model's first weight.
  void embedding() const;
  // Adds lm_head.weight, which a model with a tied head lacks. In some architectures llama.cpp cannot tie the head, and
  // the GGUF then gets a copy of the embedding.
  enum class Tying : uint8_t { kSupported, kUnsupported };
  void head(Tying tying = Tying::kSupported) const;

  // Leaves out this module's other tensors. If the source has any, `warning` is given once, unless it is empty.
  void leave_out(std::string_view warning) const;
  // Does the same for all tensors of the source that have `part` in their names, such as "visual.".
  void leave_out_all(std::string_view part, std::string_view warning) const;

 private:
  Listing* listing_;
  std::string folder_;
  std::string gguf_;
  uint64_t index_;
};

}  // namespace ferry::models
