// Maps a model's hyperparameters between config.json and GGUF's metadata.
//
// A family's `keys` function runs in both directions. Each call names a hyperparameter in both formats, copies it from
// whichever is the source, and returns its value, so the lines that follow need not know the direction:
//
//   const uint64_t heads = keys.size("linear_num_value_heads", "ssm.time_step_rank");
//   const uint64_t head_dim = keys.size("linear_key_head_dim", "ssm.state_size");
//   keys.fixed_count("linear_value_head_dim", head_dim);  // Only config.json has this key.
//   keys.derived("ssm.inner_size", heads * head_dim);     // Only GGUF has this one.
//
// A GGUF key is given without the architecture's prefix. Call `inexact(keys, ...)` for a model that the output cannot
// express. When a GGUF is read, each hyperparameter that llama.cpp knows and no call has named is refused.
#pragma once

#include <set>

#include "models/model.h"

namespace ferry::models {

class Keys : public Leniency {
 public:
  // Maps `model.config` to `model.keys`. Unless `is_for_gguf`, only the `fixed` methods report anything. `folder` has
  // the source's tensors, and `files` are its other files.
  Keys(Model& model, const Context& context, bool is_for_gguf, const TensorList* folder = nullptr,
       std::span<const Attachment> files = {});
  // Maps the metadata of `gguf` to `model.config`.
  Keys(Model& model, const Context& context, const Archive& gguf);
  // Maps the hyperparameters of the vision tower of `model`, from `mmproj` or else from the folder that has `tensors`.
  Keys(Network& tower, Model& model, const Context& context, const Archive* mmproj, const TensorList* tensors);
  // Returns an object that maps another config to the same metadata.
  Keys with(Hyperparameters& config) const;
  // Returns an object that maps the config of an audio tower to the same mmproj's "clip.audio." keys.
  Keys for_audio(Hyperparameters& config) const;

  bool to_gguf() const { return gguf_ == nullptr; }
  bool from_gguf() const { return gguf_ != nullptr; }
  const Context& context() const { return context_; }
  Model& model() const { return model_; }
  Hyperparameters& config() const { return *config_; }

  // ---- Hyperparameters that both formats have. `assumed` is what llama.cpp takes if the GGUF lacks the key.

  // These two map a value that must be above 0.
  uint64_t size(std::string_view key, std::string_view gguf, std::optional<uint64_t> assumed = {});
  float positive(std::string_view key, std::string_view gguf, std::optional<float> assumed = {});
  // These three map a value that may be 0 or false, as it is if config.json lacks it.
  uint64_t count(std::string_view key, std::string_view gguf, uint64_t assumed = 0);
  float real(std::string_view key, std::string_view gguf, float assumed = 0);
  bool flag(std::string_view key, std::string_view gguf, bool assumed = false);
  // Maps a value that is above 0 or null. A null is returned as 0, and is written by leaving the GGUF's key out.
  float positive_or_null(std::string_view key, std::string_view gguf, float assumed = 0);
  // Maps a factor above 0, for which llama.cpp takes `assumed` if the GGUF has 0 or nothing.
  void multiplier(std::string_view key, std::string_view gguf, float assumed = 1);
  // Maps a flag that GGUF expresses by having a tensor, such as a bias.
  bool flag_of_tensor(std::string_view key, std::string_view tensor);

  // ---- Settings that the runtime has built in. Any other value in config.json is refused. A new config.json gets the
  // value, unless it is the family's default.

  void fixed(std::string_view key, std::initializer_list<std::string_view> synonyms);
  void fixed_flag(std::string_view key, bool value);
  void fixed_count(std::string_view key, uint64_t value);
  void fixed_real(std::string_view key, float value);
  void fixed_empty(std::string_view key);  // The value must be null, [] or {}.

  // ---- Keys that only GGUF has.

