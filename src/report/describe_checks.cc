// Formats the results of diff and verify as text and as JSON.
#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "report/describe_metadata_diff.h"
#include "report/findings.h"
#include "report/json_text.h"
#include "report/table.h"
#include "tensor/geometry.h"
#include "tensorferry/describe.h"
#include "tensorferry/diff.h"
#include "tensorferry/verify.h"

namespace ferry {
namespace {

// Works as `findings` does, with one row for each item.
template <class List, class Wanted, class Cells>
std::string section(std::string_view title, Table table, const List& items, bool all, Wanted wanted, Cells cells_of) {
  return findings(title, std::move(table), items, all, wanted,
                  [&](const auto& item, Table& rows) { rows.add(cells_of(item)); });
}

constexpr auto kEach = [](const auto& /*item*/) { return true; };

using Cells = std::vector<std::string>;

std::string names_section(std::string_view title, const std::vector<std::string>& names, bool all) {
  return section(title, Table("l"), names, all, kEach, [](const std::string& name) { return Cells{printable(name)}; });
}

Cells reason_cells(const Skipped& other) { return {printable(other.name), printable(other.reason)}; }

bool is_inexact(const Diff::Entry& tensor) { return tensor.errors && tensor.errors->max_abs != 0; }

std::string headline(const Diff& diff) {
  const uint64_t count = diff.tensors.size();
  if (diff.equal()) {
    const bool exact = std::ranges::none_of(diff.tensors, is_inexact);
    return fmt::format("equal: {}, {}{}{}\n", count_of(count, "tensor"), exact ? "exactly" : "within the tolerances",
                       diff.skipped.empty() ? "" : fmt::format("; {} not compared", with_commas(diff.skipped.size())),
                       diff.metadata.empty() ? "" : "; but the metadata differ");
  }
  const auto equal = static_cast<uint64_t>(std::ranges::count_if(diff.tensors, &Diff::Entry::equal));
  std::string out = fmt::format("different: {} of {}", with_commas(count - equal), count_of(count, "shared tensor"));
  if (!diff.only_in_a.empty()) out += fmt::format(", {} only in A", with_commas(diff.only_in_a.size()));
  if (!diff.only_in_b.empty()) out += fmt::format(", {} only in B", with_commas(diff.only_in_b.size()));
  return out + '\n';
}

Cells error_cells(const Diff::Entry& tensor) {
  const Diff::Errors& errors = *tensor.errors;
  return {printable(tensor.name),
          std::string(tensor.encoding_a.name()),
          std::string(tensor.encoding_b.name()),
          fmt::format("{:.2e}", errors.max_abs),
          fmt::format("{:.2e}", errors.rmse),
          errors.relative < 100 ? fmt::format("{:.3f}%", 100 * errors.relative) : ">9999%",
          fmt::format("{:.6f}", errors.cosine),
          fmt::format("{} of {}", with_commas(errors.differing), with_commas(element_count(tensor.shape_a)))};
}

std::string json_entry(const Diff::Entry& tensor) {
  const auto number = [&](double Diff::Errors::*member) {
    return tensor.errors ? json_number(*tensor.errors.*member) : "null";
  };
  return fmt::format(
      R"({{"name": {}, "equal": {}, "max_abs": {}, "rmse": {}, "relative": {}, "cosine": {}, "differing": {}, )"
      R"("shape_a": {}, "shape_b": {}, "encoding_a": "{}", "encoding_b": "{}"}})",
      json_string(tensor.name), tensor.equal(), number(&Diff::Errors::max_abs), number(&Diff::Errors::rmse),
      number(&Diff::Errors::relative), number(&Diff::Errors::cosine),
      tensor.errors ? std::to_string(tensor.errors->differing) : "null", format_shape(tensor.shape_a),
      format_shape(tensor.shape_b), tensor.encoding_a.name(), tensor.encoding_b.name());
}

bool has_failed(const Verification::Entry& tensor) { return !tensor.error.empty(); }

std::string headline(const Verification& verification) {
  if (!verification.error.empty()) return fmt::format("failed: {}\n", printable(verification.error));
  uint64_t values = 0;
  uint64_t nans = 0;
  uint64_t infinities = 0;
  for (const Verification::Entry& tensor : verification.tensors) {
    values += element_count(tensor.shape);
    nans += tensor.nans;
    infinities += tensor.infinities;
  }
  const std::string tensors = count_of(verification.tensors.size(), "tensor");
  if (const auto failed = static_cast<uint64_t>(std::ranges::count_if(verification.tensors, has_failed)))
    return fmt::format("failed: {} of {}\n", with_commas(failed), tensors);
  return fmt::format("ok: {}, {}, {} NaN, {} infinite\n", tensors, count_of(values, "value"), with_commas(nans),
                     with_commas(infinities));
}

}  // namespace

std::string describe(const Diff& diff, const DescribeOptions& options) {
  const auto has_two_shapes = [](const Diff::Entry& tensor) { return !tensor.errors; };
  const auto shapes = [](const Diff::Entry& tensor) {
    return Cells{printable(tensor.name), format_shape(tensor.shape_a), format_shape(tensor.shape_b)};
  };
  const bool all_equal = std::ranges::all_of(diff.tensors, &Diff::Entry::equal);
  const auto has_errors = [&](const Diff::Entry& tensor) {
    return options.all ? tensor.errors.has_value() : is_inexact(tensor) && (all_equal || !tensor.equal());
  };
  const Table errors("lllrrrrr", {"name", "A", "B", "largest", "rmse", "relative", "cosine", "differing"});
  return headline(diff) + names_section("Only in A", diff.only_in_a, options.all) +
         names_section("Only in B", diff.only_in_b, options.all) +
         section("Shapes", Table("lll", {"name", "A", "B"}), diff.tensors, options.all, has_two_shapes, shapes) +
         section("Errors, worst first", errors, diff.tensors, options.all, has_errors, error_cells) +
         section("Not compared", Table("ll"), diff.skipped, options.all, kEach, reason_cells) +
         describe_metadata_diff(diff, options.all) +
         section("Metadata not compared", Table("ll"), diff.metadata_skipped, options.all, kEach, reason_cells);
}

std::string describe_json(const Diff& diff) {
  const auto name = [](const std::string& text) { return json_string(text); };
  return json_root({{"equal", diff.equal() ? "true" : "false"},
                    {"only_in_a", json_lines(diff.only_in_a, "[]", name)},
                    {"only_in_b", json_lines(diff.only_in_b, "[]", name)},
                    {"tensors", json_lines(diff.tensors, "[]", json_entry)},
                    {"skipped", json_skipped(diff.skipped)},
                    {"metadata", json_lines(diff.metadata, "[]", json_metadata_entry)},
                    {"metadata_skipped", json_skipped(diff.metadata_skipped)}});
}

std::string describe(const Verification& verification, const DescribeOptions& options) {
  using Entry = Verification::Entry;
  const auto failure = [](const Entry& tensor) { return Cells{printable(tensor.name), printable(tensor.error)}; };
  const auto has_others = [](const Entry& tensor) { return tensor.nans + tensor.infinities != 0; };
  const auto others = [](const Entry& tensor) {
    return Cells{printable(tensor.name), with_commas(tensor.nans), with_commas(tensor.infinities),
                 with_commas(element_count(tensor.shape))};
  };
  return headline(verification) +
         section("Failed", Table("ll"), verification.tensors, options.all, has_failed, failure) +
         section("Not finite", Table("lrrr", {"name", "NaN", "infinite", "of"}), verification.tensors, options.all,
                 has_others, others) +
         section("Not checked", Table("ll"), verification.skipped, options.all, kEach, reason_cells);
}

std::string describe_json(const Verification& verification) {
  const auto entry = [](const Verification::Entry& tensor) {
    return fmt::format(R"({{"name": {}, "shape": {}, "encoding": "{}", "nans": {}, "infinities": {}, "sha256": {}, )"
                       R"("decoded_sha256": {}, "error": {}}})",
                       json_string(tensor.name), format_shape(tensor.shape), tensor.encoding.name(), tensor.nans,
                       tensor.infinities, json_string_or_null(tensor.sha256),
                       json_string_or_null(tensor.decoded_sha256), json_string_or_null(tensor.error));
  };
  return json_root({{"ok", verification.ok() ? "true" : "false"},
                    {"format", json_string_or_null(verification.format)},
                    {"error", json_string_or_null(verification.error)},
                    {"tensors", json_lines(verification.tensors, "[]", entry)},
                    {"skipped", json_skipped(verification.skipped)}});
}

}  // namespace ferry
