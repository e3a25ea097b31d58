// Renames tensors. renaming.cc also defines the public `rename` of tensorferry/load.h.
#pragma once

#include <span>

#include "tensorferry/convert.h"

namespace ferry {

// Applies --strip-prefix, --rename and --rename-regex, in that order.
class Renaming {
 public:
  // Throws std::invalid_argument for a rule that is wrong whatever the names are.
  Renaming(std::span<const std::string> prefixes, std::span<const Rename> texts, std::span<const Rename> patterns);
  template <class Options>
  explicit Renaming(const Options& options) : Renaming(options.strip_prefix, options.rename, options.rename_regex) {}

  bool empty() const { return rules_.empty(); }
  // Returns the renamed tensors, in the same order. Warns about each rule that matches no name, and throws Error if two
  // tensors get the same name.
  TensorList apply(const TensorList& tensors, const WarningHandler& on_warning) const;

 private:
  struct Rule {
    std::string_view flag;
    std::string pattern;
    // Changes the names, and returns whether it matched any.
    std::function<bool(std::span<std::string> names)> change;
  };

  std::vector<Rule> rules_;
};

}  // namespace ferry
