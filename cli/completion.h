// Tab completion. The shells' scripts know nothing of the commands, and ask the program instead.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace CLI {
class App;
}

namespace ferry::cli {

// The hidden command that the scripts call, with the words of the line up to the one that is being typed.
inline constexpr std::string_view kCompleteCommand = "__complete";

// Returns the completions of the last word, one to a line. If there are none, the shell offers paths.
std::string complete(const CLI::App& app, std::vector<std::string> words);

// Throws std::invalid_argument unless `shell` is "bash", "zsh" or "fish".
std::string completion_script(const std::string& shell);

}  // namespace ferry::cli
