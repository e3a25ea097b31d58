#include "quantize_command.h"

#include <fmt/format.h>
#include <tensorferry/detail/frontend.h>
#include <tensorferry/detail/paths.h>
#include <tensorferry/detail/quantize_types.h>
#include <tensorferry/tensorferry.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "convert_command.h"
#include "process.h"

namespace ferry::cli {
namespace {

constexpr std::string_view kGgufEnding = ".gguf";

// The keywords of the flags that `convert` shares with llama-quantize, in the order of llama-quantize's help.
constexpr std::string_view kLlamaKeywords[] = {"allow_requantize",
                                               "leave_output_tensor",
                                               "pure",
                                               "imatrix",
                                               "include_weights",
                                               "exclude_weights",
                                               "output_tensor_type",
                                               "token_embedding_type",
                                               "tensor_type",
                                               "tensor_type_file",
                                               "prune_layers",
                                               "keep_split",
                                               "dry_run"};
constexpr std::string_view kLlamaHeading = "The flags of llama-quantize";

// TYPE takes the place of the first three, and the rest are for other formats.
constexpr std::string_view kUnsuitedKeywords[] = {"quantize", "fit", "to", "double_quant", "compress", "parts"};

[[noreturn]] void fail_as_not(const std::string& word, std::string_view wanted) {
  throw std::invalid_argument(fmt::format("\"{}\" is not {}", printable(word), wanted));
}

std::optional<int64_t> whole_number(const std::string& text) {
  std::istringstream stream(text);
  int64_t number = 0;
  return stream >> number && stream.eof() ? std::optional(number) : std::nullopt;
}

// llama-quantize writes every integer as a u32, and so changes one that is negative or too large. Such a number gets a
// type that holds it.
Value override_integer(const std::string& text) {
  const std::optional<int64_t> number = whole_number(text);
  if (!number) fail_as_not(text, "a whole number");
  if (std::in_range<uint32_t>(*number)) return static_cast<uint32_t>(*number);
  return std::in_range<int32_t>(*number) ? Value(static_cast<int32_t>(*number)) : Value(*number);
}

// As in llama-quantize, the text is rounded to a double first, and then to a float.
Value override_float(const std::string& text) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  const auto rounded = static_cast<float>(number);
  if (text.empty() || *end != '\0' || std::isinf(rounded) != std::isinf(number)) fail_as_not(text, "an f32 number");
  return rounded;
}

Value override_value(const std::string& type, const std::string& text) {
  if (type == "int") return override_integer(text);
  if (type == "float") return override_float(text);
  if (type == "str") return text;
  if (type != "bool") fail_as_not(type, "int, float, bool or str");
  if (text != "true" && text != "false") fail_as_not(text, "true or false");
  return text == "true";
}

// Whether llama.cpp loads a model whatever type the key has.
bool may_have_any_type(std::string_view key) {
  constexpr std::string_view kTyped[] = {"general.alignment", "general.architecture", "general.file_type",
                                         "general.name"};
  return key.starts_with("general.") && !key.starts_with("general.tensorferry.") &&
         std::ranges::count(kTyped, key) == 0;
}

// Parses KEY=TYPE:VALUE. The key gets the type that llama-quantize gives it, unless llama.cpp needs another.
MetadataEdit parse_override(const std::string& argument) {
  const size_t equals = argument.find('=');
  const size_t colon = argument.find(':', equals);
  if (equals == 0 || colon == std::string::npos) fail_as_not(argument, "KEY=TYPE:VALUE, as in general.name=str:Mine");
  const std::string key = argument.substr(0, equals);
  const std::string text = argument.substr(colon + 1);
  const Value value = override_value(argument.substr(equals + 1, colon - equals - 1), text);
  if (!may_have_any_type(key)) return {.key = key, .text = text, .value = value};
  return {
      .key = key, .text = value.get_if<std::string>() != nullptr ? text : value.to_json(), .type = value.type_name()};
}

OptionRow& row_of(OptionTable& table, std::string_view keyword) {
  return *std::ranges::find(table, keyword, &OptionRow::keyword);
}

// llama-quantize tries the rules of --tensor-type and of its files in the order of the command line, but the library
// takes one file, and tries it last. So a file that another of these flags follows is read here.
void keep_order_of_type_rules(OptionTable& table, ConvertOptions& options) {
  const auto read_earlier_file = [&options] {
    const std::string path = std::exchange(options.tensor_type_file, "");
    if (path.empty()) return;
    for (const TensorType& rule : read_tensor_types(path, {options.limits})) options.tensor_type.push_back(rule);
  };
  for (const std::string_view keyword : {"tensor_type", "tensor_type_file"}) {
    OptionRow& row = row_of(table, keyword);
    row.is_repeatable = true;
    row.set = [read_earlier_file, set = row.set](const std::string& text) {
      read_earlier_file();
      set(text);
    };
  }
}

// llama-quantize joins the lists of all its --prune-layers, and lets them have spaces and name a layer twice.
void join_layer_lists(OptionRow& row, std::vector<uint32_t>& layers) {
  row.is_repeatable = true;
  row.set = [&layers, set = row.set](std::string text) {
    const std::vector<uint32_t> earlier = layers;
    for (size_t at = 0; (at = text.find(", ", at)) != std::string::npos;) text.erase(at + 1, 1);
    set(text);
    layers.insert(layers.end(), earlier.begin(), earlier.end());
    std::ranges::sort(layers);
    layers.erase(std::unique(layers.begin(), layers.end()), layers.end());
  };
}

// Returns llama-quantize's name for the output. It is beside a file, inside a folder, and for a URL in the working
// directory.
std::string default_destination(const QuantizeCommand& command) {
  std::string name = fmt::format("ggml-model-{}.gguf", command.types.size() == 1 ? command.types[0] : "{quant}");
  if (is_url(command.source)) return name;
  const std::string source = portable_path(command.source);
  return join_path(is_folder(source) ? source : parent_path(source), name);
}

// With --keep-split, llama-quantize numbers even a single file, which the library would write under its plain name.
std::string split_destination(const Convert& job, const std::string& first_type) {
  std::string stem = job.destination;
  if (stem.ends_with(kGgufEnding)) stem.resize(stem.size() - kGgufEnding.size());
  std::string single = stem + "-00001-of-00001.gguf";
  ConvertOptions trial = job.options;
  trial.quantize = first_type;
  trial.dry_run = true;
  trial.report = false;
  if (convert(job.source, single, trial).files.size() == 1) return single;
  // STEM and STEM.gguf give the same shards. Those replace a file that has the destination's name, which
  // llama-quantize leaves alone, so the destination is the name that no file has.
  if (!stem.ends_with(kGgufEnding) && !is_regular_file(stem)) return stem;
  stem += kGgufEnding;
  if (!is_regular_file(stem)) return stem;
  throw std::runtime_error(fmt::format("the shards would replace {}; move it, or choose another OUT", stem));
}

}  // namespace

