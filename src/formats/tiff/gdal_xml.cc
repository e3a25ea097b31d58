// The GDAL_METADATA tag: <GDALMetadata><Item name="SCALE" sample="0" role="scale">0.5</Item>...</GDALMetadata>
#include <pugixml.hpp>
#include <sstream>

#include "base/fail.h"
#include "base/names.h"
#include "formats/tiff/geo/geo.h"
#include "raster/sample.h"

namespace ferry::tiff {
namespace {

// Maps a metadata key that has a value for each band to the `name` and `role` attributes of GDAL's <Item> elements.
struct Role {
  const char* key;
  const char* name;
  const char* role;
  std::optional<double> usual = {};  // The value for a band with no item. Unset if the values are texts.
};

constexpr Role kRoles[] = {
    {key::kScales, "SCALE", "scale", 1},
    {key::kOffsets, "OFFSET", "offset", 0},
    {key::kBandNames, "DESCRIPTION", "description"},
    {key::kUnits, "UNITTYPE", "unittype"},
    {key::kBandColors, "COLORINTERP", "colorinterp"},
};

// GDAL escapes an item's value twice, so "&" is stored as "&amp;amp;". pugixml handles one layer, and these the other.
constexpr std::pair<std::string_view, std::string_view> kEscapes[] = {
    {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}};

std::string unescaped(std::string text) {
  for (size_t i = std::size(kEscapes); i-- > 0;) text = replace_all(text, kEscapes[i].second, kEscapes[i].first);
  return text;
}

std::string escaped(std::string text) {
  std::erase(text, '\0');
  for (const auto& [plain, escape] : kEscapes) text = replace_all(text, plain, escape);
  return text;
}

// Sets the role's metadata key from one text for each band. Returns false if the role is numeric and a text is not.
bool add_list(const Role& role, std::vector<std::string> texts, Metadata& metadata) {
  if (!role.usual) {
    metadata.set(role.key, std::move(texts));
    return true;
  }
  std::vector<double> numbers;
  for (const std::string& text : texts) {
    const std::optional<Number> number = text.empty() ? *role.usual : raster::parse_printed_number(text);
    if (!number) return false;
    numbers.push_back(raster::as_double(*number));
  }
  metadata.set(role.key, std::move(numbers));
  return true;
}

std::vector<std::string> texts_of(const Role& role, const Metadata& metadata) {
  if (!role.usual) return list_of<std::string>(metadata, role.key);
  std::vector<std::string> texts;
  for (const double number : list_of<double>(metadata, role.key)) texts.push_back(raster::format_number(number));
  return texts;
}

// Identifies an <Item> of GDAL's metadata. Its metadata key is "geo.tag.NAME" for the whole image, or "geo.band.N.NAME"
// for a band. If the item has a domain, "domain.DOMAIN." follows "geo.".
struct ItemName {
  std::string_view name;
  std::optional<uint32_t> band = {};
  std::string_view domain = {};

  std::string key() const {
    return fmt::format("geo.{}{}.{}", domain.empty() ? "" : fmt::format("domain.{}.", domain),
                       band ? fmt::format("band.{}", *band) : "tag", name);
  }
};

// Parses a metadata key. Returns nullopt for a "geo." key that names no item of the image or of one of its bands.
std::optional<ItemName> item_name(std::string_view key, uint32_t bands) {
  if (!key.starts_with("geo.")) return ItemName{key};
  const auto next_word = [&key] {
    const std::string_view word = key.substr(0, key.find('.'));
    key.remove_prefix(std::min(word.size() + 1, key.size()));
    return word;
  };
  next_word();
  ItemName item;
  std::string_view kind = next_word();
  if (kind == "domain") {
    item.domain = next_word();
    kind = next_word();
  }
  if (kind == "band") item.band = parse_number<uint32_t>(next_word());
  item.name = key;
  return !key.empty() && (kind == "tag" || item.band.value_or(bands) < bands) ? std::optional(item) : std::nullopt;
}

// The items of these domains would be wrong in a file with another tiling or codec.
bool describes_storage(std::string_view domain) { return domain == "IMAGE_STRUCTURE" || domain == "TILING_SCHEME"; }

pugi::xml_node add_item(pugi::xml_node root, const ItemName& name, const std::string& text) {
  pugi::xml_node item = root.append_child("Item");
  item.append_attribute("name") = std::string(name.name).c_str();
  if (!name.domain.empty()) item.append_attribute("domain") = std::string(name.domain).c_str();
  if (name.band) item.append_attribute("sample") = *name.band;
  item.text() = escaped(text).c_str();
  return item;
}

}  // namespace

void set_gdal_item(Metadata& metadata, std::string_view name, std::optional<uint32_t> band, std::string_view domain,
                   std::string text) {
  if (!name.empty() && !describes_storage(domain)) metadata.set(ItemName{name, band, domain}.key(), std::move(text));
}

bool read_gdal_xml(std::string_view xml, uint32_t bands, Metadata& metadata) {
  pugi::xml_document document;
  if (!document.load_buffer(xml.data(), xml.size(), pugi::parse_default, pugi::encoding_utf8)) return false;
  std::vector<std::string> lists[std::size(kRoles)];
  for (const pugi::xml_node item : document.child("GDALMetadata").children("Item")) {
    const std::string_view sample = item.attribute("sample").value();
    const std::optional<uint32_t> band = parse_number<uint32_t>(trimmed(sample));
    if (!sample.empty() && band.value_or(bands) >= bands) continue;
    const ItemName name{item.attribute("name").value(), band, item.attribute("domain").value()};
    const auto* role = std::ranges::find(kRoles, lower_case(item.attribute("role").value()), &Role::role);
    if (band && role != std::end(kRoles)) {
      std::vector<std::string>& list = lists[role - kRoles];
      list.resize(bands);
      list[*band] = unescaped(item.text().get());
    } else {
      set_gdal_item(metadata, name.name, band, name.domain, unescaped(item.text().get()));
    }
  }
  bool valid = true;
  for (size_t i = 0; i < std::size(kRoles); ++i) {
    if (!lists[i].empty() && !add_list(kRoles[i], std::move(lists[i]), metadata)) valid = false;
  }
  return valid;
}

std::string write_gdal_xml(const Metadata& metadata, uint32_t bands) {
  pugi::xml_document document;
  const pugi::xml_node root = document.append_child("GDALMetadata");
  for (const auto& [key, value] : metadata) {
    if (const auto name = item_name(key, bands)) add_item(root, *name, as_text(value));
  }
  for (const Role& role : kRoles) {
    const std::vector<std::string> texts = texts_of(role, metadata);
    if (!texts.empty() && texts.size() != bands) {
      fail<FormatError>("metadata key {} has {}, but the image has {}", quote(role.key), count_of(texts.size(), "item"),
                        count_of(bands, "band"));
    }
    for (uint32_t band = 0; band < texts.size(); ++band) {
      if (!texts[band].empty()) add_item(root, {role.name, band}, texts[band]).append_attribute("role") = role.role;
    }
  }
  std::ostringstream out;
  if (!root.first_child().empty()) root.print(out, "  ");
  return out.str();
}

bool is_gdal_xml_key(std::string_view key, uint32_t bands) {
  return item_name(key, bands) || std::ranges::count(kRoles, key, &Role::key) != 0;
}

}  // namespace ferry::tiff
