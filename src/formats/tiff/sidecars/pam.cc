#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <pugixml.hpp>
#include <sstream>

#include "base/bytes.h"
#include "formats/tiff/geo/geo.h"
#include "formats/tiff/geo/wkt.h"
#include "formats/tiff/sidecars/sidecars.h"
#include "formats/tiff/sidecars/text_fields.h"

namespace ferry::tiff {
namespace {

using Node = pugi::xml_node;

// GDAL matches names in any case, and takes a value from an attribute or an element. `name` is in lower case.
Node child(Node parent, std::string_view name) {
  return parent.find_child([&](Node node) { return lower_case(node.name()) == name; });
}

std::string_view value(Node parent, std::string_view name) {
  const auto attribute = parent.find_attribute([&](pugi::xml_attribute one) { return lower_case(one.name()) == name; });
  return trimmed(attribute.empty() ? child(parent, name).text().get() : attribute.value());
}

std::vector<Node> children(Node parent, std::string_view name) {
  std::vector<Node> found;
  std::ranges::copy_if(parent.children(), std::back_inserter(found),
                       [&](Node node) { return lower_case(node.name()) == name; });
  return found;
}

// Edits a metadata list that has an item for each band. `store` writes the list back only if an item was set.
template <class T>
class BandList {
 public:
  BandList(const Metadata& metadata, const char* key, uint32_t bands, const T& usual)
      : key_(key), items_(list_of<T>(metadata, key)) {
    items_.resize(bands, usual);
  }

  void set(uint32_t band, T item) {
    items_[band] = std::move(item);
    changed_ = true;
  }

  void store(Metadata& metadata) const {
    if (changed_) metadata.set(key_, items_);
  }

 private:
  const char* key_;
  std::vector<T> items_;
  bool changed_ = false;
};

// Applies one <PAMDataset>.
class DatasetReader {
 public:
  DatasetReader(const std::string& name, const Leniency& leniency, const Storage& storage, Metadata& metadata)
      : name_(name), leniency_(leniency), storage_(storage), metadata_(metadata) {}

  void read(Node dataset) {
    read_items(dataset, std::nullopt);
    if (const std::string_view system = value(dataset, "srs"); !system.empty()) take_crs(system);
    read_transform(value(dataset, "geotransform"));
    read_gcps(child(dataset, "gcplist"));
    if (lower_case(dataset.name()) == "geodataxform") read_esri_transform(dataset);
    for (const Node domain : children(dataset, "metadata")) read_esri_transform(child(domain, "geodataxform"));
    read_bands(children(dataset, "pamrasterband"));
  }

 private:
  void refuse(std::string_view what, std::string_view text) const {
    inexact(leniency_, "{}: its {} is invalid, and is ignored: {}; mend or remove the file", name_, what, quote(text));
  }

  double number(Node parent, std::string_view name, double usual) const {
    const std::string_view text = value(parent, name);
    const std::optional<double> parsed = leading_real(text);
    if (!parsed && !text.empty()) refuse(name, text);
    return parsed.value_or(usual);
  }

  void read_items(Node owner, std::optional<uint32_t> band) {
    for (const Node group : children(owner, "metadata")) {
      const std::string_view domain = value(group, "domain");
      std::map<std::string, std::string> rpcs;
      for (const Node item : children(group, "mdi")) {
        const std::string_view name = value(item, "key");
        if (domain == "RPC") {
          rpcs[lower_case(name)] = item.text().get();
        } else if (name == "AREA_OR_POINT" && domain.empty() && !band) {
          metadata_.set(key::kPixelIsPoint, lower_case(item.text().get()) == "point");
        } else {
          set_gdal_item(metadata_, name, band, domain, item.text().get());
        }
      }
      if (rpcs.contains("line_num_coeff") && !set_rpcs(metadata_, rpcs)) refuse("sensor model", "RPC");
    }
  }

  // Sets the CRS from `text`. ArcGIS often just repeats the TIFF's own CRS in the .aux.xml, under Esri's name for it
  // and with no EPSG code. In that case the WKT is stored, and the TIFF's EPSG code is kept too.
  void take_crs(std::string_view text) {
    const std::optional<uint16_t> code = metadata_.get<uint16_t>(key::kEpsg);
    const CrsCodes codes = codes_of(text);
    const bool repeats = code && !codes.horizontal && !codes.is_compound &&
                         is_esri_spelling(text, *code, metadata_.get<std::string>(key::kGeoText).value_or(""));
    repeats ? metadata_.set(key::kWkt, std::string(text)) : set_crs(metadata_, text);
  }

