// Completion in shells. Their scripts know nothing of the commands: they ask the program.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace CLI {
class App;
}

namespace ferry::cli {

// The hidden command that they call, with the words of the line up to the one being typed.
inline constexpr std::string_view kCompleteCommand = "__complete";

// What the last word may become, one to a line. With none, the shell offers paths.
std::string complete(const CLI::App& app, std::vector<std::string> words);

// Throws std::invalid_argument for a shell that has none.
std::string completion_script(const std::string& shell);

}  // namespace ferry::cli
