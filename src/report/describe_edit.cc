#include <algorithm>

#include "base/fail.h"
#include "report/value_text.h"
#include "tensorferry/edit.h"

namespace ferry {
namespace {

// If two texts start alike for longer than `shortened` shows, this drops most of that start from both.
void skip_common_start(std::optional<Value>& before, std::optional<Value>& after) {
  const auto* a = before ? before->get_if<std::string>() : nullptr;
  const auto* b = after ? after->get_if<std::string>() : nullptr;
  if (a == nullptr || b == nullptr) return;
  constexpr size_t kContext = 20;
  const auto common = static_cast<size_t>(std::ranges::mismatch(*a, *b).in1 - a->begin());
  if (common < 2 * kContext) return;
  size_t start = common - kContext;
  while (start > 0 && ((*a)[start] & 0xC0) == 0x80) --start;  // A UTF-8 character stays whole.
  before = "..." + a->substr(start);
  after = "..." + b->substr(start);
}

}  // namespace

std::string describe(const EditReport& report) {
  std::string lines;
  for (auto [key, before, after] : report.changes) {
    skip_common_start(before, after);
    const bool is_retyped = before && after && before->type_name() != after->type_name();
    const auto shown = [&](const Value& value, bool with_type) {
      return (with_type ? value.type_name() + ' ' : "") + shortened(value);
    };
    const char* verb = !before ? "add   " : !after ? "remove" : "change";
    lines += fmt::format("{} {}: {}{}{}\n", verb, printable(key), before ? shown(*before, true) : "",
                         before && after ? " -> " : "", after ? shown(*after, is_retyped || !before) : "");
  }
  return lines;
}

}  // namespace ferry
