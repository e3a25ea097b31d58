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
  bool parts = false;
  std::string quantization_config;
  Limits limits;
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

// Help or the version: text for standard output.
struct Print {
  std::string text;
};

using Command = std::variant<Inspect, Convert, BenchHandoff, Print>;

// Throws std::invalid_argument.
Command parse_arguments(int argc, const char* const* argv);

}  // namespace ferry::cli
