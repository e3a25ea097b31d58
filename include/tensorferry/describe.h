/// Archives and reports as text. All of it is safe to print: control characters from a file are escaped.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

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

/// "75 tensors, 88.1 MB", and if any is quantized, ", 4.95 bits per weight".
std::string describe_totals(const Report& report);

/// "40 tensors from q4_k to q5_0, 8 tensors from q6_k to q8_0". Empty if there are none.
std::string describe_fallbacks(const Report& report);

/// What `tensorferry convert --report` prints: each tensor's error, the largest relative one first.
std::string describe_errors(const Report& report);

/// Escapes control characters, marks that change the direction of text, and bytes that are not UTF-8.
std::string printable(std::string_view text);

/// "512 B", "1.50 MB", "13.5 GB".
std::string format_size(uint64_t bytes);

/// Reads "4096", "5GB" (10^9 bytes each) or "1.5 GiB" (2^30 each), in any case. Throws std::invalid_argument.
uint64_t parse_size(std::string_view text);

}  // namespace ferry
