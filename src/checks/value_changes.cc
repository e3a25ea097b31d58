// Arrays are compared index by index, since an index is a token's id or a layer's number. The lines of a text, and two
// lists of strings that differ in length, are aligned first, so that an inserted item is one change. That uses the
// greedy algorithm of Eugene Myers' "An O(ND) Difference Algorithm and Its Variations", within a budget of steps.
#include "checks/value_changes.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>

#include "base/wide_double.h"
#include "report/value_text.h"
#include "tensor/value.h"

namespace ferry {
namespace {

using Changes = std::vector<Diff::Change>;
using Texts = std::span<const std::string_view>;

template <class T>
bool same_contents(const T& a, const T& b) {
  if constexpr (kIsVector<T>) {
    return std::ranges::equal(a, b, same_contents<typename T::value_type>);
  } else if constexpr (std::is_same_v<T, Value>) {
    return same_value(a, b);
  } else if constexpr (std::is_floating_point_v<T>) {
    return a == b ? std::signbit(a) == std::signbit(b) : std::isnan(a) && std::isnan(b);
  } else {
    return a == b;
  }
}

// Appends a change, or extends the last one if the two touch or the list is full.
void add_change(Changes& changes, const Diff::Change& next) {
  constexpr size_t kMostChanges = 100'000;
  if (changes.empty()) return changes.push_back(next);
  Diff::Change& last = changes.back();
  if (last.start_a + last.count_a != next.start_a && changes.size() < kMostChanges) return changes.push_back(next);
  last.count_a = next.start_a + next.count_a - last.start_a;
  last.count_b = next.start_b + next.count_b - last.start_b;
}

Changes changes_by_index(size_t size_a, size_t size_b, const std::function<bool(size_t)>& is_same) {
  Changes changes;
  const size_t shared = std::min(size_a, size_b);
  for (size_t i = 0; i < shared; ++i) {
    if (!is_same(i)) add_change(changes, {i, 1, i, 1});
  }
  if (size_a != size_b) add_change(changes, {shared, size_a - shared, shared, size_b - shared});
  return changes;
}

// Row d of Myers' table has a cell for each way to divide d edits into deletions and insertions. Cell i is for i
// deletions, and holds how many items of A the best such path has passed.
using EditRow = std::vector<size_t>;

// Whether the last edit of the path to cell `i` is an insertion. `before` is the previous row.
bool ends_in_insertion(const EditRow& before, size_t i) {
  return i == 0 || (i < before.size() && before[i - 1] < before[i]);
}

// Returns the edits of the path that ends in cell `i` of the row after `rows`.
Changes trace_edits(std::span<const EditRow> rows, size_t i) {
  Changes edits;
  for (size_t d = rows.size(); d-- > 0;) {
    const size_t deleted = ends_in_insertion(rows[d], i) ? 0 : 1;
    i -= deleted;
    edits.push_back({rows[d][i], deleted, rows[d][i] + d - 2 * i, 1 - deleted});
  }
  std::ranges::reverse(edits);
  return edits;
}

// Returns the fewest deletions and insertions that turn `a` into `b`, or nothing if finding them would take too long.
std::optional<Changes> shortest_edit(Texts a, Texts b) {
  constexpr size_t kMostEdits = 1024;
  const size_t most_steps = 256 * (a.size() + b.size());
  std::vector<EditRow> rows;
  for (size_t d = 0, steps = 0; d <= kMostEdits && steps <= most_steps; ++d) {
    EditRow row(d + 1);
    for (size_t i = 0; i <= d; ++i, ++steps) {
      size_t x = 0;
      if (d != 0) x = ends_in_insertion(rows.back(), i) ? rows.back()[i] : rows.back()[i - 1] + 1;
      size_t y = x + d - 2 * i;
      for (; x < a.size() && y < b.size() && a[x] == b[y]; ++x, ++y) ++steps;
      if (x >= a.size() && y >= b.size()) return trace_edits(rows, i);
      row[i] = x;
    }
    rows.push_back(std::move(row));
  }
  return std::nullopt;
}

Changes aligned_changes(Texts a, Texts b) {
  const auto start = static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  a = a.subspan(start);
  b = b.subspan(start);
  while (!a.empty() && !b.empty() && a.back() == b.back()) {
    a = a.first(a.size() - 1);
    b = b.first(b.size() - 1);
  }
  std::optional<Changes> edits = shortest_edit(a, b);
  if (!edits) edits = changes_by_index(a.size(), b.size(), [&](size_t i) { return a[i] == b[i]; });
  Changes changes;
  for (const Diff::Change& edit : *edits)
    add_change(changes, {start + edit.start_a, edit.count_a, start + edit.start_b, edit.count_b});
  return changes;
}

Changes changed_lines(std::string_view a, std::string_view b) {
  constexpr std::ptrdiff_t kMostLines = 1 << 20;  // A line's view is much larger than an empty line.
  const auto breaks = std::max(std::ranges::count(a, '\n'), std::ranges::count(b, '\n'));
  return breaks == 0 || breaks > kMostLines ? Changes() : aligned_changes(lines_of(a), lines_of(b));
}

template <class T>
Changes changed_items(const std::vector<T>& a, const std::vector<T>& b) {
  if constexpr (std::is_same_v<T, std::string>) {
    using Views = std::vector<std::string_view>;
    if (a.size() != b.size()) return aligned_changes(Views(a.begin(), a.end()), Views(b.begin(), b.end()));
  }
  return changes_by_index(a.size(), b.size(), [&](size_t i) { return same_contents<T>(a[i], b[i]); });
}

// Returns a function that gives the items of an array of numbers, or an empty function for any other value.
std::function<ExactNumber(size_t)> numbers_in(const Value& value) {
  const auto reader = []<class T>(const T& items) -> std::function<ExactNumber(size_t)> {
    if constexpr (kIsVector<T>) {
      if constexpr (std::is_arithmetic_v<typename T::value_type>)
        return [&items](size_t i) { return exact_number<typename T::value_type>(items[i]); };
    }
    return nullptr;
  };
  return std::visit(reader, value.variant());
}

// Compares two arrays of different types by their numbers. If either holds anything else, no item has an equal.
Changes changed_numbers(const Value& a, const Value& b) {
  const std::optional<size_t> size_a = item_count(a);
  const std::optional<size_t> size_b = item_count(b);
  if (!size_a || !size_b) return {};
  const auto own = numbers_in(a);
  const auto other = numbers_in(b);
  return changes_by_index(*size_a, *size_b, [&](size_t i) {
    return own && other && same_contents(own(i).rounded, other(i).rounded) && own(i).rest == other(i).rest;
  });
}

}  // namespace

bool same_value(const Value& a, const Value& b) {
  const auto equals_b = [&]<class T>(const T& own) {
    const T* other = b.get_if<T>();
    return other != nullptr && same_contents(own, *other);
  };
  return std::visit(equals_b, a.variant());
}

std::vector<Diff::Change> changes_between(const Value& a, const Value& b) {
  if (a.variant().index() != b.variant().index()) return changed_numbers(a, b);
  const auto against_b = [&]<class T>(const T& own) -> Changes {
    if constexpr (kIsVector<T>) {
      return changed_items(own, *b.get_if<T>());
    } else if constexpr (std::is_same_v<T, std::string>) {
      return changed_lines(own, *b.get_if<T>());
    } else {
      return {};
    }
  };
  return std::visit(against_b, a.variant());
}

}  // namespace ferry
