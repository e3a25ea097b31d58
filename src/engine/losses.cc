#include "engine/losses.h"

#include <map>

#include "base/fail.h"

namespace ferry {

void warn_of_overflows(uint64_t count, Encoding type, const std::vector<std::string>& names,
                       const WarningHandler& on_warning) {
  if (count == 0) return;
  warn(on_warning, "{} overflowed {} and became {}, in {}", count_of(count, "value"), type.name(),
       type.spec().saturates ? "its largest value" : "infinity", quote_some(names));
}

void warn_of_lost_values(const Layout& layout, const FillResult& result, const WarningHandler& on_warning) {
  struct Overflows {
    uint64_t count = 0;
    std::vector<std::string> names;
  };
  std::vector<std::string> vanished;
  std::map<std::string_view, std::vector<std::string>> doubts;
  std::map<std::string_view, Overflows> overflows;  // By the encoding.
  for (size_t i = 0; i < layout.tensors.size(); ++i) {
    if (!result.tensors[i].doubt.empty()) doubts[result.tensors[i].doubt].push_back(layout.tensors[i].name());
    // Any large tensor has a few values that are next to zero.
    if (result.tensors[i].underflows > layout.tensors[i].source.size() / 100)
      vanished.push_back(layout.tensors[i].name());
    if (result.tensors[i].overflows == 0) continue;
    Overflows& of_type = overflows[layout.tensors[i].encoding.name()];
    of_type.count += result.tensors[i].overflows;
    of_type.names.push_back(layout.tensors[i].name());
  }
  for (const auto& [doubt, doubted] : doubts) warn(on_warning, "in {}, {}", quote_some(doubted), doubt);
  for (const auto& [type, lost] : overflows)
    warn_of_overflows(lost.count, Encoding::parse(type), lost.names, on_warning);
  if (!vanished.empty())
    warn(on_warning, "over 1% of the values are too small for the encoding, and became zero, in {}; use bf16",
         quote_some(vanished));
}

}  // namespace ferry
