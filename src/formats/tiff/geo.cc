#include "formats/tiff/geo.h"

#include "base/fail.h"
#include "encodings/transcode.h"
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

void cast_nodata(Metadata& metadata, DType to) {
  const std::optional<Number> nodata = nodata_of(metadata);
  if (!nodata || !is_floating(to)) return;
  double value = raster::as_double(*nodata);
  auto* bytes = reinterpret_cast<std::byte*>(&value);
  raster::Sample cast;
  transcode(DType::kF64, bytes, 1, to, cast.bytes.data());
  transcode(to, cast.bytes.data(), 1, DType::kF64, bytes);
  metadata.set(key::kNodata, value);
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

Transform moved(const Transform& t, double rows, double columns) {
  return {t.a, t.b, t.c + (t.a * columns + t.b * rows), t.d, t.e, t.f + (t.d * columns + t.e * rows)};
}

Transform stretched(const Transform& t, double down, double across) {
  return {t.a * across, t.b * down, t.c, t.d * across, t.e * down, t.f};
}

}  // namespace ferry::tiff
