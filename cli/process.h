// Signals, resource limits and the terminal, which the program handles and the library never touches.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace ferry::cli {

// Returns the words of the command line. On Windows they are converted to UTF-8.
std::vector<std::string> program_arguments(int argc, const char* const* argv);

// On POSIX, raises the limit on open files, since a model may have many shards. Ignores SIGXFSZ, so that a write past
// the file-size limit fails with an error. Opens /dev/null in place of any standard stream that is closed.
void prepare_process();

// After this call, the first Ctrl-C, SIGTERM, SIGHUP or closing of the console only makes `throw_if_interrupted` throw,
// so that the job can clean up. A second one ends the process.
void defer_interrupts();

struct Interrupted {
  int signal;
};

void throw_if_interrupted();

// Ends the process as the signal would have, so that a calling shell stops too.
[[noreturn]] void die_by(Interrupted interrupted);

// Returns the width of standard error, or 0 if that is not a terminal that can redraw a line.
size_t terminal_width();

// Writes to standard output. Throws std::system_error if that fails.
void print_output(std::string_view text);

// Writes to standard error. A failure is ignored, as there is nowhere to report it.
void print_message(std::string_view text);

inline void print_warning(const std::string& message) { print_message("warning: " + message + "\n"); }

}  // namespace ferry::cli
