#include "models/lora/adapter_config.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/names.h"

namespace ferry::lora {
namespace {

constexpr std::string_view kInvocationTokens = "alora_invocation_tokens";
constexpr std::string_view kOtherVariants[] = {"arrow_config", "kasa_config", "layer_replication", "use_bdlora",
                                               "use_qalora"};

// With these values of init_lora_weights, PEFT changes the base's weights as it loads the adapter. That change is not
// saved, and cannot be recomputed exactly from the files.
constexpr std::string_view kChangingStarts[] = {"pissa", "olora", "corda", "loftq", "lora_ga", "astra"};

// Translates a key of alpha_pattern, which is a regular expression but nearly always just a name, to a glob. Unlike a
// regular expression, a glob cannot take exponential time to match.
std::string as_glob(const Config& patterns, std::string_view key) {
  std::string glob;
  std::string_view rest = key.substr(key.starts_with('^') ? 1 : 0);
  if (rest.ends_with('$')) rest.remove_suffix(1);
  constexpr std::pair<std::string_view, std::string_view> kParts[] = {{"\\.", "."}, {"\\d", "[0-9]"}, {"[^", "[!"},
                                                                      {".*", "*"},  {".+", "?*"},     {".", "?"}};
  while (!rest.empty()) {
    const auto* part = std::ranges::find_if(kParts, [&](const auto& one) { return rest.starts_with(one.first); });
    if (part == std::end(kParts) && std::string_view("\\()|*+?{}^$").find(rest[0]) != std::string_view::npos) {
      fail<UnsupportedError>("{}: the alpha_pattern {} is beyond tensorferry; list the modules by name",
                             printable(patterns.where()), quote(key));
    }
    glob += part == std::end(kParts) ? rest.substr(0, 1) : part->second;
    rest.remove_prefix(part == std::end(kParts) ? 1 : part->first.size());
  }
  return (key.starts_with('^') ? "." : "*.") + glob;
}

}  // namespace

AdapterConfig::AdapterConfig(Config config, Use use)
    : config_(std::move(config)),
      is_mlx_(config_.find("lora_parameters") != nullptr || config_.find("fine_tune_type") != nullptr) {
  if (is_mlx_) return;
  const auto refuse = [&](std::string_view key) {
    fail<UnsupportedError>("{}: tensorferry cannot {} an adapter whose {} is {}; merge it with PEFT",
                           printable(config_.where()), use == Use::kMerged ? "merge" : "translate", key,
                           printable(first_code_points(config_.find(key)->dump(), 80)));
  };
  const std::string type = text_of(config_.find("peft_type"));
  if (type == "trainable_tokens") return;
  if (config_.find("peft_type") != nullptr && type != "lora") refuse("peft_type");
  const bool has_invocation = !config_.list(kInvocationTokens).empty();
  if (has_invocation && use == Use::kMerged) refuse(kInvocationTokens);
  // The first aLoRA adapters have their invocation as text, which only the base's tokenizer can turn into tokens.
  if (!has_invocation && !config_.text("invocation_string").empty()) {
    fail<UnsupportedError>("{}: an aLoRA adapter acts only after its invocation_string; give that text's tokens as {}",
                           printable(config_.where()), kInvocationTokens);
  }
  for (const std::string_view key : kOtherVariants) {
    const Json* value = config_.find(key);
    if (value != nullptr && (!value->items.empty() || flag_of(value) == true)) refuse(key);
  }
  for (const std::string_view start : kChangingStarts) {
    if (text_of(config_.find("init_lora_weights")).starts_with(start)) refuse("init_lora_weights");
  }
  const Config patterns = config_.part("alpha_pattern");
  for (const Json& pattern : patterns.json().items) {
    const std::optional<float> alpha = parse_number<float>(pattern.text);
    if (!alpha || !std::isfinite(*alpha)) patterns.refuse(pattern.key, "a number");
    alphas_.emplace_back(as_glob(patterns, pattern.key), *alpha);
  }
}

float AdapterConfig::scale_of(const std::string& module, uint64_t rank) const {
  if (is_mlx_) {
    const Config parameters = config_.part("lora_parameters");
    const std::optional<float> scale = parameters.real("scale");
    if (!scale) parameters.refuse("scale", "a number, in the lora_parameters of an MLX adapter");
    return *scale;
  }
  const std::string dotted = '.' + module;
  const bool may_be_parameter = !config_.list("target_parameters").empty();
  const auto own = std::ranges::find_if(alphas_, [&](const auto& entry) {
    return glob_matches(entry.first, dotted) || (may_be_parameter && glob_matches(entry.first, dotted + ".weight"));
  });
  if (!config_.real("lora_alpha")) config_.refuse("lora_alpha", "a number");
  const double alpha = own != alphas_.end() ? own->second : *config_.real("lora_alpha");
  const auto count = static_cast<double>(rank);
  return static_cast<float>(alpha / (config_.flag("use_rslora") == true ? std::sqrt(count) : count));
}

bool AdapterConfig::is_older_than(std::string_view version) const {
  return natural_less(text_of(config_.find("peft_version")), version);
}

// PEFT's main branch had the fix while it still called itself 0.21.1.dev0.
bool AdapterConfig::doubles_attention_output() const {
  return is_older_than(text_of(config_.find("peft_version")).find("dev") != std::string::npos ? "0.21.1" : "0.22");
}

bool AdapterConfig::targets_parameter(const std::string& module, std::string_view parameter) const {
  const std::string name = fmt::format(".{}.{}", module, parameter);
  return std::ranges::any_of(config_.list("target_parameters"),
                             [&](const Json& target) { return name.ends_with('.' + target.text); });
}

std::vector<uint32_t> AdapterConfig::invocation_tokens(uint64_t vocabulary_size) const {
  std::vector<uint32_t> tokens;
  for (const Json& item : config_.list(kInvocationTokens)) {
    const std::optional<uint64_t> token = item.as_unsigned();
    if (!token || *token >= vocabulary_size) config_.refuse(kInvocationTokens, "a list of the base's token ids");
    tokens.push_back(static_cast<uint32_t>(*token));
  }
  return tokens;
}

// A TRAINABLE_TOKENS adapter has the list token_indices. A LoRA adapter has trainable_token_indices, which is either a
// list, or an object that maps the end of a module's name to a list.
std::vector<uint64_t> AdapterConfig::trained_tokens(const std::string& module) const {
  const std::string_view key = config_.find("token_indices") != nullptr ? "token_indices" : "trainable_token_indices";
  const Json* list = config_.find(key);
  if (list != nullptr && list->kind == Json::Kind::kObject) {
    const auto own = std::ranges::find_if(list->items, [&](const Json& one) { return module.ends_with(one.key); });
    list = own != list->items.end() ? &*own : list->items.size() == 1 ? list->items.data() : nullptr;
  }
  if (list == nullptr) config_.refuse(key, fmt::format("a list of the trained tokens of {}", quote(module)));
  std::vector<uint64_t> tokens;
  for (const Json& item : list->items) {
    const std::optional<uint64_t> token = item.as_unsigned();
    if (!token) config_.refuse(key, "a list of token ids");
    tokens.push_back(*token);
  }
  return tokens;
}

}  // namespace ferry::lora
