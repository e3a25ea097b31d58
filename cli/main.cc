#include <fmt/core.h>
#include <tensorferry/tensorferry.h>

#include <tensorferry/detail/frontend.h>
#include <cstdlib>
#include <new>
#include <utility>

#include "arguments.h"
#include "handoff.h"
#include "process.h"
#include "progress_bar.h"

namespace ferry::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

void print_warning(const std::string& message) { print_message(fmt::format("warning: {}\n", message)); }

int print_error(std::string_view message, int status) {
  print_message(fmt::format("error: {}\n", message));
  return status;
}

std::string summary(const Report& report, const std::string& destination, double seconds) {
  std::string where = printable(destination);
  if (report.files.size() > 1) {
    where = fmt::format("{} ({} files)", destination.ends_with('/') ? where : printable(report.files.back().path),
                        report.files.size());
  }
  return fmt::format("wrote {}: {} in {:.2f} s\n", where, describe_totals(report), seconds);
}

void run(const Print& command) { print_output(command.text); }

void run(const BenchHandoff& command) { print_output(bench_handoff(command.json)); }

void run(const Inspect& command) {
  const Archive archive =
      open(command.source, {command.limits, print_warning, {}, command.parts, command.quantization_config});
  print_output(command.json ? describe_json(archive) : describe(archive, command.describe));
}

void run(const Convert& command) {
  ProgressBar bar(!command.quiet);
  bool writing = false;
  ConvertOptions options = command.options;
  options.on_warning = [&](const std::string& message) {
    bar.clear();
    print_warning(message);
  };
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
  if (!command.quiet) print_message(summary(report, command.destination, bar.elapsed_seconds()) + fallbacks);
}

int run_program(int argc, const char* const* argv) {
  try {
    prepare_process();
    if (const char* target = std::getenv("TENSORFERRY_SIMD"); target != nullptr && *target != '\0')
      set_simd_target(target);
    std::visit([](const auto& command) { run(command); }, parse_arguments(argc, argv));
    return 0;
  } catch (const Interrupted& interrupted) {
    print_message("interrupted; nothing was written\n");
    die_by(interrupted);
  } catch (const std::invalid_argument& error) {
    return print_error(error.what(), kWrongUsage);
  } catch (const std::bad_alloc&) {
    return print_error("out of memory", kFailed);
  } catch (const std::exception& error) {
    return print_error(printable(error.what()), kFailed);
  }
}

}  // namespace
}  // namespace ferry::cli

int main(int argc, char** argv) { return ferry::cli::run_program(argc, argv); }