OptionTable quantize_option_table(ConvertOptions& options) {
  OptionTable all = option_table(options);
  keep_order_of_type_rules(all, options);
  join_layer_lists(row_of(all, "prune_layers"), options.prune_layers);
  row_of(all, "imatrix").set = [&options](const std::string& path) { options.imatrix = path; };  // It may be empty.
  row_of(all, "keep_split").help = "Split the output as IN is split, into OUT-00001-of-0000N.gguf and so on";
  row_of(all, "dtype").help = "The type of a matrix whose rows fit no block (default: f16)";
  row_of(all, "dtype").group = row_of(all, "to").group;
  row_of(all, "calibration").group = row_of(all, "to").group;

  OptionTable table;
  for (const std::string_view keyword : kLlamaKeywords) table.push_back(row_of(all, keyword));
  table.push_back({.keyword = "override_kv",
                   .flag = "--override-kv",
                   .placeholder = "KEY=TYPE:VALUE",
                   .help = "Set a metadata key; TYPE is int, float, bool or str",
                   .group = {},
                   .is_repeatable = true,
                   .set = [&options](const std::string& text) { options.metadata.push_back(parse_override(text)); }});
  for (OptionRow& row : table) row.group = kLlamaHeading;
  const std::string_view for_rasters = row_of(all, "compression").group;
  std::ranges::copy_if(all, std::back_inserter(table), [&](const OptionRow& row) {
    return row.group != for_rasters && std::ranges::count(kLlamaKeywords, row.keyword) == 0 &&
           std::ranges::count(kUnsuitedKeywords, row.keyword) == 0;
  });
  return table;
}

