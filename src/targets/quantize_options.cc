#include "targets/quantize_options.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/names.h"
#include "encodings/folded.h"
#include "encodings/sbs.h"
#include "io/config_file.h"
#include "io/paths.h"
#include "remote/locate.h"
#include "targets/target.h"
#include "tensorferry/detail/quantize_types.h"

namespace ferry {
namespace {

std::optional<Encoding> type_if_given(std::string_view flag, const std::string& name, FindType find) try {
  return name.empty() ? std::nullopt : std::optional(find(name));
} catch (const std::invalid_argument& error) {
  fail<std::invalid_argument>("{}: {}", flag, error.what());
}

std::vector<TensorType> tensor_types(const ConvertOptions& options) {
  std::vector<TensorType> types = options.tensor_type;
  if (options.tensor_type_file.empty()) return types;
  const std::vector<TensorType> more =
      read_tensor_types(options.tensor_type_file, {options.limits, options.on_warning});
  types.insert(types.end(), more.begin(), more.end());
  return types;
}

// A file of rules may have one like ^blk\.0\.attn_q\.weight$ for each of thousands of tensors. To search each name with
// each regular expression would then take minutes.
std::optional<std::string> whole_name_of(std::string_view pattern) {
  if (!pattern.starts_with('^') || !pattern.ends_with('$')) return std::nullopt;
  const std::string body = lower_case(pattern.substr(1, pattern.size() - 2));
  const auto is_plain = [](char c) { return c == '_' || is_digit(c) || (c >= 'a' && c <= 'z'); };
  if (!std::ranges::all_of(replace_all(body, "\\.", ""), is_plain)) return std::nullopt;
  return replace_all(body, "\\.", ".");
}

bool has_importance_matrix(const ConvertOptions& options) {
  return !options.imatrix.empty() || !options.importance.empty();
}

ImatrixOptions imatrix_options(const ConvertOptions& options) {
  const bool is_calibration = !options.calibration.empty();
  return {is_calibration ? options.calibration : options.imatrix, options.importance, options.include_weights,
          options.exclude_weights, is_calibration};
}

struct DependentFlag {
  std::string_view flag;
  bool is_given;
  bool is_gguf_only = false;
};

std::array<DependentFlag, 8> dependent_flags(const ConvertOptions& options) {
  return {{{"--pure", options.pure},
           {"--imatrix", has_importance_matrix(options), true},
           {"--calibration", !options.calibration.empty(), true},
           {"--tensor-type", !options.tensor_type.empty()},
           {"--tensor-type-file", !options.tensor_type_file.empty()},
           {"--output-tensor-type", !options.output_tensor_type.empty(), true},
           {"--token-embedding-type", !options.token_embedding_type.empty()},
           {"--leave-output-tensor", options.leave_output_tensor, true}}};
}

}  // namespace

std::vector<TensorType> read_tensor_types(const std::string& path, const OpenOptions& options) {
  std::vector<TensorType> types;
  const auto file = remote::locate(path, options).open();
  std::istringstream words(text_file_as_utf8(read_whole(*file, options.limits)));
  for (std::string word; words >> word;) {
    const size_t equals = word.rfind('=');
    if (equals == std::string::npos) fail_in<std::invalid_argument>(*file, "{} is not PATTERN=TYPE", quote(word));
    types.push_back({word.substr(0, equals), word.substr(equals + 1)});
  }
  return types;
}

TypePatterns::TypePatterns(const ConvertOptions& options, FindType find) {
  for (const TensorType& item : tensor_types(options)) {
    const std::optional<Encoding> type = type_if_given("--tensor-type", item.type, find);
    if (item.pattern.empty() || !type) fail<std::invalid_argument>("--tensor-type needs a pattern and a type");
    patterns_.push_back({item.pattern, NamePattern("--tensor-type", item.pattern, NamePattern::Case::kAny),
                         whole_name_of(item.pattern), *type});
  }
}

std::optional<Encoding> TypePatterns::match(const std::string& name) {
  if (const auto found = names_.find(name); found != names_.end()) return found->second;
  const std::string lower = lower_case(name);
  for (Pattern& pattern : patterns_) {
    if (pattern.whole_name ? *pattern.whole_name != lower : !pattern.regex.is_in(name)) continue;
    pattern.has_matched = true;
    return pattern.type;
  }
  return std::nullopt;
}

void TypePatterns::warn_of_unmatched(const WarningHandler& on_warning) const {
  std::vector<std::string> texts;
  for (const Pattern& pattern : patterns_) {
    if (!pattern.has_matched) texts.push_back(pattern.text);
  }
  if (!texts.empty()) warn(on_warning, "--tensor-type gave no tensor its type with {}", quote_some(texts));
}

FitSize FitSize::parse(std::string_view text) {
  const std::string lower = lower_case(trimmed(text));
  const size_t number_end = std::min(lower.find_first_not_of("0123456789."), lower.size());
  const std::string number = lower.substr(0, number_end);
  const std::string_view unit = trimmed(std::string_view(lower).substr(number_end));
  const bool has_fraction = number.find_first_of("123456789", number.find('.')) != std::string::npos;
  if (has_fraction && (unit.empty() || unit == "b"))
    fail<std::invalid_argument>("--fit {} needs a unit, as in {}GB or {}bpw", quote(text), number, number);
  try {
    const FitSize size{parse_size(unit == "bpw" ? number + "M" : lower), unit == "bpw"};
    if (size.amount != 0) return size;
  } catch (const std::invalid_argument&) {  // NOLINT(bugprone-empty-catch): the message below has all the forms.
  }
  fail<std::invalid_argument>(
      "--fit takes a size above 0, such as 4.5GB, 800MiB, 4.25bpw or a number of bytes, and not {}", quote(text));
}

uint64_t FitSize::bytes_for(uint64_t weights) const {
  constexpr uint64_t kPerByte = 8'000'000;
  return saturating_add(saturating_mul(weights / kPerByte, amount),
                        saturating_mul(weights % kPerByte, amount) / kPerByte);
}

QuantizeOptions::QuantizeOptions(const ConvertOptions& options, Encoding base, FindType find)
    : name(options.quantize),
      base_type(base),
      output_tensor_type(type_if_given("--output-tensor-type", options.output_tensor_type, find)),
      token_embedding_type(type_if_given("--token-embedding-type", options.token_embedding_type, find)),
      patterns(options, find),
      tensor_type_file(options.tensor_type_file),
      has_tensor_type(!options.tensor_type.empty()),
      imatrix(imatrix_options(options)),
      pure(options.pure),
      allow_requantize(options.allow_requantize),
      leave_output_tensor(options.leave_output_tensor),
      double_quant(options.double_quant),
      dry_run(options.dry_run) {}

void check_quantize_dependencies(const ConvertOptions& options) {
  for (const DependentFlag& option : dependent_flags(options)) {
    if (option.is_given && options.quantize.empty() && options.fit.empty())
      fail<std::invalid_argument>("{} needs --quantize{}", option.flag, option.flag == "--pure" ? "" : " or --fit");
  }
  if (options.double_quant && lower_case(options.quantize) != kNf4.name)
    fail<std::invalid_argument>("--double-quant needs --quantize nf4");
  if (has_importance_matrix(options) && !options.calibration.empty())
    fail<std::invalid_argument>("--calibration serves as the importance matrix too, so leave out --imatrix");
  const bool selects_entries = !options.include_weights.empty() || !options.exclude_weights.empty();
  if (selects_entries && !has_importance_matrix(options) && options.calibration.empty())
    fail<std::invalid_argument>("--include-weights and --exclude-weights need --imatrix or --calibration");
  check_path(options.imatrix);
  check_path(options.calibration);
  check_path(options.tensor_type_file);
}

void refuse_gguf_options(const ConvertOptions& options, std::string_view name) {
  for (const auto& [flag, is_given, is_gguf_only] : dependent_flags(options)) {
    if (is_given && is_gguf_only) fail<std::invalid_argument>("{} is for GGUF, not {}", flag, name);
  }
}

void check_requantizing(const Tensor& tensor, Encoding type, const TypeRequest& request) {
  // GGUF and SBS cannot hold a checkpoint's own quantization, such as GPTQ, so a model that is translated to them does
  // not need --allow-requantize.
  if (request.is_translated || request.options.quantize.value().allow_requantize) return;
  const Encoding stored = without_scale(tensor.encoding());
  const bool is_copied = stored == type && !is_folded(stored);
  if (is_copied || !stored.is_quantized() || !type.is_quantized()) return;
  fail<Error>("tensor {} is already {}, and quantizing it again loses more; add --allow-requantize to do so",
              quote(tensor.name()), stored.name());
}

}  // namespace ferry
