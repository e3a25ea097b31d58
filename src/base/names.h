// Matching, ordering and rewriting the names of tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace ferry {

// Returns whether a glob matches all of `name`. `*` is any text, `?` is any character, and `[a-c]` and `[!a-c]` are a
// character in or not in a set. Takes at most (pattern length) x (name length) steps.
bool glob_matches(std::string_view pattern, std::string_view name);

// Compares bytewise, but compares runs of digits as numbers: "layer.2" comes before "layer.10".
bool natural_less(std::string_view a, std::string_view b);

// Splits "w_12" into "w" and 12. A name without such a suffix is returned whole, with no number.
std::pair<std::string_view, std::optional<uint32_t>> split_layer(std::string_view name);

// Finds the known name that is closest to a missing one, for a "did you mean" hint.
class NearestName {
 public:
  explicit NearestName(std::string_view wanted) : wanted_(wanted) {}

  // Compares a known name, which must outlive this object. To bound the time, names after the first few thousand are
  // ignored.
  void consider(std::string_view name);
  // Returns `; the nearest is "x"`, or "" if no name was compared.
  std::string hint() const;
  std::string_view name() const { return nearest_; }
  // The edit distance to `name()`, or the largest size_t if no name was compared. It is 0 if the two names differ only
  // by a dotted prefix, such as "model.".
  size_t distance() const { return distance_; }

 private:
  std::string_view wanted_;
  std::string_view nearest_;
  size_t distance_ = std::string_view::npos;
  size_t steps_ = 0;
};

// `from` must not be empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

}  // namespace ferry
