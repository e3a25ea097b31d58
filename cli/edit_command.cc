#include "edit_command.h"

#include <fmt/core.h>
#include <tensorferry/text.h>

#include <stdexcept>

#include "process.h"
#include "progress_bar.h"

namespace ferry::cli {
namespace {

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
  const EditOptions options = interruptible_on(bar, command.options);
  if (options.metadata.empty() && options.remove_metadata.empty() && options.metadata_file.empty() &&
      options.chat_template.empty()) {
    throw std::invalid_argument(
        "say what to change, with --metadata, --remove-metadata, --metadata-file or --chat-template");
  }

  const EditReport report = edit(command.path, options);
  bar.clear();
  const std::string summary = summary_of_edit(report, command, bar.elapsed_seconds());
  if (options.dry_run) return print_output(summary);
  if (!command.quiet) print_message(summary);
}

}  // namespace ferry::cli
