#include "formats/tiff/geo/geo.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "formats/tiff/geo/wkt.h"
#include "formats/tiff/sidecars/text_fields.h"
#include "raster/sample.h"

namespace ferry::tiff {

std::optional<Number> nodata_of(const Metadata& metadata) {
  const Value* value = metadata.find(key::kNodata);
  if (value == nullptr) return std::nullopt;
  if (const auto* real = value->get_if<double>()) return *real;
  if (const auto* real = value->get_if<float>()) return static_cast<double>(*real);
  std::string text = as_text(*value);
  std::erase(text, '"');  // JSON has NaN only as a string.
  const std::optional<Number> number = raster::parse_printed_number(text);
  if (!number) fail<FormatError>("metadata key {}: {} is not a number", quote(key::kNodata), quote(text));
  return number;
}

raster::BandNodata band_nodata_of(const Metadata& metadata) {
  if (const std::optional<Number> shared = nodata_of(metadata)) return {shared};
  raster::BandNodata values;
  for (const std::string& text : list_of<std::string>(metadata, key::kBandNodata))
    values.push_back(raster::parse_printed_number(text));
  return values;
}

void set_band_nodata(Metadata& metadata, const raster::BandNodata& values) {
  std::vector<std::string> texts;
  for (const std::optional<Number>& value : values) texts.push_back(value ? raster::format_number(*value) : "");
  const bool agree = std::ranges::adjacent_find(texts, std::not_equal_to()) == texts.end();
  if (agree && !texts.empty() && !texts[0].empty()) {
    std::visit([&](auto value) { metadata.set(key::kNodata, value); }, values[0].value_or(Number()));
  } else {
    metadata.erase(key::kNodata);
  }
  agree ? metadata.erase(key::kBandNodata) : metadata.set(key::kBandNodata, std::move(texts));
}

std::optional<Number> parse_nodata(std::string_view text, DType dtype) {
  const std::optional<Number> number = leading_number(text);
  if (!number) return std::nullopt;
  if (dtype == DType::kF32 && !raster::sample_of(*number, dtype))
    return std::copysign(HUGE_VAL, raster::as_double(*number));
  return raster::nodata_for(*number, dtype);
}

std::vector<Number> nodata_color_of(const Metadata& metadata, uint32_t bands) {
  const Value* value = metadata.find(key::kNodataColor);
  const std::string text = value != nullptr ? as_text(*value) : "";
  std::vector<Number> color;
  for (const std::string_view field : fields_of(text, " ")) color.push_back(leading_number(field).value_or(int64_t{0}));
  return color.size() == bands ? color : std::vector<Number>();
}

std::optional<uint32_t> alpha_band_of(const Metadata& metadata, uint64_t bands, DType dtype) {
  if ((bands != 2 && bands != 4) || (dtype != DType::kU8 && dtype != DType::kU16)) return std::nullopt;
  const auto colors = list_of<std::string>(metadata, key::kBandColors);
  const auto extras = list_of<uint16_t>(metadata, key::kExtraSamples);
  const bool is_alpha = colors.size() == bands && !colors.back().empty()
                            ? lower_case(colors.back()) == "alpha"
                            : !extras.empty() && (extras.back() == 1 || extras.back() == 2);
  return is_alpha ? std::optional(static_cast<uint32_t>(bands - 1)) : std::nullopt;
}

void set_crs(Metadata& metadata, std::string_view text) {
  for (const char* old : {key::kEpsg, key::kWkt, key::kGeoKeys, key::kGeoDoubles, key::kGeoText}) metadata.erase(old);
  if (const std::optional<uint16_t> code = codes_of(text).horizontal) metadata.set(key::kEpsg, uint32_t{*code});
  if (!trimmed(text).empty()) metadata.set(key::kWkt, std::string(trimmed(text)));
}

GeoKeys geo_keys_of(const Metadata& metadata) {
  return GeoKeys(list_of<uint16_t>(metadata, key::kGeoKeys), list_of<double>(metadata, key::kGeoDoubles));
}

std::optional<Transform> transform_of(const Metadata& metadata) {
  const auto numbers = value_of<std::vector<double>>(metadata, key::kTransform);
  if (!numbers) return std::nullopt;
  const std::vector<double>& n = *numbers;
  if (n.size() != 6 && !(n.size() == 9 && n[6] == 0 && n[7] == 0 && n[8] == 1))
    fail<FormatError>("metadata key {} has {} numbers; it needs a, b, c, d, e and f", quote(key::kTransform), n.size());
  return Transform{n[0], n[1], n[2], n[3], n[4], n[5]};
}

std::vector<ControlPoint> gcps_of(const Metadata& metadata) {
  const auto n = list_of<double>(metadata, key::kGcps);
  if (n.size() % 5 != 0)
    fail<FormatError>("metadata key {} needs a row, column, x, y and z for each point", quote(key::kGcps));
  std::vector<ControlPoint> points;
  for (size_t i = 0; i < n.size(); i += 5) points.push_back({n[i], n[i + 1], n[i + 2], n[i + 3], n[i + 4]});
  return points;
}

void set_transform(Metadata& metadata, const Transform& t) {
  metadata.set(key::kTransform, std::vector{t.a, t.b, t.c, t.d, t.e, t.f});
}

void set_gcps(Metadata& metadata, std::span<const ControlPoint> points) {
  std::vector<double> numbers;
  for (const ControlPoint& p : points) numbers.insert(numbers.end(), {p.row, p.column, p.x, p.y, p.z});
  if (!numbers.empty()) metadata.set(key::kGcps, std::move(numbers));
}

Metadata overview_metadata(Metadata metadata, double down, double across) {
  if (const auto transform = transform_of(metadata)) set_transform(metadata, scaled(*transform, down, across));
  std::vector<ControlPoint> points = gcps_of(metadata);
  for (ControlPoint& point : points) point = {point.row / down, point.column / across, point.x, point.y, point.z};
  set_gcps(metadata, points);
  if (std::vector<double> rpcs = list_of<double>(metadata, key::kRpcs); !rpcs.empty()) {
    // These are the indexes of LINE_OFF and LINE_SCALE in `rpcs`. SAMP_OFF and SAMP_SCALE each come one later. RPC
    // offsets count from the centre of the first pixel, hence the shifts by 0.5.
    constexpr size_t kLineOffset = 2;
    constexpr size_t kLineScale = 7;
    for (size_t axis = 0; axis < 2 && rpcs.size() > kLineScale + 1; ++axis) {
      const double ratio = axis == 0 ? down : across;
      rpcs[kLineOffset + axis] = (rpcs[kLineOffset + axis] + 0.5) / ratio - 0.5;
      rpcs[kLineScale + axis] /= ratio;
    }
    metadata.set(key::kRpcs, std::move(rpcs));
  }
  for (const auto& [name, ratio] : {std::pair(key::kXResolution, across), std::pair(key::kYResolution, down)}) {
    const Value* value = metadata.find(name);
    if (const auto resolution = value != nullptr ? leading_real(as_text(*value)) : std::nullopt)
      metadata.set(name, raster::format_number(*resolution / ratio));
  }
  return metadata;
}

Transform translated(const Transform& t, double rows, double columns) {
  return {t.a, t.b, t.c + (t.a * columns + t.b * rows), t.d, t.e, t.f + (t.d * columns + t.e * rows)};
}

Transform scaled(const Transform& t, double down, double across) {
  return {t.a * across, t.b * down, t.c, t.d * across, t.e * down, t.f};
}

}  // namespace ferry::tiff
