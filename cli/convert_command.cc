#include "convert_command.h"

#include <fmt/core.h>
#include <tensorferry/detail/frontend.h>

#include <utility>

#include "process.h"
#include "progress_bar.h"

namespace ferry::cli {
namespace {

std::string summary(const Report& report, const Convert& command, double seconds) {
  const bool is_folder = command.destination.ends_with('/');
  const bool wrote_mmproj = !is_folder && !command.options.mmproj.empty();
  const size_t files = report.files.size() - (wrote_mmproj ? 1 : 0);
  std::string where = printable(command.destination);
  if (files > 1) where = fmt::format("{} ({} files)", is_folder ? where : printable(report.files.back().path), files);
  if (wrote_mmproj) where += " and " + printable(command.options.mmproj);
  return fmt::format("wrote {}: {} in {:.2f} s\n", where, describe_totals(report), seconds);
}

}  // namespace

void run_convert(const Convert& command) {
  ProgressBar bar(!command.quiet);
  bool writing = false;
  ConvertOptions options = shown_on(bar, command.options);
  options.on_progress = [&](const Progress& progress) {
    // Until the writing starts there is nothing to clean up, so a signal may simply end the process.
    if (!std::exchange(writing, true)) defer_interrupts();
    throw_if_interrupted();
    bar.update(progress);
  };

  const Report report = convert(command.source, command.destination, options);
  bar.clear();
  std::string fallbacks = describe_fallbacks(report);
  if (!fallbacks.empty()) fallbacks = fmt::format("fallbacks, for rows that do not fit: {}\n", fallbacks);
  const std::string errors = options.report ? describe_errors(report) : "";
  if (options.dry_run) {
    print_output(fmt::format("{}\n{}{}would write {}\n{}", describe(report), errors, errors.empty() ? "" : "\n",
                             describe_totals(report), fallbacks));
    return;
  }
  print_output(errors);
  if (!command.quiet) print_message(summary(report, command, bar.elapsed_seconds()) + fallbacks);
}

}  // namespace ferry::cli
