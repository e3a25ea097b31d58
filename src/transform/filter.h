// Picking tensors by their names. `filter` of tensorferry/load.h is defined beside these.
#pragma once

#include <span>
#include <unordered_set>

#include "tensorferry/convert.h"

namespace ferry {

// Applies --include and --exclude, whose globs must outlive it. Plain names among them are looked up, not tried in
// turn.
class NameFilter {
 public:
  NameFilter(std::span<const std::string> include, std::span<const std::string> exclude);

  // A glob may match any of its names.
  bool selects(std::string_view name, std::span<const std::string> other_names = {});
  // Of the globs that have matched none of the names so far.
  void warn_of_unmatched(const WarningHandler& on_warning) const;

 private:
  struct Globs {
    explicit Globs(std::span<const std::string> given);
    bool matches(std::string_view name);

    std::span<const std::string> all;
    std::unordered_set<std::string_view> names;
    std::vector<std::string_view> patterns;
    std::unordered_set<std::string_view> matched;
  };

  Globs include_;
  Globs exclude_;
};

// `example` is a name that there is.
[[noreturn]] void fail_as_none_selected(std::string_view example);

// Throws InexactError if the globs select something that holds values and is no tensor.
void refuse_skipped(const Archive& source, std::span<const std::string> include, std::span<const std::string> exclude);

// As `filter`, but it throws Error if no tensor is left.
Archive filter_to_some(const Archive& source, const ConvertOptions& options);

// The tensors that the globs leave, renamed. Those options are then cleared.
TensorList take_chosen(const Archive& source, ConvertOptions& options);

void warn_of_skipped(const std::vector<Skipped>& skipped, const WarningHandler& on_warning);

}  // namespace ferry
