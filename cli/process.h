// What the program, unlike the library, asks of its process: signals, limits and the terminal.
#pragma once

#include <cstddef>
#include <string_view>

namespace ferry::cli {

// Lets the process open as many shards as the system allows, and makes a file-size limit an error, not a signal.
void prepare_process();

// From here on, a first Ctrl-C, SIGTERM or SIGHUP only makes `throw_if_interrupted` throw, so that the job can clean
// up.
void defer_interrupts();

struct Interrupted {
  int signal;
};

void throw_if_interrupted();

// Ends the process by that signal, so that a calling shell stops too.
[[noreturn]] void die_by(Interrupted interrupted);

// Of standard error; 0 if it is not a terminal that can redraw a line.
size_t terminal_width();

// To standard output. Throws std::system_error if it cannot be written.
void print_output(std::string_view text);

// To standard error. A failure is ignored, as there is nowhere to report it.
void print_message(std::string_view text);

}  // namespace ferry::cli