  void take_transform(const Transform& transform) {
    set_transform(metadata_, transform);
    metadata_.erase(key::kGcps);
    has_transform_ = true;
  }

  void take_gcps(std::span<const ControlPoint> points) {
    metadata_.erase(key::kTransform);
    set_gcps(metadata_, points);
  }

  // GDAL's GeoTransform lists the coefficients in the order c, a, b, f, d, e.
  void read_transform(std::string_view text) {
    if (const std::vector<double> n = reals_of(text, ","); n.size() == 6) {
      take_transform({n[1], n[2], n[0], n[4], n[5], n[3]});
    } else if (!text.empty()) {
      refuse("GeoTransform", text);
    }
  }

  void read_gcps(Node list) {
    std::vector<ControlPoint> points;
    for (const Node point : children(list, "gcp")) {
      points.push_back({number(point, "line", 0), number(point, "pixel", 0), number(point, "x", 0),
                        number(point, "y", 0), number(point, "z", number(point, "gcpz", 0))});
    }
    if (points.empty() || has_transform_) return;
    take_gcps(points);
    set_crs(metadata_, value(list, "projection"));
  }

  static std::vector<double> doubles_in(Node list) {
    std::vector<double> numbers;
    for (const Node number : children(list, "double")) numbers.push_back(leading_real(number.text().get()).value_or(0));
    return numbers;
  }

  double number_in_metadata(const char* key) const {
    return leading_real(metadata_.get<std::string>(key).value_or("")).value_or(0);
  }

  // Reads the GeodataXform that ArcGIS writes for an image that was georeferenced by hand. Its rows count upwards.
  void read_esri_transform(Node esri) {
    const std::vector<double> from = doubles_in(child(esri, "sourcegcps"));
    const std::vector<double> to = doubles_in(child(esri, "targetgcps"));
    const bool has_points = !from.empty() && from.size() == to.size() && from.size() % 2 == 0 && !has_transform_;
    if (has_points && !take_esri_points(from, to)) return;
    if (const std::string_view system = value(child(esri, "spatialreference"), "wkt"); !system.empty())
      take_crs(system);
    const std::vector<double> x = doubles_in(child(esri, "coeffx"));
    const std::vector<double> y = doubles_in(child(esri, "coeffy"));
    if (!has_points && !has_transform_ && x.size() == 3 && y.size() == 3 && value(esri, "polynomialorder") == "1")
      take_transform(translated({x[1], -x[2], x[0], y[1], -y[2], y[0]}, -0.5, -0.5));
  }

  // Converts Esri's control points, whose `from` coordinates are inches from the image's lower left corner. Like GDAL,
  // this uses them only if the TIFF gives a resolution in pixels per inch. Otherwise it returns false.
  bool take_esri_points(const std::vector<double>& from, const std::vector<double>& to) {
    const double across = number_in_metadata(key::kXResolution);
    const double down = number_in_metadata(key::kYResolution);
    if (number_in_metadata(key::kResolutionUnit) != 2 || across == 0 || down == 0) return false;
    const auto height = static_cast<double>(storage_.grid.size.height);
    std::vector<ControlPoint> points;
    for (size_t i = 0; i < from.size(); i += 2)
      points.push_back({height - from[i + 1] * down, from[i] * across, to[i], to[i + 1], 0});
    take_gcps(points);
    return true;
  }

  // Where GDAL's decimal text would lose digits, GDAL adds the f64's bytes as the attribute le_hex_equiv.
  std::optional<Number> nodata_in(Node band) const {
    const std::string_view text = value(band, "nodatavalue");
    const std::string_view hex = value(child(band, "nodatavalue"), "le_hex_equiv");
    if (const std::optional<uint64_t> bits = parse_number<uint64_t>(hex, 16); bits && hex.size() == 16)
      return parse_nodata(fmt::format("{}", std::bit_cast<double>(byte_swapped(*bits))), storage_.rows.dtype);
    const std::optional<Number> nodata = parse_nodata(text, storage_.rows.dtype);
    if (!nodata && !text.empty()) refuse("NoDataValue", text);
    return nodata;
  }

  void read_color_table(Node table) {
    const std::vector<Node> entries = children(table, "entry");
    std::vector<uint16_t> map;
    for (const std::string_view channel : {"c1", "c2", "c3"}) {
      for (const Node entry : entries)
        map.push_back(static_cast<uint16_t>(parse_number<uint8_t>(value(entry, channel)).value_or(0) * 257));
    }
    if (map.empty()) return;
    metadata_.set(key::kColorMap, std::move(map));
    if (storage_.photometric <= kMinIsBlack) metadata_.set(key::kPhotometric, std::string(kPhotometricNames[kPalette]));
  }

