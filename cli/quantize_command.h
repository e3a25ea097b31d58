// `tensorferry quantize` takes llama-quantize's command line, and translates it into a conversion.
#pragma once

#include <tensorferry/convert.h>
#include <tensorferry/detail/options.h>

#include <optional>
#include <string>
#include <vector>

namespace ferry::cli {

struct QuantizeCommand {
  std::string source;
  std::optional<std::string> destination;
  std::vector<std::string> types;  // Several make a set of files.
  bool quiet = false;
  ConvertOptions options;
};

// Returns llama-quantize's flags, followed by those of `convert` that suit a GGUF. Any flag may be repeated, and the
// rows must be set in the order of the command line.
OptionTable quantize_option_table(ConvertOptions& options);

// Whether a positional argument is TYPE, and so is not OUT.
bool is_type_argument(const std::string& word);

// These two parse TYPE and THREADS, and throw std::invalid_argument.
std::vector<std::string> parse_type_argument(const std::string& word);
unsigned parse_threads_argument(const std::string& word);

// Throws the std::invalid_argument for a command line whose last positional argument, `word`, is no type.
[[noreturn]] void fail_as_no_type(const std::string& word);

// Throws if OUT is a misspelled type. In "in.gguf Q4_KM 8", the number of threads would be taken for TYPE.
void check_out_argument(const std::string& out, const std::string& type);

// Returns the help for TYPE, which lists the names and their numbers.
std::string type_argument_help();

void run_quantize(const QuantizeCommand& command);

}  // namespace ferry::cli
