#include "report_json.h"

#include <fmt/core.h>

namespace ferry::c {
namespace {

std::string number_json(double number) { return Value(number).to_json(); }

std::string difference_json(const Report::Difference& error) {
  return fmt::format(R"({{"rmse": {}, "relative": {}, "max_abs": {}}})", number_json(error.rmse),
                     number_json(error.relative), number_json(error.max_abs));
}

std::string entry_json(const Report::Entry& tensor) {
  return fmt::format(R"({{"name": {}, "shape": {}, "from": "{}", "to": "{}", "nbytes": {}, "fallback_from": {}, )"
                     R"("error": {}, "expected_loss": {}}})",
                     json_text(tensor.name), Value(tensor.shape).to_json(), tensor.from.name(), tensor.to.name(),
                     tensor.nbytes, tensor.fallback_from ? json_text(tensor.fallback_from->name()) : "null",
                     tensor.error ? difference_json(*tensor.error) : "null",
                     tensor.expected_loss ? number_json(*tensor.expected_loss) : "null");
}

std::string file_json(const Report::File& file) {
  return fmt::format(R"({{"path": {}, "size": {}}})", json_text_or_null(file.path), file.size);
}

std::string fit_json(const Report::Fit& fit) {
  return fmt::format(R"({{"limit": {}, "basis": {}, "tensor_types": {}}})", fit.limit, json_text(fit.basis),
                     json_array(fit.tensor_types, json_text));
}

}  // namespace

std::string report_json(const Report& report) {
  return fmt::format(R"({{"format": {}, "destination": {}, "quantize": {}, "bits_per_weight": {}, "tensors": {}, )"
                     R"("files": {}, "members": {}, "fit": {}}})",
                     json_text(report.format), json_text_or_null(report.destination),
                     json_text_or_null(report.quantize), number_json(report.bits_per_weight()),
                     json_array(report.tensors, entry_json), json_array(report.files, file_json),
                     json_array(report.members, report_json), report.fit ? fit_json(*report.fit) : "null");
}

}  // namespace ferry::c
