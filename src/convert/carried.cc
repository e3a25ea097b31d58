#include "convert/carried.h"

#include <algorithm>
#include <cctype>
#include <unordered_set>

#include "base/fail.h"
#include "base/names.h"
#include "formats/gguf/gguf.h"
#include "formats/pytorch/pytorch.h"
#include "tensor/archive_details.h"
#include "tensor/value.h"
#include "transform/filter.h"

namespace ferry {
namespace {

// The hub's tokens are "hf_" and 34 letters.
bool has_hub_token(std::string_view text) {
  constexpr size_t kLetters = 34;
  const auto is_letter = [](char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; };
  for (size_t at = text.find("hf_"); at != std::string_view::npos; at = text.find("hf_", at + 1)) {
    const std::string_view rest = text.substr(at + 3, kLetters);
    if (rest.size() == kLetters && std::ranges::all_of(rest, is_letter)) return true;
  }
  return false;
}

// A tokenizer's "eos_token" is none, so a token counts only under the names that trainers and loggers give theirs.
bool is_credential(std::string_view key, const Value& value) {
  constexpr std::string_view kKeys[] = {"token",         "*.token",      "*hub_token",     "*hf_token",  "*auth_token",
                                        "*access_token", "*api_token",   "*session_token", "*wandb*key", "*api_key*",
                                        "*apikey*",      "*access_key*", "*private_key*",  "*password*", "*passwd*",
                                        "*secret*",      "*credential*"};
  if (value.get_if<std::string>() == nullptr && value.get_if<std::vector<std::string>>() == nullptr) return false;
  const std::string name = lower_case(key);
  return has_hub_token(as_text(value)) ||
         std::ranges::any_of(kKeys, [&](std::string_view pattern) { return glob_matches(pattern, name); });
}

std::string_view branch_of(std::string_view name) { return name.substr(0, name.find('.')); }

bool takes_a_part(const ConvertOptions& options) {
  const auto deletes = [](const Rename& rule) { return rule.to.empty(); };
  return !options.include.empty() || !options.exclude.empty() || !options.strip_prefix.empty() ||
         !options.rename_regex.empty() || std::ranges::any_of(options.rename, deletes);
}

Metadata checkpoint_metadata(const Archive& source, const ConvertOptions& options) {
  const bool is_part = takes_a_part(options);
  NameFilter names(options.include, options.exclude);
  std::unordered_set<std::string_view> branches;
  for (const Tensor& tensor : source.tensors) {
    if (is_part && names.selects(tensor.name())) branches.insert(branch_of(tensor.name()));
  }
  Metadata kept;
  std::vector<std::string> credentials;
  for (const auto& [key, value] : source.metadata) {
    if (is_part && !(branches.contains(branch_of(key)) && names.selects(key))) continue;
    is_credential(key, value) ? credentials.push_back(key) : kept.set(key, value);
  }
  if (!credentials.empty())
    warn(options.on_warning, "these look like credentials, and are left out: {}", quote_some(credentials));
  return kept;
}

}  // namespace

Metadata carried_metadata(const Archive& source, const Format& format, const ConvertOptions& options) {
  if (source.format == pytorch::kName) return checkpoint_metadata(source, options);
  // A recorded shape is spent once its tensor has that shape. In safetensors it is text.
  const bool to_gguf = &format == &gguf::kFormat;
  const bool is_spent = !to_gguf && source.format == gguf::kFormat.name && details_of(source).other_parts;
  Metadata kept;
  for (const auto& [key, value] : source.metadata) {
    const bool is_shape = key.starts_with(gguf::kShapeKeyPrefix);
    if (is_shape && to_gguf && value.get_if<std::string>() != nullptr) {
      kept.set(key, list_of<int32_t>(source.metadata, key));
    } else if (!(is_shape && is_spent)) {
      kept.set(key, value);
    }
  }
  return kept;
}

void keep_stored_shapes(const Archive& source, std::span<Tensor> tensors) {
  const TensorList stored = open_other_parts(source);
  for (Tensor& tensor : tensors) {
    if (const Tensor* found = stored.find(tensor.name())) tensor = *found;
  }
}

void rename_shape_keys(const TensorList& before, std::span<const Tensor> tensors, Metadata& metadata) {
  const std::string prefix(gguf::kShapeKeyPrefix);
  std::unordered_map<std::string, std::string> new_keys;
  auto old = before.begin();
  for (const Tensor& tensor : tensors) {
    const std::string key = prefix + (old++)->name();
    if (metadata.find(key) != nullptr) new_keys[key] = prefix + tensor.name();
  }
  if (new_keys.empty()) return;
  Metadata renamed;
  for (const auto& [key, value] : metadata) {
    const auto found = new_keys.find(key);
    if (found != new_keys.end() || !key.starts_with(prefix))
      renamed.set(found == new_keys.end() ? key : found->second, value);
  }
  metadata = std::move(renamed);
}

void check_ggml_loads(std::span<const OutputTensor> tensors, const ConvertOptions& options) {
  const auto check = [&](std::string_view what, auto refused) {
    std::vector<std::string> names;
    for (const OutputTensor& tensor : tensors) {
      if (refused(tensor.source)) names.push_back(tensor.name());
    }
    if (!names.empty()) inexact(options, "ggml does not load tensors with {}: {}", what, quote_some(names));
  };
  check("names of over 63 bytes (--rename shortens them)",
        [](const Tensor& tensor) { return tensor.name().size() > 63; });
  check("over 4 dimensions", [](const Tensor& tensor) { return tensor.shape().size() > 4; });
  check("no rows", [](const Tensor& tensor) {
    const Shape& shape = tensor.shape();
    return !shape.empty() && std::count(shape.begin(), shape.end() - 1, 0) != 0;
  });
  if (options.dtype == DType::kF8E4M3)
    inexact(options, "only recent builds of ggml load f8_e4m3; --quantize Q8_0 is nearly as small");
}

}  // namespace ferry
