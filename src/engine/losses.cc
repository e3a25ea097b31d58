#include "engine/losses.h"

#include <map>

namespace ferry {
namespace {

std::string overflow_message(uint64_t count, Encoding type, const std::vector<std::string>& names) {
  return fmt::format("{} overflowed {} and became {}, in {}", count_of(count, "value"), type.name(),
                     type.spec().saturates ? "its largest value" : "infinity", quote_some(names));
}

}  // namespace

void warn_of_overflows(uint64_t count, Encoding type, const std::vector<std::string>& names,
                       const WarningHandler& on_warning) {
  if (count != 0) warn(on_warning, "{}", overflow_message(count, type, names));
}

void refuse_lost_values(const Layout& layout, const FillResult& result, const Leniency& leniency) {
  struct Overflows {
    uint64_t count = 0;
    std::vector<std::string> names;
  };
  std::vector<std::string> vanished;
  std::vector<std::string> damaged;
  std::map<std::string_view, std::vector<std::string>> doubts;
  std::map<std::string_view, Overflows> overflows;  // Keyed by the name of the output encoding.
  for (size_t i = 0; i < layout.tensors.size(); ++i) {
    if (!result.tensors[i].doubt.empty()) doubts[result.tensors[i].doubt].push_back(layout.tensors[i].name());
    // Any lossy encoding rounds tiny values to zero. That is a loss only if it happens to most of a tensor.
    if (result.tensors[i].underflows > layout.tensors[i].source.size() / 2)
      vanished.push_back(layout.tensors[i].name());
    if (result.tensors[i].damaged_blocks != 0) damaged.push_back(layout.tensors[i].name());
    if (result.tensors[i].overflows == 0) continue;
    Overflows& of_type = overflows[layout.tensors[i].encoding.name()];
    of_type.count += result.tensors[i].overflows;
    of_type.names.push_back(layout.tensors[i].name());
  }
  if (!damaged.empty()) {
    warn(leniency.on_warning,
         "as in llama-quantize, iq3_s misplaces the values that follow 32 zeros within a block; give another type "
         "with --tensor-type to {}",
         quote_some(damaged));
  }
  for (const auto& [doubt, doubted] : doubts) inexact(leniency, "in {}, {}", quote_some(doubted), doubt);
  for (const auto& [type, lost] : overflows)
    inexact(leniency, "{}; use a type with a wider range",
            overflow_message(lost.count, Encoding::parse(type), lost.names));
  if (!vanished.empty())
    inexact(leniency, "most values are too small for the encoding, and became zero, in {}; use bf16",
            quote_some(vanished));
}

}  // namespace ferry
