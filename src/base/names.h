// Matching, ordering and rewriting the names of tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace ferry {

// Whether all of `name` matches: `*` is any text, `?` any character, `[a-c]` and `[!a-c]` one in or not in a set.
// Takes at most (pattern length) x (name length) steps.
bool glob_matches(std::string_view pattern, std::string_view name);

// Byte order, but with runs of digits compared as numbers: "layer.2" comes before "layer.10".
bool natural_less(std::string_view a, std::string_view b);

// "w_12" is "w" and 12. A name that does not end in _ and a number is itself and nothing.
std::pair<std::string_view, std::optional<uint32_t>> split_layer(std::string_view name);

// Finds the likeliest name for one that is missing.
class NearestName {
 public:
  explicit NearestName(std::string_view wanted) : wanted_(wanted) {}

  // It must outlive this object. Past some thousands of names, the rest are ignored.
  void consider(std::string_view name);
  // `; the nearest is "x"`, or nothing.
  std::string hint() const;
  std::string_view name() const { return nearest_; }
  // The edit distance to `name()`, or the largest size_t if no name was considered.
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
