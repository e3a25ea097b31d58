// Parses the command line into one struct for each command, which holds the library's options.
#pragma once

#include <tensorferry/tensorferry.h>

#include <string>
#include <variant>

#include "edit_command.h"
#include "quantize_command.h"

namespace ferry::cli {

struct Inspect {
  std::string source;
  bool json = false;
  DescribeOptions describe;
  OpenOptions open_options;
};

// The arguments that `diff`, `verify` and `show` share.
struct CheckCommand {
  bool json = false;
  bool quiet = false;
  DescribeOptions describe;
  OpenOptions open_options;
};

struct DiffCommand : CheckCommand {
  std::string a;
  std::string b;
  DiffOptions options;
};

struct VerifyCommand : CheckCommand {
  std::string source;
  VerifyOptions options;
};

struct ShowCommand : CheckCommand {
  std::string source;
  std::optional<std::string> tensor;
  ShowOptions options;
};

struct Convert {
  std::string source;
  std::string destination;
  bool quiet = false;
  ConvertOptions options;
};

struct BenchHandoff {
  bool json = false;
};

// Text to print on standard output: the help, the version or completions.
struct Print {
  std::string text;
};

using Command = std::variant<Inspect, Convert, QuantizeCommand, EditCommand, DiffCommand, VerifyCommand, ShowCommand,
                             BenchHandoff, Print>;

// Throws std::invalid_argument for wrong usage.
Command parse_arguments(const std::vector<std::string>& arguments);

}  // namespace ferry::cli
