// Signals, resource limits and the terminal, which the program handles and the library never touches.
#pragma once

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <system_error>

namespace ferry::cli {

inline std::atomic<int> pending_signal = 0;

struct Interrupted {
  int signal;
};

// Lets the process open as many shards as the system allows, and makes a file-size limit an error, not a signal.
inline void prepare_process() {
  // If a standard stream is closed, the output file would take its number and receive the messages.
  for (int stream = 0; stream <= STDERR_FILENO; ++stream) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
  rlimit files = {};
  if (::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  std::signal(SIGXFSZ, SIG_IGN);
}

// After this call, the first Ctrl-C, SIGTERM or SIGHUP only makes `throw_if_interrupted` throw, so that the job can
// clean up. A second one ends the process.
inline void defer_interrupts() {
  struct sigaction action = {};
  action.sa_handler = [](int signal) { pending_signal = signal; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction previous = {};
    ::sigaction(signal, nullptr, &previous);
    if (previous.sa_handler != SIG_IGN) ::sigaction(signal, &action, nullptr);  // Respects nohup.
  }
}

inline void throw_if_interrupted() {
  if (pending_signal != 0) throw Interrupted{pending_signal};
}

// Ends the process by raising the signal again, so that a calling shell stops too.
[[noreturn]] inline void die_by(Interrupted interrupted) {
  std::raise(interrupted.signal);
  std::_Exit(128 + interrupted.signal);
}

// Returns the width of standard error, or 0 if that is not a terminal that can redraw a line.
inline size_t terminal_width() {
  const char* kind = std::getenv("TERM");
  if (::isatty(STDERR_FILENO) == 0 || (kind != nullptr && std::string_view(kind) == "dumb")) return 0;
  winsize size = {};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// Writes to standard output. Throws std::system_error if that fails.
inline void print_output(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
  }
}

// Writes to standard error. A failure is ignored, as there is nowhere to report it.
inline void print_message(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace ferry::cli