  // Writes a value that follows from the config. A GGUF that has another value is refused, and so is one that lacks the
  // key if `assumed` differs from the value.
  void derived(std::string_view gguf, uint64_t value, std::optional<uint64_t> assumed = {});
  void derived_value(std::string_view gguf, const Value& value, const std::optional<Value>& assumed = {});
  // Accepts keys that other converters write, and that llama.cpp does not use in this architecture.
  void ignore(std::initializer_list<std::string_view> ggufs);

  // ---- For a mapping that has its own code in each direction.

  // Counts must be written as u32 and reals as f32, since llama.cpp refuses other types.
  void set(std::string_view gguf, Value value);
  void set_count(std::string_view gguf, uint64_t count);
  void set_per_layer(std::string_view gguf, std::span<const uint64_t> counts);
  // Returns null if the key is absent. The key counts as named.
  const Value* find(std::string_view gguf);
  template <class T>
  std::optional<T> get(std::string_view gguf) {
    return find(gguf) != nullptr ? metadata().get<T>(full_name(gguf)) : std::nullopt;
  }
  // Throws FormatError if the count is 0, or is absent with nothing assumed.
  uint64_t get_size(std::string_view gguf, std::optional<uint64_t> assumed = {});
  // Reads a key that holds either a count for each of `layers` layers, or one count for all of them.
  std::vector<uint64_t> get_per_layer(std::string_view gguf, uint64_t layers, uint64_t assumed = 0);
  std::string full_name(std::string_view gguf) const { return prefix_ + std::string(gguf); }
  // Gives access to keys outside the architecture's prefix. It is the source's metadata if that is a GGUF.
  const Metadata& metadata() const { return from_gguf() ? gguf_->metadata : network_.keys; }

  // Returns null unless the source is a GGUF that has this tensor.
  const Tensor* find_tensor(std::string_view name) const;
  // Whether the source is a folder that has a tensor of this name, under any prefix.
  bool in_folder(std::string_view name) const { return folder_tensor(name) != nullptr; }
  // Returns that tensor, or null.
  const Tensor* folder_tensor(std::string_view name) const;
  // Returns the files beside config.json, of which there are none unless the source is a folder.
  std::span<const Attachment> folder_files() const { return files_; }
  // Reads a JSON file beside config.json. The result is empty unless the source is a folder that has the file.
  Config folder_file(std::string_view name) const { return Config::read(files_, name, context_.limits); }
  // These two are for hyperparameters that GGUF stores as a tensor, such as RoPE's frequency factors. `get_vector`
  // returns nothing if the tensor is absent, and throws FormatError unless it has `size` values.
  void set_vector(std::string_view name, std::vector<float> values);
  std::vector<float> get_vector(std::string_view name, uint64_t size);

  // Runs the family's `keys` function, and then refuses each setting of the source that the function left out.
  void map_all();
  // Refuses each hyperparameter of the source GGUF that no call has named.
  void refuse_other_keys() const;

 private:
  void refuse_variant(std::string_view key, std::string_view runs_with) const;
  void refuse_other_settings();
  // Whether llama.cpp reads this key, which has the prefix.
  bool is_known(std::string_view key) const;

  struct Record {
    std::set<std::string, std::less<>> named;
    std::vector<std::string> lost;  // The keys of a GGUF whose values config.json cannot hold.
  };

  Model& model_;
  Network& network_;
  Hyperparameters* config_;
  const Context& context_;
  const TensorList* folder_;
  std::span<const Attachment> files_;
  const Archive* gguf_;
  std::string prefix_;
  bool is_tower_ = false;
  std::shared_ptr<Record> record_ = std::make_shared<Record>();
};

// Maps an embedding model's pooling. `map_all` calls this function unless the family has named the key.
void pooling_keys(Keys& keys);
// Maps is_causal, and then the pooling. `map_all` calls this function unless the family has read is_causal.
void causality_and_pooling(Keys& keys);

}  // namespace ferry::models
