#include "edit_command.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <tensorferry/text.h>
#include <unistd.h>

#include <array>
#include <stdexcept>
#include <utility>

#include "process.h"
#include "progress_bar.h"

namespace ferry::cli {
namespace {

// Keeps a file open while it is replaced. Whoever closes a deleted file last waits while its cache and its blocks are
// freed, which can take a third as long as writing them did. So a child process does that for a large file.
class ReplacedFile {
 public:
  explicit ReplacedFile(const std::string& path) {
    constexpr off_t kWorthAChild = 256 << 20;
    struct stat status = {};
    if (::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_size >= kWorthAChild)
      descriptor_ = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  }
  ReplacedFile(const ReplacedFile&) = delete;
  ReplacedFile& operator=(const ReplacedFile&) = delete;

  ~ReplacedFile() {
    if (descriptor_ < 0) return;
    struct stat status = {};
    std::array<int, 2> ends = {};
    const bool hands_over = ::fstat(descriptor_, &status) == 0 && status.st_nlink == 0 && ::pipe(ends.data()) == 0;
    if (hands_over && ::fork() == 0) close_last(ends[0], ends[1]);
    ::close(descriptor_);
    if (!hands_over) return;
    for (const int end : ends) ::close(end);
  }

 private:
  // Runs in the child, and ends once the parent has closed the file and then the pipe. The child holds on to no other
  // file, since a caller may be waiting for the end of the program's output.
  [[noreturn]] void close_last(int read_end, int write_end) const {
    constexpr int kMostInherited = 1024;
    ::close(write_end);
    for (int other = 0; other < kMostInherited; ++other) {
      if (other != descriptor_ && other != read_end) ::close(other);
    }
    char nothing = 0;
    const bool has_waited = ::chdir("/") == 0 && ::read(read_end, &nothing, 1) == 0;
    ::_exit(has_waited ? 0 : 1);
  }

  int descriptor_ = -1;
};

std::string summary_of_edit(const EditReport& report, const EditCommand& command, double seconds) {
  const std::string path = printable(command.path);
  const size_t count = report.changes.size();
  if (count == 0) return fmt::format("nothing to change in {}\n", path);
  const std::string keys = fmt::format("{} {} of {}", count, count == 1 ? "key" : "keys", path);
  if (command.options.dry_run) return fmt::format("{}would change {}\n", describe(report), keys);
  const std::string shared = report.shared == 0 ? "" : fmt::format(", {} of it shared", format_size(report.shared));
  return fmt::format("{}changed {}: {}{}, in {:.2f} s\n", describe(report), keys, format_size(report.size), shared,
                     seconds);
}

}  // namespace

void run_edit(const EditCommand& command) {
  ProgressBar bar(!command.quiet);
  EditOptions options = shown_on(bar, command.options);
  if (options.metadata.empty() && options.remove_metadata.empty() && options.metadata_file.empty() &&
      options.chat_template.empty()) {
    throw std::invalid_argument(
        "say what to change, with --metadata, --remove-metadata, --metadata-file or --chat-template");
  }
  bool writing = false;
  options.on_progress = [&](const Progress& progress) {
    if (!std::exchange(writing, true)) defer_interrupts();
    throw_if_interrupted();
    bar.update(progress);
  };

  const ReplacedFile old(command.path);
  const EditReport report = edit(command.path, options);
  bar.clear();
  const std::string summary = summary_of_edit(report, command, bar.elapsed_seconds());
  if (options.dry_run) return print_output(summary);
  if (!command.quiet) print_message(summary);
}

}  // namespace ferry::cli
