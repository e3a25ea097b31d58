// Formats the result of `show` as text and as JSON.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "encodings/spec.h"
#include "report/json_text.h"
#include "report/table.h"
#include "tensor/geometry.h"
#include "tensorferry/describe.h"
#include "tensorferry/show.h"

namespace ferry {
namespace {

bool has_integers(const Summary& summary) { return !is_floating(summary.encoding) && !is_complex(summary.encoding); }

template <class FormatReal, class FormatComplex>
std::string format_corner(const Summary& summary, size_t row, size_t column, FormatReal format_real,
                          FormatComplex format_complex) {
  const Array& corners = summary.corners;
  const size_t index = row * summary.corner_columns.size() + column;
  switch (corners.dtype()) {
    case DType::kI64: return std::to_string(corners.values<int64_t>()[index]);
    case DType::kU64: return std::to_string(corners.values<uint64_t>()[index]);
    case DType::kC128: return format_complex(corners.values<std::complex<double>>()[index]);
    default: return format_real(corners.values<double>()[index]);
  }
}

// Returns the index of a row, such as "[2, 5]" in a tensor of three axes.
std::string row_label(const Shape& shape, uint64_t row) {
  if (shape.size() < 2) return "";
  Shape index(shape.size() - 1);
  for (size_t axis = index.size(); axis-- > 0; row /= shape[axis]) index[axis] = row % shape[axis];
  return format_shape(index);
}

bool follows_gap(const std::vector<uint64_t>& indexes, size_t i) { return i > 0 && indexes[i] != indexes[i - 1] + 1; }

Table corner_table(const Summary& summary) {
  const std::vector<uint64_t>& columns = summary.corner_columns;
  const auto line = [&](std::string label, const auto& cell_at) {
    std::vector<std::string> cells{std::move(label)};
    for (size_t i = 0; i < columns.size(); ++i) {
      if (follows_gap(columns, i)) cells.emplace_back("...");
      cells.push_back(cell_at(i));
    }
    return cells;
  };
  const auto real = [](double value) { return std::isnan(value) ? "nan" : fmt::format("{:.5g}", value); };
  const auto complex = [](std::complex<double> z) { return fmt::format("{:.4g}{:+.4g}j", z.real(), z.imag()); };

  const std::vector<std::string> header = line("", [&](size_t i) { return fmt::format("[{}]", columns[i]); });
  Table table('l' + std::string(columns.size() + 1, 'r'), summary.shape.empty() ? std::vector<std::string>() : header);
  for (size_t row = 0; row < summary.corner_rows.size(); ++row) {
    if (follows_gap(summary.corner_rows, row)) table.add({"..."});
    table.add(line(row_label(summary.shape, summary.corner_rows[row]),
                   [&](size_t i) { return format_corner(summary, row, i, real, complex); }));
  }
  return table;
}

// Formats a value with `digits` significant digits. A value of an integer tensor gets all its digits, if f64 holds it
// exactly.
std::string format_value(const Summary& summary, double value, int digits) {
  return has_integers(summary) && std::abs(value) < 0x1p53 ? fmt::format("{:.0f}", value)
                                                           : fmt::format("{:.{}g}", value, digits);
}

double bin_width(const Summary& summary) { return summary.histogram.edges[1] - summary.histogram.edges[0]; }

// Returns enough significant digits to tell one bin's border from the next.
int digits_for(const Summary& summary) {
  if (!(summary.min < summary.max)) return 6;
  const double bins_from_zero = std::max(-summary.min, summary.max) / bin_width(summary);
  return std::clamp(static_cast<int>(std::min(std::log10(bins_from_zero), 99.0)) + 3, 4, 17);
}

std::string percent(uint64_t part, uint64_t whole) {
  const double share = 100 * static_cast<double>(part) / static_cast<double>(whole);
  return part == 0 ? "" : share < 0.005 ? "<0.01%" : fmt::format("{:.2f}%", share);
}

Table statistics_table(const Summary& summary) {
  Table table("lrr");
  const int digits = std::max(digits_for(summary), 6);
  if (summary.count != 0) {
    table.add({"min", format_value(summary, summary.min, digits)});
    table.add({"max", format_value(summary, summary.max, digits)});
    table.add({"mean", fmt::format("{:.{}g}", summary.mean, digits)});
    table.add({"std", fmt::format("{:.6g}", summary.std)});
  }
  const uint64_t size = element_count(summary.shape);
  const auto add_count = [&](const char* label, uint64_t count, bool applies) {
    if (size != 0 && applies) table.add({label, with_commas(count), percent(count, size)});
  };
  add_count("zeros", summary.zeros, true);
  add_count("NaN", summary.nans, !has_integers(summary));
  add_count("infinite", summary.infinities, !has_integers(summary));
  add_count("nodata", summary.nodata, summary.nodata != 0);
  return table;
}

// Draws a bar in steps of an eighth of a character. Any count above 0 gets at least one step.
std::string bar(uint64_t count, uint64_t most) {
  constexpr double kLongest = 40 * 8;
  constexpr std::string_view kEighths[] = {"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
  const auto length = static_cast<size_t>(std::ceil(kLongest * static_cast<double>(count) / static_cast<double>(most)));
  std::string out;
  for (size_t i = 0; i < length / 8; ++i) out += "█";
  return out += kEighths[length % 8];
}

Table histogram_table(const Summary& summary) {
  const Summary::Histogram& histogram = summary.histogram;
  if (!(summary.min < summary.max)) return Table("");
  const bool are_single = has_integers(summary) && bin_width(summary) == 1;
  Table table(are_single ? "rrl" : "rlrrl");
  const uint64_t most = std::ranges::max(histogram.counts);
  for (size_t i = 0; i < histogram.counts.size(); ++i) {
    const double start = histogram.edges[i];
    const double end = histogram.edges[i + 1] - (has_integers(summary) ? 1 : 0);
    std::vector<std::string> cells{format_value(summary, start, digits_for(summary))};
    if (!are_single) cells.insert(cells.end(), {"to", format_value(summary, end, digits_for(summary))});
    cells.insert(cells.end(), {with_commas(histogram.counts[i]), bar(histogram.counts[i], most)});
    table.add(std::move(cells));
  }
  return table;
}

}  // namespace

std::string describe(const Summary& summary) {
  const std::string_view of = is_complex(summary.encoding) ? " of the magnitudes" : "";
  return fmt::format("{}: {}, {}, {}\n", printable(summary.name), format_shape(summary.shape), summary.encoding.name(),
                     count_of(element_count(summary.shape), "value")) +
         corner_table(summary).section("Values") + statistics_table(summary).section(fmt::format("Statistics{}", of)) +
         histogram_table(summary).section(fmt::format("Histogram{}", of));
}

std::string describe_json(const Summary& summary) {
  const auto complex = [](std::complex<double> z) {
    return fmt::format("[{}, {}]", json_number(z.real()), json_number(z.imag()));
  };
  std::vector<std::string> rows;
  for (size_t row = 0; row < summary.corner_rows.size(); ++row) {
    std::vector<std::string> cells;
    for (size_t i = 0; i < summary.corner_columns.size(); ++i)
      cells.push_back(format_corner(summary, row, i, json_number, complex));
    rows.push_back(fmt::format("[{}]", fmt::join(cells, ", ")));
  }
  const Summary::Histogram& histogram = summary.histogram;
  return json_root({{"name", json_string(summary.name)},
                    {"shape", format_shape(summary.shape)},
                    {"encoding", json_string(summary.encoding.name())},
                    {"corner_rows", format_shape(summary.corner_rows)},
                    {"corner_columns", format_shape(summary.corner_columns)},
                    {"corners", json_lines(rows, "[]", std::identity())},
                    {"nans", std::to_string(summary.nans)},
                    {"infinities", std::to_string(summary.infinities)},
                    {"nodata", std::to_string(summary.nodata)},
                    {"count", std::to_string(summary.count)},
                    {"zeros", std::to_string(summary.zeros)},
                    {"min", json_number(summary.min)},
                    {"max", json_number(summary.max)},
                    {"mean", json_number(summary.mean)},
                    {"std", json_number(summary.std)},
                    {"histogram", fmt::format(R"({{"edges": {}, "counts": {}}})", Value(histogram.edges).to_json(),
                                              format_shape(histogram.counts))}});
}

}  // namespace ferry