  // A TIFF has no tag for category names or a raster attribute table, so they become metadata items of the band.
  void read_classes(Node node, uint32_t band) {
    size_t index = 0;
    for (const Node category : children(child(node, "categorynames"), "category"))
      set_gdal_item(metadata_, fmt::format("CATEGORY_{}", index++), band, "", category.text().get());
    const Node table = child(node, "gdalrasterattributetable");
    if (table.empty()) return;
    std::ostringstream xml;
    table.print(xml, "", pugi::format_raw);
    set_gdal_item(metadata_, "RASTER_ATTRIBUTE_TABLE", band, "", xml.str());
  }

  void read_bands(const std::vector<Node>& nodes) {
    const uint32_t bands = storage_.grid.bands;
    raster::BandNodata nodata(bands, nodata_of(metadata_));
    BandList<double> scales(metadata_, key::kScales, bands, 1);
    BandList<double> offsets(metadata_, key::kOffsets, bands, 0);
    BandList<std::string> names(metadata_, key::kBandNames, bands, "");
    BandList<std::string> units(metadata_, key::kUnits, bands, "");
    BandList<std::string> colors(metadata_, key::kBandColors, bands, "");
    for (const Node node : nodes) {
      const uint32_t band = parse_number<uint32_t>(value(node, "band")).value_or(0) - 1;
      if (band >= bands) continue;
      if (const std::optional<Number> own = nodata_in(node)) nodata[band] = own;
      if (!value(node, "scale").empty() || !value(node, "offset").empty()) {
        scales.set(band, number(node, "scale", 1));
        offsets.set(band, number(node, "offset", 0));
      }
      for (const auto& [name, list] :
           {std::pair("description", &names), std::pair("unittype", &units), std::pair("colorinterp", &colors)}) {
        const std::string_view text = value(node, name);
        if (!text.empty() && (list != &colors || lower_case(text) != "undefined")) list->set(band, std::string(text));
      }
      if (band == 0) read_color_table(child(node, "colortable"));
      read_items(node, band);
      read_classes(node, band);
    }
    set_band_nodata(metadata_, nodata);
    for (const auto* list : {&scales, &offsets}) list->store(metadata_);
    for (const auto* list : {&names, &units, &colors}) list->store(metadata_);
  }

  const std::string& name_;
  const Leniency& leniency_;
  const Storage& storage_;
  Metadata& metadata_;
  bool has_transform_ = false;
};

}  // namespace

struct Pam::Contents {
  std::string name;
  pugi::xml_document document;
  std::map<size_t, Node> pages;
};

Pam::Pam(const Sidecars& sidecars, Leniency leniency) : leniency_(std::move(leniency)) {
  const std::optional<Sidecars::Text> file = sidecars.read({Suffix::kName, ".aux.xml"});
  // Some servers answer a request for a missing file with a placeholder body, so text that is not XML is ignored.
  if (!file || !trimmed(file->contents).starts_with('<')) return;
  auto contents = std::make_unique<Contents>();
  contents->name = file->name;
  const std::string& xml = file->contents;
  if (!contents->document.load_buffer(xml.data(), xml.size(), pugi::parse_default, pugi::encoding_utf8)) {
    inexact(leniency_, "{}: this is not valid XML, so any georeferencing or nodata in it is ignored; mend or remove it",
            file->name);
    return;
  }
  const Node root = contents->pages[0] = contents->document.document_element();
  // The section of a further page is a <Subdataset> named "GTIFF_DIR:2:path", where pages count from 1.
  for (const Node part : children(root, "subdataset")) {
    const std::vector<std::string_view> name = fields_of(value(part, "name"), ":");
    const size_t number = name.size() > 1 ? parse_number<size_t>(name[1]).value_or(0) : 0;
    if (number > 1) contents->pages[number - 1] = child(part, "pamdataset");
  }
  contents_ = std::move(contents);
}

Pam::~Pam() = default;

void Pam::apply(size_t page, const Storage& storage, Metadata& metadata) const {
  if (!contents_) return;
  if (const auto found = contents_->pages.find(page); found != contents_->pages.end())
    DatasetReader(contents_->name, leniency_, storage, metadata).read(found->second);
}

}  // namespace ferry::tiff
