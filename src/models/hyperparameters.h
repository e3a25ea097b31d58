#pragma once

#include <set>

#include "io/config_file.h"
#include "models/family.h"

namespace ferry::models {

// A model's hyperparameters, under the keys that transformers gives them in config.json.
//
// A key that the model does not state has the family's default. A key with an Alias may be given by its usual name. A
// value of the wrong type or range is a FormatError that names the file and the key.
class Hyperparameters {
 public:
  // The family or the class must outlive the object.
  Hyperparameters(Config config, const Family& family)
      : Hyperparameters(std::move(config), family.defaults, family.aliases) {}
  Hyperparameters(Config config, const ConfigClass& its_class)
      : Hyperparameters(std::move(config), its_class.defaults, its_class.aliases) {}

  // Returns null if the key is absent or null.
  const Json* find(std::string_view key) const;
  bool has(std::string_view key) const { return find(key) != nullptr; }
  // These two return a value that must be present and above 0. A size is under 2^31.
  uint64_t size(std::string_view key) const;
  float positive(std::string_view key) const;
  // These return 0, false or an empty result for an absent key.
  uint64_t count(std::string_view key) const;
  float real(std::string_view key) const;
  bool flag(std::string_view key) const;
  std::string text(std::string_view key) const;  // Trimmed and in lower case.
  std::span<const Json> list(std::string_view key) const;

  // Returns num_hidden_layers, after checking that it is small enough to loop over.
  uint64_t layers() const;
  // Returns, for each layer, the index in `kinds` of its item in the list `key`, such as "layer_types".
  std::vector<size_t> layer_kinds(std::string_view key, std::initializer_list<std::string_view> kinds) const;

  void set(std::string_view key, Json value);
  // Sets a list such as "layer_types", with one of two names for each layer.
  void set_layer_kinds(std::string_view key, const std::vector<bool>& flags, std::string_view if_true,
                       std::string_view if_false);
  void set_count(std::string_view key, uint64_t count);

  [[noreturn]] void refuse(std::string_view key, std::string_view wanted) const;
  // Unless `holds`, throws a FormatError that reads "the config has <otherwise>".
  void require(bool holds, std::string_view otherwise) const;

  // Whether any method above has looked the key up.
  bool was_read(std::string_view key) const { return read_.contains(key); }
  // Returns all keys under the family's own names, with the defaults.
  const Config& all() const { return config_; }
  // Returns only the keys that were set, in that order. They are the config.json of a model that was read from a GGUF.
  const Json& stated() const { return stated_; }

 private:
  Hyperparameters(Config config, std::string_view defaults, std::span<const Alias> aliases);

  std::string_view own(std::string_view key) const;

  Config config_;
  std::span<const Alias> aliases_;
  Json stated_ = json_object();
  mutable std::set<std::string, std::less<>> read_;
};

}  // namespace ferry::models
