#include "report/describe_metadata_diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/names.h"
#include "base/text.h"
#include "report/findings.h"
#include "report/json_text.h"
#include "report/table.h"
#include "report/value_text.h"

namespace ferry {
namespace {

using MetadataEntry = Diff::MetadataEntry;

constexpr std::string_view kHiddenValue = "hidden, as it may hold a credential";

std::string label_of(const MetadataEntry& entry, bool all) {
  constexpr size_t kMostCharacters = 200;
  const std::string label = entry.file + (entry.file.empty() || entry.key.empty() ? "" : ": ") + entry.key;
  const std::string_view shown = all ? std::string_view(label) : first_code_points(label, kMostCharacters);
  return printable(shown) + (shown.size() < label.size() ? "..." : "");
}

// Whether a value of this type is given by its size.
bool is_given_by_size(std::string_view type) { return type == "file" || type == "object" || type == "array"; }

std::string value_text(std::string_view type, const std::optional<Value>& value, bool all) {
  if (!value) return type == "null" ? "null" : "";
  if (!is_given_by_size(type)) return all ? value->to_json() : shortened(*value);
  const uint64_t size = *value->get_if<uint64_t>();
  return type == "file" ? count_of(size, "byte") : count_of(size, "item");
}

// Returns `text` in quotes. Unless `all` is set, a long text is cut to the part around its first difference from
// `other`. A JSON string would not do, since it shows all bytes that are not UTF-8 alike.
std::string excerpt(std::string_view text, std::string_view other, bool all) {
  constexpr size_t kMostCharacters = 80;
  constexpr size_t kBytesBefore = 30;
  const auto is_short = [](std::string_view one) {
    return first_code_points(one, kMostCharacters).size() == one.size();
  };
  const auto common = static_cast<size_t>(std::ranges::mismatch(text, other).in1 - text.begin());
  size_t start = all || (is_short(text) && is_short(other)) ? 0 : common - std::min(common, kBytesBefore);
  for (int i = 0; i < 3 && start != 0 && (text[start] & 0xC0) == 0x80; ++i) --start;
  const std::string_view shown = all ? text : first_code_points(text.substr(start), kMostCharacters);
  return fmt::format("{}\"{}\"{}", start != 0 ? "..." : "",
                     printable(replace_all(replace_all(shown, "\\", "\\\\"), "\"", "\\\"")),
                     start + shown.size() < text.size() ? "..." : "");
}

// Adds the rows of one key that both sides have to a table whose columns are the key, the side and a text.
class ChangedKey {
 public:
  ChangedKey(const MetadataEntry& entry, bool all, Table& table)
      : entry_(entry),
        all_(all),
        table_(table),
        label_(label_of(entry, all)),
        a_{"A", entry.type_a, entry.a, &Diff::Change::start_a, &Diff::Change::count_a},
        b_{"B", entry.type_b, entry.b, &Diff::Change::start_b, &Diff::Change::count_b} {}

  void add_rows() {
    if (entry_.hidden) return add_row("", std::string(kHiddenValue));
    if (a_.text() != nullptr && b_.text() != nullptr) return add_texts();
    if (a_.size() && b_.size() && !(is_short_list(*a_.value) && is_short_list(*b_.value))) return add_lists();
    if (a_.type == b_.type && is_given_by_size(a_.type) && a_.value == b_.value)
      return add_row("", fmt::format("{} on each side, with different contents", value_text(a_.type, a_.value, all_)));
    for (const Side* side : {&a_, &b_})
      add_row(side->name, value_text(side->type, side->value, all_) + type_note(*side));
  }

 private:
  static constexpr uint64_t kMostShown = 3;  // The changes of a key, and the items of a change on each side.

  struct Side {
    std::string_view name;
    const std::string& type;
    const std::optional<Value>& value;
    uint64_t Diff::Change::*start;
    uint64_t Diff::Change::*count;
    std::vector<std::string_view> lines = {};

    const std::string* text() const { return value ? value->get_if<std::string>() : nullptr; }
    std::optional<size_t> size() const { return value ? item_count(*value) : std::nullopt; }
  };

  // Whether `shortened` shows all of the array, and shows it exactly.
  static bool is_short_list(const Value& array) {
    const std::string text = shortened(array);
    return array.type_name() != "array[]" && text.find("...") == std::string::npos &&
           text.find("\uFFFD") == std::string::npos;
  }

  void add_row(std::string_view side, std::string text) {
    table_.add({std::exchange(label_, ""), std::string(side), std::move(text)});
  }

  std::string type_note(const Side& side) const {
    return a_.type == b_.type || side.type == "null" ? "" : fmt::format(" ({})", side.type);
  }

  void add_texts() {
    if (entry_.changes.empty()) {
      add_row(a_.name, excerpt(*a_.text(), *b_.text(), all_));
      return add_row(b_.name, excerpt(*b_.text(), *a_.text(), all_));
    }
    for (Side* side : {&a_, &b_}) side->lines = lines_of(*side->text());
    add_changes("line");
  }

