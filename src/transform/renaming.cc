#include "transform/renaming.h"

#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "base/name_pattern.h"
#include "base/names.h"
#include "tensorferry/load.h"

namespace ferry {
namespace {

bool is_separator(char c) { return c == '.' || c == '/'; }

// Returns whether any name matched. `change` returns the new name, or nothing for a name that it does not match.
template <class Change>
bool change_each(std::span<std::string> names, Change change) {
  bool matched = false;
  for (std::string& name : names) {
    if (std::optional<std::string> changed = change(name)) {
      name = std::move(*changed);
      matched = true;
    }
  }
  return matched;
}

std::optional<std::string> without_prefix(const std::string& name, std::string_view prefix) {
  return name.starts_with(prefix) ? std::optional(name.substr(prefix.size())) : std::nullopt;
}

// Deletes `part` wherever it follows a separator.
std::string without_inner_parts(std::string name, std::string_view part) {
  for (const char* separator : {".", "/"}) name = replace_all(name, fmt::format("{}{}", separator, part), separator);
  return name;
}

// Applies one --rename rule, and returns whether it matched. Deleting every "model." would turn "model.model.x" into
// "x" and "model.vision_model.x" into "vision_x", though the user means to strip a prefix. So if a rule deletes a text
// that ends in a separator and starts some name, a name that starts with the text loses only that prefix, and any other
// name loses the text only where it follows a separator.
bool replace_text(std::span<std::string> names, const Rename& rule) {
  const std::string& from = rule.from;
  const bool strips = rule.to.empty() && is_separator(from.back()) && !is_separator(from.front()) &&
                      std::ranges::any_of(names, [&](const std::string& name) { return name.starts_with(from); });
  return change_each(names, [&](const std::string& name) -> std::optional<std::string> {
    if (name.find(from) == std::string::npos) return std::nullopt;
    if (!strips) return replace_all(name, from, rule.to);
    return name.starts_with(from) ? without_prefix(name, from) : without_inner_parts(name, from);
  });
}

}  // namespace

Renaming::Renaming(std::span<const std::string> prefixes, std::span<const Rename> texts,
                   std::span<const Rename> patterns) {
  const auto add = [&](std::string_view flag, const std::string& pattern, decltype(Rule::change) change) {
    if (pattern.empty()) fail<std::invalid_argument>("{} needs some text to replace", flag);
    rules_.push_back({flag, pattern, std::move(change)});
  };
  for (const std::string& prefix : prefixes) {
    add("--strip-prefix", prefix, [prefix](std::span<std::string> names) {
      return change_each(names, [&](const std::string& name) { return without_prefix(name, prefix); });
    });
  }
  for (const Rename& text : texts)
    add("--rename", text.from, [text](std::span<std::string> names) { return replace_text(names, text); });
  for (const Rename& rule : patterns) {
    const NamePattern pattern("--rename-regex", rule.from, NamePattern::Case::kExact);
    add("--rename-regex", rule.from, [pattern, format = pattern.format_of(rule.to)](std::span<std::string> names) {
      return change_each(names, [&](const std::string& name) {
        return pattern.is_in(name) ? std::optional(pattern.replace(name, format)) : std::nullopt;
      });
    });
  }
}

TensorList Renaming::apply(const TensorList& tensors, const WarningHandler& on_warning) const {
  if (empty()) return tensors;
  const std::span<const Tensor> ordered(tensors.begin(), tensors.end());
  std::vector<std::string> names;
  names.reserve(ordered.size());
  for (const Tensor& tensor : ordered) names.push_back(tensor.name());
  for (const Rule& rule : rules_) {
    if (!rule.change(names)) warn(on_warning, "{} {} matches no tensor's name", rule.flag, quote(rule.pattern));
  }
  std::unordered_map<std::string_view, size_t> positions;
  for (size_t i = 0; i < names.size(); ++i) {
    if (const auto [other, added] = positions.emplace(names[i], i); !added) {
      fail<Error>("renaming makes the tensors {} and {} collide: both would be named {}",
                  quote(ordered[other->second].name()), quote(ordered[i].name()), quote(names[i]));
    }
  }
  TensorList result;
  for (size_t i = 0; i < names.size(); ++i) result.add(ordered[i].renamed(std::move(names[i])));
  return result;
}

Archive rename(const Archive& source, const std::vector<std::string>& strip_prefix, const std::vector<Rename>& rename,
               const std::vector<Rename>& rename_regex, const WarningHandler& on_warning) {
  Archive result = source;
  result.tensors = Renaming(strip_prefix, rename, rename_regex).apply(source.tensors, on_warning);
  return result;
}

}  // namespace ferry
