#include "base/fail.h"
#include "report/value_text.h"
#include "tensorferry/edit.h"

namespace ferry {

std::string describe(const EditReport& report) {
  std::string lines;
  for (const auto& [key, before, after] : report.changes) {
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