bool is_type_argument(const std::string& word) {
  return std::ranges::none_of(split_at_commas(word), &std::string::empty, quantize_type_name);
}

std::vector<std::string> parse_type_argument(const std::string& word) {
  if (!is_type_argument(word)) fail_as_no_type(word);
  std::vector<std::string> types = split_at_commas(word);
  std::ranges::transform(types, types.begin(), quantize_type_name);
  return types;
}

unsigned parse_threads_argument(const std::string& word) {
  const std::optional<int64_t> count = whole_number(word);
  if (!count || !std::in_range<int32_t>(*count))
    fail_as_not(word, is_type_argument(word) ? "a number; for several types, write Q4_K_M,Q8_0" : "a number");
  return static_cast<unsigned>(std::max<int64_t>(*count, 0));
}

void fail_as_no_type(const std::string& word) {
  const std::vector<std::string> items = split_at_commas(without_secrets(word));
  const auto unknown = std::ranges::find(items, "", quantize_type_name);
  const std::string& wrong = unknown != items.end() ? *unknown : items.front();
  const std::string meant = quantize_type_like(wrong);
  fail_as_not(wrong, meant.empty() ? "a type, such as Q4_K_M; see tensorferry quantize --help"
                                   : fmt::format("a type; did you mean {}?", meant));
}

void check_out_argument(const std::string& out, const std::string& type) {
  const bool is_bare = portable_path(out).find_first_of("./") == std::string::npos;
  if (is_bare && whole_number(type) && !quantize_type_like(out).empty()) fail_as_no_type(out);
}

std::string type_argument_help() {
  std::vector<std::string> names;
  for (const QuantizeType& type : quantize_types())
    names.push_back(type.number ? fmt::format("{}={}", type.name, *type.number) : type.name);
  return fmt::format("A name in any case, or its number. Several, with commas between, need {{quant}} in OUT.\n{}",
                     fmt::join(names, ", "));
}

void run_quantize(const QuantizeCommand& command) {
  // Scripts give /dev/null as the OUT of a dry run, which llama-quantize does not look at.
  const bool has_out = command.destination && !(command.options.dry_run && is_null_device(*command.destination));
  Convert job{.source = command.source,
              .destination = has_out ? *command.destination : default_destination(command),
              .quiet = command.quiet,
              .options = command.options};
  if (job.destination.empty() || portable_path(job.destination).ends_with('/'))
    fail_as_not(job.destination, "the path of a file");
  ConvertOptions& options = job.options;
  options.to = "gguf";
  options.quantize = fmt::to_string(fmt::join(command.types, ","));
  if (options.imatrix.empty() && options.calibration.empty() &&
      !(options.include_weights.empty() && options.exclude_weights.empty())) {
    print_warning("--include-weights and --exclude-weights have no effect without --imatrix");
    options.include_weights.clear();
    options.exclude_weights.clear();
  }
  if (options.keep_split) job.destination = split_destination(job, command.types.front());
  run_convert(job);
}

}  // namespace ferry::cli
