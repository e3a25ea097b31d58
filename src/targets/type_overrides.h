#pragma once

#include <vector>

#include "targets/gguf/llama_mixes.h"
#include "tensorferry/convert.h"

namespace ferry {

// The options that name the type of certain tensors.
class TypeOverrides {
 public:
  using FindType = Encoding (*)(std::string_view name);

  // Throws std::invalid_argument for a bad pattern or type. `find` knows the format's types.
  TypeOverrides(const ConvertOptions& options, FindType find);
  ~TypeOverrides();

  // --output-tensor-type and --token-embedding-type.
  std::optional<Encoding> for_role(llama_quantize::Role role) const;
  // The first --tensor-type that matches.
  std::optional<Encoding> for_name(const std::string& name);
  bool has_patterns() const;
  // Of the patterns that have given no tensor its type.
  void warn_of_unused(const WarningHandler& on_warning) const;

 private:
  struct Pattern;
  std::optional<Encoding> head_;
  std::optional<Encoding> embedding_;
  std::vector<Pattern> patterns_;
};

}  // namespace ferry
