/// Archives and results as text. All of the text is safe to print: control characters from a file are escaped.
#pragma once

#include <string>

#include "tensorferry/archive.h"
#include "tensorferry/convert.h"

namespace ferry {

struct Diff;
struct Summary;
struct Verification;

struct DescribeOptions {
  /// Shows every tensor and every value in full. By default, some are grouped, shortened or left out.
  bool all = false;
};

/// Returns what `tensorferry inspect` prints.
std::string describe(const Archive& archive, const DescribeOptions& options = {});

/// Returns what `tensorferry inspect --json` prints.
std::string describe_json(const Archive& archive);

/// Returns the contents of `describe` as HTML tables for a notebook. Each table ends after 500 rows.
std::string describe_html(const Archive& archive);

/// Returns what `tensorferry convert --dry-run` prints: each tensor and each file. A set has a column of
/// types for each member.
std::string describe(const Report& report);

/// Returns what `tensorferry convert --report` prints: each tensor's error, the largest relative error first. A set
/// has a table for each member.
std::string describe_errors(const Report& report);

/// These return what `tensorferry diff`, `verify` and `show` print, without and with `--json`.
std::string describe(const Diff& diff, const DescribeOptions& options = {});
std::string describe(const Verification& verification, const DescribeOptions& options = {});
std::string describe(const Summary& summary);
std::string describe_json(const Diff& diff);
std::string describe_json(const Verification& verification);
std::string describe_json(const Summary& summary);

}  // namespace ferry