  void add_lists() {
    uint64_t differing = 0;
    for (const Diff::Change& change : entry_.changes) differing += change.count_a;
    if (a_.type == b_.type && a_.size() == b_.size()) {
      add_row("", fmt::format("differs in {} of {}", with_commas(differing), count_of(*a_.size(), "item")));
    } else {
      for (const Side* side : {&a_, &b_}) add_row(side->name, count_of(*side->size(), "item") + type_note(*side));
      if (entry_.changes.empty()) add_row("", "only the type differs");
    }
    add_changes("item");
  }

  void add_changes(std::string_view noun) {
    uint64_t left_out = 0;
    for (size_t i = 0; i < entry_.changes.size(); ++i) {
      const Diff::Change& change = entry_.changes[i];
      const uint64_t longer = std::max(change.count_a, change.count_b);
      const uint64_t shown = all_ ? longer : i < kMostShown ? std::min(longer, kMostShown) : 0;
      for (uint64_t k = 0; k < std::min(shown, change.count_a); ++k) add_row(a_.name, piece(a_, b_, change, k));
      for (uint64_t k = 0; k < std::min(shown, change.count_b); ++k) add_row(b_.name, piece(b_, a_, change, k));
      left_out += longer - shown;
    }
    if (left_out != 0)
      add_row("", fmt::format("and {}; --all lists them", count_of(left_out, fmt::format("more {}", noun))));
  }

  // Describes line or item `k` of a change. Its counterpart is the one at the same place in the other side's run.
  std::string piece(const Side& own, const Side& other, const Diff::Change& change, uint64_t k) const {
    const uint64_t index = change.*own.start + k;
    const uint64_t other_index = change.*other.start + k;
    const bool has_counterpart = k < change.*other.count;
    if (own.text() != nullptr) {
      return fmt::format("line {}: {}", index + 1,
                         excerpt(own.lines[index], has_counterpart ? other.lines[other_index] : "", all_));
    }
    const Value item = item_at(*own.value, index);
    const Value counterpart = has_counterpart ? item_at(*other.value, other_index) : Value(std::string());
    const auto* text = item.get_if<std::string>();
    const auto* other_text = counterpart.get_if<std::string>();
    if (text != nullptr)
      return fmt::format("[{}] {}", index, excerpt(*text, other_text != nullptr ? *other_text : "", all_));
    return fmt::format("[{}] {}{}", index, value_text("", item, all_),
                       item_count(item) ? fmt::format(" ({})", item.type_name()) : "");
  }

  const MetadataEntry& entry_;
  bool all_;
  Table& table_;
  std::string label_;  // Only the key's first row has it.
  Side a_;
  Side b_;
};

void add_lone_key(const MetadataEntry& entry, bool all, Table& table) {
  const std::string& type = entry.only_in_a() ? entry.type_a : entry.type_b;
  table.add({label_of(entry, all), type,
             entry.hidden ? std::string(kHiddenValue) : value_text(type, entry.only_in_a() ? entry.a : entry.b, all)});
}

std::string json_change(const Diff::Change& change) {
  return fmt::format(R"({{"start_a": {}, "count_a": {}, "start_b": {}, "count_b": {}}})", change.start_a,
                     change.count_a, change.start_b, change.count_b);
}

}  // namespace

std::string describe_metadata_diff(const Diff& diff, bool all) {
  const auto add_lone = [&](const MetadataEntry& entry, Table& table) { add_lone_key(entry, all, table); };
  const auto add_changed = [&](const MetadataEntry& entry, Table& table) { ChangedKey(entry, all, table).add_rows(); };
  const auto is_changed = [](const MetadataEntry& entry) { return !entry.only_in_a() && !entry.only_in_b(); };
  const Table table("lll");
  return findings("Metadata only in A", table, diff.metadata, all, &MetadataEntry::only_in_a, add_lone) +
         findings("Metadata only in B", table, diff.metadata, all, &MetadataEntry::only_in_b, add_lone) +
         findings("Changed metadata", table, diff.metadata, all, is_changed, add_changed);
}

std::string json_metadata_entry(const MetadataEntry& entry) {
  const auto value = [](const std::optional<Value>& one) { return one ? one->to_json() : "null"; };
  std::string changes;
  for (const Diff::Change& change : entry.changes) (changes += changes.empty() ? "" : ", ") += json_change(change);
  return fmt::format(
      R"({{"key": {}, "file": {}, "type_a": {}, "type_b": {}, "hidden": {}, "changes": [{}], "a": {}, "b": {}}})",
      json_string(entry.key), json_string_or_null(entry.file), json_string_or_null(entry.type_a),
      json_string_or_null(entry.type_b), entry.hidden, changes, value(entry.a), value(entry.b));
}

}  // namespace ferry
