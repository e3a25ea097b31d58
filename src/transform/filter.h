// Picks tensors by their names. filter.cc also defines the public `filter` of tensorferry/load.h.
#pragma once

#include <span>
#include <unordered_set>

#include "tensorferry/convert.h"

namespace ferry {

// Applies --include and --exclude. The globs must outlive the filter. A glob with no wildcard is looked up in a hash
// table, so a long list of plain names stays fast.
class NameFilter {
 public:
  NameFilter(std::span<const std::string> include, std::span<const std::string> exclude);

  // Whether the globs select the tensor `name`. A glob may also match one of `other_names`, which the same tensor had
  // before it was renamed or translated.
  bool selects(std::string_view name, std::span<const std::string> other_names = {});
  // Warns about each glob that has matched no name so far.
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

// Throws the Error for globs that select nothing. `example` is the name of some tensor of the source.
[[noreturn]] void fail_as_none_selected(std::string_view example);

// Throws InexactError if the globs select a skipped entry that holds values.
void refuse_skipped(const Archive& source, std::span<const std::string> include, std::span<const std::string> exclude);

void warn_of_skipped(const std::vector<Skipped>& skipped, const WarningHandler& on_warning);

// Returns the list with each tensor replaced by `change(tensor)`.
template <class Change>
TensorList transformed(const TensorList& tensors, Change change) {
  TensorList result;
  for (const Tensor& tensor : tensors) result.add(change(tensor));
  return result;
}

template <class Predicate>
Metadata without_keys(const Metadata& metadata, Predicate is_dropped) {
  Metadata rest;
  for (const auto& [key, value] : metadata) {
    if (!is_dropped(key)) rest.set(key, value);
  }
  return rest;
}

}  // namespace ferry
