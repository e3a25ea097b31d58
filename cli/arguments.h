// The command line, as options for the library.
#pragma once

#include <tensorferry/tensorferry.h>

#include <string>
#include <variant>

namespace ferry::cli {

struct Inspect {
  std::string source;
  bool json = false;
  DescribeOptions describe;
  OpenOptions open_options;
};

// What the commands that read values and print a result share.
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

// Help, the version or completions: text for standard output.
struct Print {
  std::string text;
};

using Command = std::variant<Inspect, Convert, DiffCommand, VerifyCommand, ShowCommand, BenchHandoff, Print>;

// Throws std::invalid_argument.
Command parse_arguments(int argc, const char* const* argv);

}  // namespace ferry::cli
