// Guidance that is derived from the declared commands: --help, the messages for a mistyped word, and tab completion.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace CLI {
class App;
}

namespace ferry::cli {

// Returns the help of the command that `app` has parsed, or the program's own if no command was named.
std::string help_text(const CLI::App& app);

// Explains a failed parse. A command or flag that does not exist is named, with a suggestion if a known one is close.
// Any other failure is described by `parser_message`.
std::string usage_error(const CLI::App& app, const std::string& parser_message);

// The hidden command that the shells' scripts call, with the line's words up to the one that is being typed.
inline constexpr std::string_view kCompleteCommand = "__complete";

// Returns the completions of the last word, one to a line. If there are none, the shell offers paths.
std::string complete(const CLI::App& app, std::vector<std::string> words);

// Throws std::invalid_argument unless `shell` is "bash", "zsh" or "fish".
std::string completion_script(const std::string& shell);

}  // namespace ferry::cli
