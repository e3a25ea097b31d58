// The option tables, from which the command line makes its flags and help, and the Python package reads its keywords.
// This header is not installed, and may change.
//
// A new option of `convert` is a member of ConvertOptions, a row in src/convert/option_tables.cc, and a typed keyword
// in python/tensorferry/_convert.py.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace ferry {

struct ConvertOptions;
struct DiffOptions;
struct EditOptions;
struct Limits;
struct OpenOptions;
struct ShowOptions;
struct VerifyOptions;

// One option, bound to the member that stores its value.
struct OptionRow {
  // The option's name in Python and C++, such as "max_shard_size".
  std::string_view keyword;
  // Its name on the command line, such as "--max-shard-size". A switch that is on by default starts with "--no-".
  std::string flag;
  // What --help calls the value, such as "FILE". Python uses it to choose how an object is turned into text.
  std::string_view placeholder;
  std::string help;
  // The heading in --help.
  std::string_view group;
  // The values that shell completion offers.
  std::vector<std::string> choices = {};
  bool is_repeatable = false;

  // An option that takes no value has `enabled`. Any other option has `set`, which parses and stores the value, and
  // throws std::invalid_argument if it is invalid.
  bool* enabled = nullptr;
  std::function<void(const std::string& text)> set = {};
  // An option whose value has the form A=B also has `add_pair`. It takes A and B separately, so either may contain "=".
  std::function<void(const std::string& left, const std::string& right)> add_pair = {};
};

using OptionTable = std::vector<OptionRow>;

// The rows point into the argument, which must outlive them.
OptionTable option_table(ConvertOptions& options);
OptionTable option_table(EditOptions& options);
OptionTable option_table(DiffOptions& options);
OptionTable option_table(VerifyOptions& options);
OptionTable option_table(ShowOptions& options);
OptionTable option_table(OpenOptions& options);
OptionTable option_table(Limits& limits);

// Returns the candidate that `typed` most likely abbreviates or misspells, or an empty string if none is close.
std::string closest_match(std::string_view typed, const std::vector<std::string>& candidates);

// Returns the items of an option's value, the empty ones too. There is always at least one.
std::vector<std::string> split_at_commas(std::string_view text);

}  // namespace ferry
