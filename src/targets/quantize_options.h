// --quantize and the options that depend on it, parsed and checked.
#pragma once

#include <unordered_map>
#include <vector>

#include "base/name_pattern.h"
#include "tensorferry/convert.h"

namespace ferry {

// Parses the name of a type that a format can give to one tensor. Throws std::invalid_argument for any other name.
using FindType = Encoding (*)(std::string_view name);

// The patterns of --tensor-type and --tensor-type-file. `match` records which patterns have matched, so a quantizer
// works on its own copy of this object.
class TypePatterns {
 public:
  TypePatterns(const ConvertOptions& options, FindType find);

  bool empty() const { return patterns_.empty() && names_.empty(); }
  // Gives a type to the tensor of exactly that name, ahead of all patterns.
  void add_name(const std::string& name, Encoding type) { names_.insert_or_assign(name, type); }
  // Returns the type of the first pattern that is found in the name.
  std::optional<Encoding> match(const std::string& name);
  void warn_of_unmatched(const WarningHandler& on_warning) const;

 private:
  struct Pattern {
    std::string text;
    NamePattern regex;
    std::optional<std::string> whole_name;  // It is set, in lower case, if the pattern matches only that name.
    Encoding type;
    bool has_matched = false;
  };
  std::vector<Pattern> patterns_;
  std::unordered_map<std::string, Encoding> names_;
};

// The value of --fit.
struct FitSize {
  // Throws std::invalid_argument.
  static FitSize parse(std::string_view text);
  // Returns the size of that many weights. It is only for a size that `is_per_weight`.
  uint64_t bytes_for(uint64_t weights) const;

  uint64_t amount;  // In bytes, or else in millionths of a bit for each weight.
  bool is_per_weight;
};

struct ImatrixOptions {
  std::string path;
  std::vector<Tensor> entries;  // These replace or add to the file's entries.
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  bool is_calibration = false;  // `path` is that of --calibration, and there are no `entries`.
};

// Members with no comment mean what they mean in ConvertOptions.
struct QuantizeOptions {
  // Throws std::invalid_argument for a bad pattern or type.
  QuantizeOptions(const ConvertOptions& options, Encoding base, FindType find);

  std::string name;    // The value of --quantize.
  Encoding base_type;  // The type that most tensors get.
  std::optional<Encoding> output_tensor_type;
  std::optional<Encoding> token_embedding_type;
  TypePatterns patterns;
  std::string tensor_type_file;
  bool has_tensor_type;  // Whether --tensor-type was given, and not only its file.
  ImatrixOptions imatrix;
  bool pure;
  bool allow_requantize;
  bool leave_output_tensor;
  bool double_quant;
  bool dry_run;
  bool only_copy = false;  // The name is GGUF's COPY, which changes no type.
  // With --fit, `name` is a mix under which `patterns` apply, and those get a type for every tensor. The output is
  // labelled as `fitted_mix`.
  std::optional<FitSize> fit;
  std::string fitted_mix;
};

// Throws std::invalid_argument for an option that lacks another option which it depends on.
void check_quantize_dependencies(const ConvertOptions& options);

// Throws std::invalid_argument for an option that only GGUF takes. `name` is the format or type that the user chose
// instead, for the message.
void refuse_gguf_options(const ConvertOptions& options, std::string_view name);

}  // namespace ferry
