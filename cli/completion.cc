#include "completion.h"

#include <fmt/core.h>
#include <tensorferry/detail/frontend.h>
#include <tensorferry/detail/options.h>
#include <tensorferry/detail/quantize_types.h>
#include <tensorferry/tensorferry.h>

#include <CLI/App.hpp>
#include <algorithm>

#include "completion_scripts.h"
#include "quantize_command.h"

namespace ferry::cli {
namespace {

using Words = std::vector<std::string>;

Words values_of(const std::string& flag) {
  ConvertOptions options;
  for (const OptionRow& row : option_table(options)) {
    if (row.flag == flag) return row.choices;
  }
  return {};
}

// Returns the tensor names in a local file, or none if the file cannot be opened. Pressing Tab must never contact a
// server, so a URL also gives none.
Words tensors_in(const std::string& path) {
  Words names;
  try {
    const TensorList tensors = is_url(path) ? TensorList() : open(path).tensors;
    for (const Tensor& tensor : tensors) {
      if (printable(tensor.name()) == tensor.name()) names.push_back(tensor.name());
    }
  } catch (const std::exception&) {
    return {};
  }
  return names;
}

// Returns the types if the word to complete may be the TYPE of `quantize`. The second argument is more often OUT, so an
// empty word there is left to the shell.
Words types_after(const Words& positionals, const std::string& typed) {
  const bool may_be_type =
      positionals.size() == 1 ? !typed.empty() : positionals.size() == 2 && !is_type_argument(positionals[1]);
  Words names;
  if (may_be_type) std::ranges::transform(quantize_types(), std::back_inserter(names), &QuantizeType::name);
  return names;
}

bool takes_value(const CLI::App& command, const std::string& word) {
  const CLI::Option* option = word.starts_with('-') ? command.get_option_no_throw(word) : nullptr;
  return option != nullptr && option->get_items_expected_max() > 0;
}

Words candidates(const CLI::App& app, const Words& before, const std::string& typed) {
  const CLI::App* command = &app;
  Words positionals;
  for (size_t i = 0; i < before.size(); ++i) {
    const std::vector<const CLI::App*> inner = command->get_subcommands({});
    if (const auto named = std::ranges::find(inner, before[i], &CLI::App::get_name); named != inner.end()) {
      command = *named;
    } else if (takes_value(*command, before[i])) {
      if (++i == before.size()) return values_of(before.back());
    } else if (!before[i].starts_with('-')) {
      positionals.push_back(before[i]);
    }
  }
  Words words;
  if (typed.starts_with('-')) {
    for (const CLI::Option* option : command->get_options()) {
      for (const std::string& name : option->get_lnames()) words.push_back("--" + name);
    }
    return words;
  }
  if (command->get_name() == "show" && positionals.size() == 1) return tensors_in(positionals[0]);
  if (command->get_name() == "quantize") return types_after(positionals, typed);
  if (command->get_name() == "completions") return {"bash", "zsh", "fish"};
  for (const CLI::App* inner : command->get_subcommands({})) words.push_back(inner->get_name());
  return words;
}

}  // namespace

std::string complete(const CLI::App& app, Words words) {
  std::string typed = words.empty() ? "" : words.back();
  if (!words.empty()) words.pop_back();
  std::string flag;
  if (const size_t equals = typed.find('='); typed.starts_with("--") && equals != std::string::npos) {
    words.push_back(typed.substr(0, equals));
    flag = typed.substr(0, equals + 1);
    typed.erase(0, equals + 1);
  }
  std::string lines;
  for (const std::string& word : candidates(app, words, typed)) {
    if (word.starts_with(typed)) lines += fmt::format("{}{}\n", flag, word);
  }
  return lines;
}

std::string completion_script(const std::string& shell) {
  if (shell == "bash") return kBashScript;
  if (shell == "zsh") return kZshScript;
  if (shell == "fish") return kFishScript;
  throw std::invalid_argument(fmt::format("\"{}\" is not bash, zsh or fish", printable(shell)));
}

}  // namespace ferry::cli
