// Sums up a conversion's Report, and formats it as text.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/text.h"
#include "report/table.h"
#include "tensor/geometry.h"
#include "tensorferry/describe.h"
#include "tensorferry/detail/frontend.h"

namespace ferry {

double Report::bits_per_weight() const {
  double bytes = 0;
  double weights = 0;
  for (const Entry& tensor : tensors) {
    bytes += static_cast<double>(tensor.nbytes);
    weights += static_cast<double>(element_count(tensor.shape));
  }
  return weights == 0 ? 0 : 8 * bytes / weights;
}

namespace {

bool is_set(const Report& report) { return report.members.size() > 1; }

std::string tensors_of_one_output(const Report& report) {
  Table tensors("llllrl", {"name", "shape", "from", "to", "size", ""});
  for (const Report::Entry& tensor : report.tensors) {
    tensors.add({printable(tensor.name), format_shape(tensor.shape), std::string(tensor.from.name()),
                 std::string(tensor.to.name()), format_size(tensor.nbytes),
                 tensor.fallback_from ? fmt::format("(fallback from {})", tensor.fallback_from->name()) : ""});
  }
  return tensors.text();
}

// Returns a table with a row for each tensor, and a column of types for each member.
std::string tensors_of_set(const Report& report) {
  std::vector<std::string> header = {"name", "shape", "from"};
  const size_t columns = header.size() + report.members.size();
  std::vector<std::vector<std::string>> rows;
  std::map<std::string_view, size_t> row_of_name;
  bool has_fallback = false;
  for (const Report& member : report.members) {
    for (const Report::Entry& tensor : member.tensors) {
      const auto [found, is_new] = row_of_name.emplace(tensor.name, rows.size());
      if (is_new) {
        rows.push_back({printable(tensor.name), format_shape(tensor.shape), std::string(tensor.from.name())});
        rows.back().resize(columns);
      }
      rows[found->second][header.size()] = fmt::format("{}{}", tensor.to.name(), tensor.fallback_from ? "*" : "");
      has_fallback = has_fallback || tensor.fallback_from;
    }
    header.push_back(member.quantize);
  }
  Table tensors(std::string(columns, 'l'), std::move(header));
  for (std::vector<std::string>& row : rows) tensors.add(std::move(row));
  return tensors.text() + (has_fallback ? "  (* is a fallback)\n" : "") +
         (report.tensors.empty() ? "" : "\nTensors of the mmproj\n" + tensors_of_one_output(report));
}

std::string errors_of_one_output(const Report& report, std::string_view owner) {
  std::vector<const Report::Entry*> measured;
  for (const Report::Entry& tensor : report.tensors) {
    if (tensor.error) measured.push_back(&tensor);
  }
  if (measured.empty()) return fmt::format("No tensor{} changed its encoding, so there are no errors.\n", owner);
  // The relative error is a ratio of two sums of squares, and is NaN only if both overflow. So NaN sorts as the worst.
  std::ranges::stable_sort(measured, std::greater(), [](const Report::Entry* tensor) {
    return std::isnan(tensor->error->relative) ? HUGE_VAL : tensor->error->relative;
  });

  Table table("lllrrr", {"name", "from", "to", "relative", "rmse", "largest"});
  for (const Report::Entry* tensor : measured) {
    table.add({printable(tensor->name), std::string(tensor->from.name()), std::string(tensor->to.name()),
               fmt::format("{:.3f}%", 100 * tensor->error->relative), fmt::format("{:.2e}", tensor->error->rmse),
               fmt::format("{:.2e}", tensor->error->max_abs)});
  }
  return fmt::format("Errors{}, worst first\n{}", owner, table.text());
}

}  // namespace

std::string describe(const Report& report) {
  Table files("lrr");
  for (const Report::File& file : report.files) {
    files.add({printable(file.path), format_size(file.size), fmt::format("({} bytes)", file.size)});
  }
  return "Tensors\n" + (is_set(report) ? tensors_of_set(report) : tensors_of_one_output(report)) + "\nFiles\n" +
         files.text();
}

std::string describe_totals(const Report& report) {
  uint64_t size = 0;
  for (const Report::File& file : report.files) size += file.size;
  if (is_set(report)) return fmt::format("{}, {}", count_of(report.files.size(), "file"), format_size(size));
  std::string out = fmt::format("{}, {}", count_of(report.tensors.size(), "tensor"), format_size(size));
  const auto quantized = [](const Report::Entry& tensor) { return tensor.to.is_quantized() || tensor.fallback_from; };
  if (std::ranges::any_of(report.tensors, quantized))
    out += fmt::format(", {:.2f} bits per weight", report.bits_per_weight());
  return out;
}

std::string describe_fallbacks(const Report& report) {
  std::map<std::string, uint64_t> counts;
  for (const Report::Entry& tensor : report.tensors) {
    if (tensor.fallback_from) ++counts[fmt::format("{} to {}", tensor.fallback_from->name(), tensor.to.name())];
  }
  std::string out;
  for (const auto& [change, count] : counts) {
    out += fmt::format("{}{} from {}", out.empty() ? "" : ", ", count_of(count, "tensor"), change);
  }
  return out;
}

std::string describe_errors(const Report& report) {
  if (!is_set(report)) return errors_of_one_output(report, "");
  std::vector<std::string> tables;
  for (const Report& member : report.members) tables.push_back(errors_of_one_output(member, " of " + member.quantize));
  if (!report.tensors.empty()) tables.push_back(errors_of_one_output(report, " of the mmproj"));
  return fmt::format("{}", fmt::join(tables, "\n"));
}

}  // namespace ferry
