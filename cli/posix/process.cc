#include "process.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace ferry::cli {
namespace {

std::atomic<int> pending_signal = 0;

// On macOS the hard limit is usually infinite, which setrlimit may refuse as a soft limit. It accepts OPEN_MAX.
void raise_limit_on_open_files() {
  constexpr rlim_t kOpenMax = 10240;
  rlimit old = {};
  if (::getrlimit(RLIMIT_NOFILE, &old) != 0) return;
  for (const rlim_t wanted : {old.rlim_max, std::min(old.rlim_max, kOpenMax)}) {
    const rlimit raised = {wanted, old.rlim_max};
    if (wanted <= old.rlim_cur || ::setrlimit(RLIMIT_NOFILE, &raised) == 0) return;
  }
}

}  // namespace

std::vector<std::string> program_arguments(int argc, const char* const* argv) { return {argv, argv + argc}; }

void prepare_process() {
  // If a standard stream is closed, the output file could get its file descriptor, and messages would go into that
  // file.
  for (int stream = 0; stream <= STDERR_FILENO; ++stream) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
  raise_limit_on_open_files();
  std::signal(SIGXFSZ, SIG_IGN);
}

void defer_interrupts() {
  struct sigaction action = {};
  action.sa_handler = [](int signal) { pending_signal = signal; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction previous = {};
    ::sigaction(signal, nullptr, &previous);
    // An ignored signal, such as SIGHUP under nohup, stays ignored.
    if (previous.sa_handler != SIG_IGN) ::sigaction(signal, &action, nullptr);
  }
}

void throw_if_interrupted() {
  if (pending_signal != 0) throw Interrupted{pending_signal};
}

void die_by(Interrupted interrupted) {
  std::raise(interrupted.signal);
  std::_Exit(128 + interrupted.signal);
}

size_t terminal_width() {
  const char* kind = std::getenv("TERM");
  if (::isatty(STDERR_FILENO) == 0 || (kind != nullptr && std::string_view(kind) == "dumb")) return 0;
  winsize size = {};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void print_output(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
  }
}

void print_message(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace ferry::cli
