#include "convert_command.h"

#include <fmt/format.h>
#include <tensorferry/detail/frontend.h>

#include "process.h"
#include "progress_bar.h"

namespace ferry::cli {
namespace {

std::string fallbacks_line(const Report& report) {
  const std::string fallbacks = describe_fallbacks(report);
  return fallbacks.empty() ? "" : fmt::format("fallbacks, for rows that do not fit: {}\n", fallbacks);
}

// Says what the choice of --fit rests on. The expected losses are absolute only with a calibration.
std::string fit_line(const Report& report) {
  if (!report.fit) return "";
  const std::string& basis = report.fit->basis;
  std::string line = fmt::format("fitted within {} bytes, nearest in size to {}, ", report.fit->limit, report.quantize);
  if (basis == "imatrix") return line + "by the importance matrix (--calibration does better)\n";
  if (basis == "weights") return line + "by the weights alone (--calibration or --imatrix does better)\n";
  double loss = 0;
  for (const Report::Entry& tensor : report.tensors) loss += tensor.expected_loss.value_or(0);
  if (loss == 0) return line + "by the calibration\n";  // Every type was given, or is exact.
  return line +
         fmt::format(
             "by the calibration, which expects the fitted tensors to add a KL divergence of {:.3g} to the source's\n",
             loss);
}

// Names the files of a single conversion, or of a member of a set.
std::string paths_of(const Report& report, bool may_have_mmproj) {
  const bool is_folder = report.destination.ends_with('/');
  const bool has_mmproj = may_have_mmproj && !is_folder;
  const size_t files = report.files.size() - (has_mmproj ? 1 : 0);
  std::string paths = printable(report.destination);
  if (files > 1) paths = fmt::format("{} ({} files)", is_folder ? paths : printable(report.files.back().path), files);
  return has_mmproj ? paths + " and " + printable(report.files[0].path) : paths;
}

// Returns a line for each member of a set, and for the mmproj if they share one.
std::string member_lines(const Report& report, const ConvertOptions& options, std::string_view verb) {
  const bool shares_mmproj = !report.tensors.empty();
  std::string lines;
  for (const Report& member : report.members) {
    const std::string fallbacks = fallbacks_line(member);
    lines += fmt::format("{} {}: {}\n{}{}", verb, paths_of(member, !options.mmproj.empty() && !shares_mmproj),
                         describe_totals(member), fallbacks.empty() ? "" : "  ", fallbacks);
  }
  if (!shares_mmproj) return lines;
  const Report mmproj{report.format, report.tensors, {report.files[0]}};
  return lines + fmt::format("{} {}: {}\n", verb, printable(report.files[0].path), describe_totals(mmproj));
}

std::string summary(const Report& report, const ConvertOptions& options, double seconds) {
  const std::string_view verb = options.dry_run ? "would write" : "wrote";
  const std::string totals = describe_totals(report) + (options.dry_run ? "" : fmt::format(" in {:.2f} s", seconds));
  if (report.members.size() > 1) return fmt::format("{}{} {}\n", member_lines(report, options, verb), verb, totals);
  const std::string paths = options.dry_run ? "" : paths_of(report, !options.mmproj.empty()) + ": ";
  return fmt::format("{} {}{}\n{}{}", verb, paths, totals, fallbacks_line(report), fit_line(report));
}

}  // namespace

void run_convert(const Convert& command) {
  ProgressBar bar(!command.quiet);
  const ConvertOptions options = interruptible_on(bar, command.options);
  const Report report = convert(command.source, command.destination, options);
  bar.clear();
  const std::string errors = options.report ? describe_errors(report) : "";
  const std::string last_lines = summary(report, options, bar.elapsed_seconds());
  if (options.dry_run) {
    const std::string plan =
        fmt::format("{}\n{}{}{}", describe(report), errors, errors.empty() ? "" : "\n", last_lines);
    if (!report.fit) return print_output(plan);
    // Standard output has only the rules, so that it can be saved as a --tensor-type-file.
    print_output(fmt::format("{}\n", fmt::join(report.fit->tensor_types, "\n")));
    print_message(command.quiet ? errors : plan);
    return;
  }
  print_output(errors);
  if (!command.quiet) print_message(last_lines);
}

}  // namespace ferry::cli
