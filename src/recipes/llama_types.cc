#include "recipes/llama_types.h"

#include <algorithm>
#include <regex>
#include <sstream>

#include "base/fail.h"
#include "base/json.h"
#include "base/limits.h"
#include "io/sources.h"
#include "recipes/llama_quantize.h"
#include "remote/locate.h"
#include "tensor/geometry.h"
#include "tensor/value.h"

namespace ferry::llama_quantize {
namespace {

// std::regex recurses for each character of both.
constexpr size_t kLongestPattern = 4096;
constexpr size_t kLongestName = 512;

// The first that is part of a name gives the role.
constexpr std::pair<std::string_view, Role> kRoles[] = {
    {"attn_qkv.weight", Role::kValue},
    {"attn_kv_b.weight", Role::kValue},
    {"attn_v.weight", Role::kValue},
    {"attn_k.weight", Role::kKey},
    {"attn_output.weight", Role::kAttentionOutput},
    {"ffn_down", Role::kDown},
};

// The layer counts at which llama.cpp calls a model 70B. A Llama must share its key and value heads too.
constexpr std::pair<std::string_view, uint64_t> kSeventyBLayers[] = {
    {"llama", 80}, {"llama-embed", 80}, {"deci", 80}, {"qwen2", 80}, {"olmo", 80}, {"jais2", 68},
};

// A count, or the first layer's where each has its own. It may be text, as it is in safetensors.
std::optional<uint64_t> count_in(const Value* value) {
  if (value == nullptr) return std::nullopt;
  return std::visit(
      [&]<class T>(const T& inner) -> std::optional<uint64_t> {
        if constexpr (std::is_same_v<T, std::string>) {
          return parse_number<uint64_t>(inner);
        } else if constexpr (kIsVector<T>) {
          if (inner.empty()) return std::nullopt;
          const Value first = static_cast<typename T::value_type>(inner.front());
          return as_count(&first);
        }
        return as_count(value);
      },
      value->variant());
}

std::optional<Encoding> type_if_given(std::string_view flag, const std::string& name, Overrides::FindType find) {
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
  check_header_size(options.limits, file->name(), file->size());
  std::istringstream words(text_file_as_utf8(read_string(*file, 0, file->size())));
  for (std::string word; words >> word;) {
    const size_t equals = word.rfind('=');
    if (equals == std::string::npos) fail_in<std::invalid_argument>(*file, "{} is not PATTERN=TYPE", quote(word));
    types.push_back({word.substr(0, equals), word.substr(equals + 1)});
  }
  return types;
}

}  // namespace

struct Overrides::Pattern {
  std::string text;
  std::regex regex;
  Encoding type;
  bool used = false;
};

Overrides::Overrides(const ConvertOptions& options, FindType find)
    : head_(type_if_given("--output-tensor-type", options.output_tensor_type, find)),
      embedding_(type_if_given("--token-embedding-type", options.token_embedding_type, find)) {
  for (const TensorType& item : tensor_types(options)) {
    const std::optional<Encoding> type = type_if_given("--tensor-type", item.type, find);
    if (item.pattern.empty() || !type) fail<std::invalid_argument>("--tensor-type needs a pattern and a type");
    if (item.pattern.size() > kLongestPattern) {
      fail<std::invalid_argument>("--tensor-type takes patterns of up to {} bytes; give several", kLongestPattern);
    }
    try {
      patterns_.push_back({item.pattern, std::regex(item.pattern, std::regex::icase), *type});
    } catch (const std::regex_error& error) {
      fail<std::invalid_argument>("--tensor-type: {} is not a regular expression: {}", quote(item.pattern),
                                  printable(error.what()));
    }
  }
}

Overrides::~Overrides() = default;

bool Overrides::has_patterns() const { return !patterns_.empty(); }

std::optional<Encoding> Overrides::for_role(Role role) const {
  return role == Role::kHead ? head_ : role == Role::kEmbedding ? embedding_ : std::nullopt;
}

std::optional<Encoding> Overrides::for_name(const std::string& name) {
  if (!patterns_.empty() && name.size() > kLongestName) {
    fail<UnsupportedError>("--tensor-type matches names of up to {} bytes, and {} is longer; shorten it with --rename",
                           kLongestName, quote(name));
  }
  for (Pattern& pattern : patterns_) {
    if (!std::regex_search(name, pattern.regex)) continue;
    pattern.used = true;
    return pattern.type;
  }
  return std::nullopt;
}

void Overrides::warn_of_unused(const WarningHandler& on_warning) const {
  std::vector<std::string> texts;
  for (const Pattern& pattern : patterns_) {
    if (!pattern.used) texts.push_back(pattern.text);
  }
  if (!texts.empty()) warn(on_warning, "--tensor-type gave no tensor its type with {}", quote_some(texts));
}

Role role_of(std::string_view name) {
  if (name == "output.weight") return Role::kHead;
  if (name == "token_embd.weight" || name == "per_layer_token_embd.weight") return Role::kEmbedding;
  for (const auto& [part, role] : kRoles) {
    if (name.find(part) != std::string_view::npos) return role;
  }
  return Role::kOther;
}

Mixer::Mixer(const Mix& mix, const Metadata& metadata, std::span<const Tensor> tensors, bool has_importance)
    : mix_(mix) {
  const auto architecture = metadata.require<std::string>("general.architecture");
  const auto count = [&](const char* key) { return count_in(metadata.find(architecture + key)); };
  const uint64_t experts = count(".expert_count").value_or(0);
  const uint64_t heads = count(".attention.head_count").value_or(0);
  const uint64_t kv_heads = count(".attention.head_count_kv").value_or(heads);
  layers_ = count(".block_count").value_or(0);
  has_experts_ = experts > 1;

  const bool seventy_b = std::ranges::count(kSeventyBLayers, std::pair(std::string_view(architecture), layers_)) != 0 &&
                         (!architecture.starts_with("llama") || heads != kv_heads);
  facts_ = fact_if(architecture == "falcon", kFalcon) | fact_if(seventy_b, kSeventyB) |
           fact_if(experts == 8, kEightExperts) | fact_if(kv_heads != 0 && heads / kv_heads >= 4, kGrouped) |
           fact_if(has_importance, kImportance);
  for (const Tensor& tensor : tensors) {
    const Role role = role_of(tensor.name());
    if (role == Role::kHead) tied_ = false;
    if (role == Role::kValue) ++values_;
  }
}

Role Mixer::role_in_mix(std::string_view name) const {
  const Role role = role_of(name);
  return role == Role::kEmbedding && tied_ ? Role::kHead : role;
}

Encoding Mixer::next(const Tensor& tensor) {
  const Role role = role_in_mix(tensor.name());
  uint32_t facts = facts_ | fact_if(matrix_count(tensor.shape()) > 1, kExpertStack) |
                   fact_if(!rows_hold_whole_blocks(tensor.shape(), mix_.base), kUnfitRows);
  if (role == Role::kValue) facts |= facts_of_place(values_seen_++, values_);
  if (role == Role::kDown) {
    // A layer of experts may have several, so there the name tells the place.
    const int block = has_experts_ ? block_of(tensor.name()) : -1;
    facts |= facts_of_place(block < 0 ? downs_seen_ : static_cast<uint64_t>(block), layers_);
    ++downs_seen_;
  }
  return type_in(mix_, role, facts);
}

}  // namespace ferry::llama_quantize
