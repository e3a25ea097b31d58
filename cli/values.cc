#include "values.h"

#include <cmath>
#include <cstdlib>
#include <sstream>

namespace ferry::cli {
namespace {

std::pair<std::string, std::string> split_at(const std::string& text, size_t equals) {
  if (equals == std::string::npos) throw std::invalid_argument(fmt::format("\"{}\" has no = in it", printable(text)));
  return {text.substr(0, equals), text.substr(equals + 1)};
}

}  // namespace

uint64_t parse_nonzero_size(const std::string& text) {
  const uint64_t size = parse_size(text);
  if (size == 0) throw std::invalid_argument("the size must be above 0");
  return size;
}

std::string not_empty(const std::string& text) {
  if (text.empty()) throw std::invalid_argument("the value is empty");
  return text;
}

TensorType parse_tensor_type(const std::string& text) {
  auto [pattern, type] = split_at(text, text.rfind('='));  // A regular expression may have one too.
  return {std::move(pattern), std::move(type)};
}

Rename parse_rename(const std::string& text) {
  auto [from, to] = split_at(text, text.find('='));
  return {std::move(from), std::move(to)};
}

// The pattern may have a "=" of its own, in a lookahead.
Rename parse_rename_regex(const std::string& text) {
  auto [pattern, replacement] = split_at(text, text.rfind('='));
  return {std::move(pattern), std::move(replacement)};
}

MetadataEdit parse_edit(const std::string& text) {
  auto [key, value] = split_at(text, text.find('='));
  const size_t colon = key.rfind(':');
  if (colon == std::string::npos) return {std::move(key), std::move(value)};
  return {key.substr(0, colon), std::move(value), key.substr(colon + 1)};
}

double parse_tolerance(const std::string& text) {
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  if (text.empty() || *end != '\0' || !(value >= 0 && std::isfinite(value)))
    throw std::invalid_argument(fmt::format("\"{}\" is not a finite number of at least 0", printable(text)));
  return value;
}

std::vector<uint32_t> parse_bands(const std::string& text) {
  std::vector<uint32_t> bands;
  std::istringstream list(text + ',');
  for (std::string item; std::getline(list, item, ',');) bands.push_back(parse_index(item));
  return bands;
}

}  // namespace ferry::cli
