#include "formats/tiff/sidecars/text_fields.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "raster/sample.h"

namespace ferry::tiff {

std::vector<std::string_view> fields_of(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> fields;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(separators), text.size());
    if (const std::string_view field = trimmed(text.substr(0, end)); !field.empty()) fields.push_back(field);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return fields;
}

std::optional<Number> leading_number(std::string_view text) {
  text = trimmed(text);
  return raster::parse_printed_number(text.substr(0, text.find_first_of(kWhitespace)));
}

std::optional<double> leading_real(std::string_view text) {
  const std::optional<Number> number = leading_number(text);
  return number ? std::optional(raster::as_double(*number)) : std::nullopt;
}

std::vector<double> reals_of(std::string_view text, std::string_view separators) {
  std::vector<double> numbers;
  for (const std::string_view field : fields_of(text, separators)) {
    numbers.push_back(leading_real(field).value_or(NAN));
    if (!std::isfinite(numbers.back())) return {};
  }
  return numbers;
}

}  // namespace ferry::tiff
