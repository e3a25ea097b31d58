#include <fmt/core.h>
#include <tensorferry/tensorferry.h>

#include <tensorferry/detail/frontend.h>
#include <algorithm>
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
constexpr int kDifferent = 3;

void print_warning(const std::string& message) { print_message(fmt::format("warning: {}\n", message)); }

int print_error(std::string_view message, int status) {
  print_message(fmt::format("error: {}\n", message));
  return status;
}

std::string summary(const Report& report, const Convert& command, double seconds) {
  const bool is_folder = command.destination.ends_with('/');
  const bool wrote_mmproj = !is_folder && !command.options.mmproj.empty();
  const size_t files = report.files.size() - (wrote_mmproj ? 1 : 0);
  std::string where = printable(command.destination);
  if (files > 1) where = fmt::format("{} ({} files)", is_folder ? where : printable(report.files.back().path), files);
  if (wrote_mmproj) where += " and " + printable(command.options.mmproj);
  return fmt::format("wrote {}: {} in {:.2f} s\n", where, describe_totals(report), seconds);
}

// Returns `options` with the callbacks that print warnings and draw the progress bar.
template <class Options>
Options shown_on(ProgressBar& bar, Options options) {
  options.on_warning = [&bar](const std::string& message) {
    bar.clear();
    print_warning(message);
  };
  options.on_progress = [&bar](const Progress& progress) { bar.update(progress); };
  return options;
}

Archive open_with(const std::string& source, OpenOptions options, bool reads_all = false) {
  options.on_warning = print_warning;
  options.reads_all = reads_all;
  return open(source, options);
}

template <class Options>
bool takes_all(const Options& options) {
  return options.include.empty() && options.exclude.empty();
}

template <class Result>
void print_result(const CheckCommand& command, const Result& result) {
  if (command.json || !command.quiet)
    print_output(command.json ? describe_json(result) : describe(result, command.describe));
}

// Each overload of `run` returns the exit status.
int run(const Print& command) {
  print_output(command.text);
  return 0;
}

int run(const BenchHandoff& command) { return run(Print{bench_handoff(command.json)}); }

int run(const Inspect& command) {
  const Archive archive = open_with(command.source, command.open_options);
  return run(Print{command.json ? describe_json(archive) : describe(archive, command.describe)});
}

int run(const DiffCommand& command) {
  const Archive a = open_with(command.a, command.open_options, takes_all(command.options));
  const Archive b = open_with(command.b, command.open_options, takes_all(command.options));
  ProgressBar bar(!command.quiet);
  const Diff result = diff(a, b, shown_on(bar, command.options));
  bar.clear();
  print_result(command, result);
  return result.equal() ? 0 : kDifferent;
}

Verification open_and_verify(const VerifyCommand& command) try {
  ProgressBar bar(!command.quiet);
  VerifyOptions options = shown_on(bar, command.options);
  options.sha256 = command.json;
  return verify(open_with(command.source, command.open_options, takes_all(options)), options);
} catch (const FormatError& error) {
  if (!command.json) throw;
  return {.error = error.what()};
}

int run(const VerifyCommand& command) {
  const Verification result = open_and_verify(command);
  print_result(command, result);
  if (result.ok()) return 0;
  const auto first = std::ranges::find(result.tensors, false, [](const auto& tensor) { return tensor.error.empty(); });
  return print_error(printable(result.error.empty() ? first->error : result.error), kFailed);
}

int run(const ShowCommand& command) {
  const Archive archive = open_with(command.source, command.open_options);
  const bool has_image = archive.format == "tiff" && !archive.tensors.empty();  // A TIFF lists its image first.
  if (!command.tensor && archive.tensors.size() != 1 && !has_image)
    throw std::invalid_argument(
        fmt::format("name a tensor, of the {} that `tensorferry inspect` lists", archive.tensors.size()));
  ProgressBar bar(!command.quiet);
  const Summary result =
      show(archive, command.tensor ? *command.tensor : archive.tensors.begin()->name(), shown_on(bar, command.options));
  bar.clear();
  if (command.json || !command.quiet) print_output(command.json ? describe_json(result) : describe(result));
  if (!command.quiet && !result.png.empty())
    print_message(fmt::format("wrote {}: {}\n", printable(command.options.png), result.legend));
  return 0;
}

int run(const Convert& command) {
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
    return 0;
  }
  print_output(errors);
  if (!command.quiet) print_message(summary(report, command, bar.elapsed_seconds()) + fallbacks);
  return 0;
}

int run_program(int argc, const char* const* argv) {
  try {
    prepare_process();
    if (const char* target = std::getenv("TENSORFERRY_SIMD"); target != nullptr && *target != '\0')
      set_simd_target(target);
    return std::visit([](const auto& command) { return run(command); }, parse_arguments(argc, argv));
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
