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

std::string describe(const Report& report) {
  Table tensors("llllrl", {"name", "shape", "from", "to", "size", ""});
  for (const Report::Entry& tensor : report.tensors) {
    tensors.add({printable(tensor.name), format_shape(tensor.shape), std::string(tensor.from.name()),
                 std::string(tensor.to.name()), format_size(tensor.nbytes),
                 tensor.fallback_from ? fmt::format("(fallback from {})", tensor.fallback_from->name()) : ""});
  }
  Table files("lrr");
  for (const Report::File& file : report.files) {
    files.add({printable(file.path), format_size(file.size), fmt::format("({} bytes)", file.size)});
  }
  return "Tensors\n" + tensors.text() + "\nFiles\n" + files.text();
}

std::string describe_totals(const Report& report) {
  uint64_t size = 0;
  for (const Report::File& file : report.files) size += file.size;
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
  std::vector<const Report::Entry*> measured;
  for (const Report::Entry& tensor : report.tensors) {
    if (tensor.error) measured.push_back(&tensor);
  }
  if (measured.empty()) return "No tensor changed its encoding, so there are no errors.\n";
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
  return "Errors, worst first\n" + table.text();
}

}  // namespace ferry
