// Tab completion. The shells' scripts know nothing of the commands, and ask the program instead.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace CLI {
class App;
}

namespace ferry::cli {

// The hidden subcommand that the shells' scripts run. Its arguments are the words typed so far, and the last of them is
// the word to complete.
inline constexpr std::string_view kCompleteCommand = "__complete";

// Returns the completions of the last word, one to a line. If there are none, the shell offers paths.
std::string complete(const CLI::App& app, std::vector<std::string> words);

// Throws std::invalid_argument unless `shell` is "bash", "zsh" or "fish".
std::string completion_script(const std::string& shell);

}  // namespace ferry::cli
