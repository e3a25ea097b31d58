#include "formats/tiff/parts.h"

#include "formats/tiff/geo/geo.h"

namespace ferry::tiff {
namespace {

constexpr std::string_view kPagePrefix = "page.";

// Returns the length of a prefix such as "page.12." that is `word`, a number and a dot, or 0 if `text` has none.
size_t numbered(std::string_view text, std::string_view word) {
  const size_t dot = text.find('.', word.size());
  const bool found =
      text.starts_with(word) && dot != text.npos && parse_number<uint64_t>(text.substr(word.size(), dot - word.size()));
  return found ? dot + 1 : 0;
}

size_t prefix_length(std::string_view name) {
  const size_t page = numbered(name, kPagePrefix);
  return page + numbered(name.substr(page), kOverviewPrefix);
}

}  // namespace

std::string part_prefix(size_t page, size_t level) {
  return (page == 0 ? "" : fmt::format("{}{}.", kPagePrefix, page)) +
         (level == 0 ? "" : fmt::format("{}{}.", kOverviewPrefix, level - 1));
}

std::optional<std::string> prefix_of(std::string_view name, std::string_view kind) {
  const size_t length = prefix_length(name);
  return name.substr(length) == kind ? std::optional<std::string>(name.substr(0, length)) : std::nullopt;
}

std::string key_prefix(const Metadata& all, std::string_view part) {
  const std::string page(part.substr(0, numbered(part, kPagePrefix)));
  return all.find(page + key::kPhotometric) != nullptr ? page : "";
}

Metadata metadata_of_part(const Metadata& all, std::string_view part) {
  const std::string page = key_prefix(all, part);
  Metadata own;
  for (const auto& [name, value] : all) {
    const size_t length = prefix_length(name);
    if (std::string_view(name).substr(0, length) == page || (length == 0 && !name.starts_with("geo.")))
      own.set(name.substr(length), value);
  }
  const std::vector<double> ratios = list_of<double>(all, std::string(part) + kReductionKey);
  return ratios.size() == 2 ? overview_metadata(std::move(own), ratios[0], ratios[1]) : own;
}

}  // namespace ferry::tiff
