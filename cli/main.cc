#include <fmt/core.h>
#include <tensorferry/tensorferry.h>

#include <tensorferry/detail/frontend.h>
#include <algorithm>
#include <cstdlib>
#include <new>

#include "arguments.h"
#include "convert_command.h"
#include "edit_command.h"
#include "handoff.h"
#include "process.h"
#include "progress_bar.h"
#include "quantize_command.h"

namespace ferry::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;
constexpr int kDifferent = 3;

int print_error(std::string_view message, int status) {
  print_message(fmt::format("error: {}\n", message));
  return status;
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
  run_convert(command);
  return 0;
}

int run(const QuantizeCommand& command) {
  run_quantize(command);
  return 0;
}

int run(const EditCommand& command) {
  run_edit(command);
  return 0;
}

int run_program(int argc, const char* const* argv) {
  try {
    prepare_process();
    if (const char* target = std::getenv("TENSORFERRY_SIMD"); target != nullptr && *target != '\0')
      set_simd_target(target);
    return std::visit([](const auto& command) { return run(command); }, parse_arguments(program_arguments(argc, argv)));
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
