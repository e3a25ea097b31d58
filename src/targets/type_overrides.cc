#include "targets/type_overrides.h"

#include <sstream>

#include "base/fail.h"
#include "base/name_pattern.h"
#include "io/config_file.h"
#include "remote/locate.h"

namespace ferry {
namespace {

std::optional<Encoding> type_if_given(std::string_view flag, const std::string& name, TypeOverrides::FindType find) {
  try {
    return name.empty() ? std::nullopt : std::optional(find(name));
  } catch (const std::invalid_argument& error) {
    fail<std::invalid_argument>("{}: {}", flag, error.what());
  }
}

std::vector<TensorType> tensor_types(const ConvertOptions& options) {
  std::vector<TensorType> types = options.tensor_type;
  if (options.tensor_type_file.empty()) return types;
  const auto file = remote::locate(options.tensor_type_file, {options.limits, options.on_warning}).open();
  std::istringstream words(text_file_as_utf8(read_whole(*file, options.limits)));
  for (std::string word; words >> word;) {
    const size_t equals = word.rfind('=');
    if (equals == std::string::npos) fail_in<std::invalid_argument>(*file, "{} is not PATTERN=TYPE", quote(word));
    types.push_back({word.substr(0, equals), word.substr(equals + 1)});
  }
  return types;
}

}  // namespace

struct TypeOverrides::Pattern {
  std::string text;
  NamePattern regex;
  Encoding type;
  bool used = false;
};

TypeOverrides::TypeOverrides(const ConvertOptions& options, FindType find)
    : head_(type_if_given("--output-tensor-type", options.output_tensor_type, find)),
      embedding_(type_if_given("--token-embedding-type", options.token_embedding_type, find)) {
  for (const TensorType& item : tensor_types(options)) {
    const std::optional<Encoding> type = type_if_given("--tensor-type", item.type, find);
    if (item.pattern.empty() || !type) fail<std::invalid_argument>("--tensor-type needs a pattern and a type");
    patterns_.push_back({item.pattern, NamePattern("--tensor-type", item.pattern, NamePattern::Case::kAny), *type});
  }
}

TypeOverrides::~TypeOverrides() = default;

bool TypeOverrides::has_patterns() const { return !patterns_.empty(); }

std::optional<Encoding> TypeOverrides::for_role(llama_quantize::Role role) const {
  using llama_quantize::Role;
  return role == Role::kHead ? head_ : role == Role::kEmbedding ? embedding_ : std::nullopt;
}

std::optional<Encoding> TypeOverrides::for_name(const std::string& name) {
  for (Pattern& pattern : patterns_) {
    if (!pattern.regex.is_in(name)) continue;
    pattern.used = true;
    return pattern.type;
  }
  return std::nullopt;
}

void TypeOverrides::warn_of_unused(const WarningHandler& on_warning) const {
  std::vector<std::string> texts;
  for (const Pattern& pattern : patterns_) {
    if (!pattern.used) texts.push_back(pattern.text);
  }
  if (!texts.empty()) warn(on_warning, "--tensor-type gave no tensor its type with {}", quote_some(texts));
}

}  // namespace ferry
