/// Archives and reports as text. All of it is safe to print: control characters from a file are escaped.
#pragma once

#include <string>

#include "tensorferry/archive.h"
#include "tensorferry/convert.h"

namespace ferry {

struct DescribeOptions {
  /// Shows each tensor and each value in full, where repeated layers would be folded and long values shortened.
  bool all = false;
};

/// What `tensorferry inspect` prints.
std::string describe(const Archive& archive, const DescribeOptions& options = {});

/// What `tensorferry inspect --json` prints.
std::string describe_json(const Archive& archive);

/// What `tensorferry convert --dry-run` prints: each tensor and each file.
std::string describe(const Report& report);

/// What `tensorferry convert --report` prints: each tensor's error, the largest relative one first.
std::string describe_errors(const Report& report);

}  // namespace ferry
