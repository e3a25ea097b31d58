// The text of --help, and the messages for a mistyped command or flag.
#pragma once

#include <string>

namespace CLI {
class App;
}

namespace ferry::cli {

// Returns the help of the command that `app` has parsed, or the program's own if no command was named.
std::string help_text(const CLI::App& app);

// Returns the message for the first command or flag that does not exist, or an empty string if there is none.
std::string mistyped_word(const CLI::App& app);

// Explains a failed parse. A command or flag that does not exist is named, with a suggestion if a known one is close.
// Any other failure is described by `parser_message`.
std::string usage_error(const CLI::App& app, const std::string& parser_message);

}  // namespace ferry::cli
