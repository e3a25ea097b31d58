// CLI11's own formatter wraps no lines in its older versions, and reflows the examples in its newer ones, so the help
// is laid out here.
#include "help.h"

#include <fmt/core.h>
#include <tensorferry/detail/frontend.h>
#include <tensorferry/detail/options.h>

#include <CLI/App.hpp>
#include <algorithm>
#include <sstream>

namespace ferry::cli {
namespace {

constexpr size_t kHelpWidth = 80;
constexpr size_t kDescriptionColumn = 28;

// Appends `text` to a line that has reached the column `indent`, and wraps it at spaces.
void append_wrapped(std::string& out, const std::string& text, size_t indent) {
  const std::string line_break = '\n' + std::string(indent, ' ');
  std::istringstream words(text);
  size_t column = indent;
  for (std::string word; words >> word;) {
    if (column > indent) {
      const bool fits = column + 1 + word.size() <= kHelpWidth;
      out += fits ? " " : line_break;
      column = fits ? column + 1 : indent;
    }
    out += word;
    column = words.peek() == '\n' ? kHelpWidth : column + word.size();
  }
  out += '\n';
}

std::string help_entry(const std::string& name, const std::string& description) {
  std::string entry = fmt::format("  {:<{}}", name + "  ", kDescriptionColumn - 2);
  if (entry.size() > kDescriptionColumn) entry = fmt::format("  {}\n{:{}}", name, "", kDescriptionColumn);
  append_wrapped(entry, description, kDescriptionColumn);
  return entry;
}

const CLI::App& innermost_command(const CLI::App& app) {
  return app.get_subcommands().empty() ? app : innermost_command(*app.get_subcommands().front());
}

// Returns what a user types to reach the command, such as "tensorferry bench handoff".
std::string full_name(const CLI::App& command) {
  return (command.get_parent() == nullptr ? "" : full_name(*command.get_parent()) + ' ') + command.get_name();
}

// Returns an error message for the first unknown flag or subcommand among the words that `command` did not parse.
// Returns an empty string if there is none, as when the only stray word is an extra positional argument.
std::string unknown_word(const CLI::App& command) {
  for (const std::string& word : command.remaining()) {
    const size_t dashes = word.find_first_not_of('-');
    if (dashes == std::string::npos || (dashes == 0 && command.get_subcommands({}).empty())) continue;
    std::vector<std::string> known;
    for (const CLI::App* inner : command.get_subcommands({})) known.push_back(inner->get_name());
    for (const CLI::Option* option : command.get_options())
      known.insert(known.end(), option->get_lnames().begin(), option->get_lnames().end());
    const std::string typed = dashes == 0 ? without_secrets(word) : word.substr(0, word.find('='));
    const std::string meant = closest_match(typed == "--override-kv" ? "metadata" : typed.substr(dashes), known);
    const bool meant_flag = command.get_option_no_throw("--" + meant) != nullptr;
    const std::string advice = meant.empty() ? fmt::format("see {} --help", full_name(command))
                                             : fmt::format("did you mean {}{}?", meant_flag ? "--" : "", meant);
    return fmt::format("unknown {} \"{}\"; {}", dashes == 0 ? "command" : "option", typed, advice);
  }
  return {};
}

}  // namespace

std::string help_text(const CLI::App& app) {
  const CLI::App& command = innermost_command(app);
  std::vector<std::pair<std::string, std::string>> sections;
  const auto add = [&](const std::string& heading, const std::string& name, const std::string& description) {
    auto section = std::ranges::find(sections, heading, [](const auto& known) { return known.first; });
    if (section == sections.end()) section = sections.insert(section, {heading, ""});
    section->second += help_entry(name, description);
  };

  std::string usage = full_name(command) + (command.get_subcommands({}).empty() ? "" : " COMMAND");
  for (const CLI::App* inner : command.get_subcommands({}))
    add("Commands", inner->get_name(), inner->get_description());
  for (const CLI::Option* option : command.get_options()) {
    const std::string name = option->get_name();
    if (option->get_positional()) {
      usage += option->get_required() ? ' ' + name : " [" + name + ']';
      add("Arguments", name, option->get_description());
    } else if (option != command.get_help_ptr()) {
      const std::string letter = option->get_snames().empty() ? "" : '-' + option->get_snames().front() + ", ";
      const std::string value = option->get_items_expected_max() == 0 ? "" : ' ' + option->get_type_name();
      add(option->get_group(), fmt::format("{}{}{}", letter, name, value), option->get_description());
    }
  }
  add("General", "-h, --help", "Print this help");

  std::string text;
  append_wrapped(text, command.get_description() + '.', 0);
  text += fmt::format("\nUsage: {} [OPTIONS]\n", usage);
  for (const auto& [heading, entries] : sections) text += fmt::format("\n{}:\n{}", heading, entries);
  return fmt::format("{}\nExamples:{}", text, command.get_footer());
}

std::string mistyped_word(const CLI::App& app) {
  std::string message = unknown_word(app);
  return message.empty() && !app.get_subcommands().empty() ? mistyped_word(*app.get_subcommands().front()) : message;
}

std::string usage_error(const CLI::App& app, const std::string& parser_message) {
  if (std::string message = mistyped_word(app); !message.empty()) return message;
  const size_t repeated = parser_message.find(": At Most 1 required");
  if (repeated != std::string::npos) return parser_message.substr(0, repeated) + " may be given only once";
  return fmt::format("{}; see {} --help", parser_message, full_name(innermost_command(app)));
}

}  // namespace ferry::cli
