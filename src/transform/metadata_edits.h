// --metadata and --remove-metadata: the keys that the user sets and removes.
#pragma once

#include <span>
#include <unordered_set>

#include "tensorferry/edit.h"

namespace ferry {

// Returns an edit that removes `key`. It lets a removal reach the stages that add keys of their own.
MetadataEdit removal_of(std::string key);

// Throws std::invalid_argument if an edit's text is not a value of its type.
void apply_edits(Metadata& metadata, std::span<const MetadataEdit> edits);

// Whether an edit sets `key`.
bool is_edited(std::span<const MetadataEdit> edits, std::string_view key);

// Returns the string that the last edit of `key` sets it to, or an empty string if there is none.
std::string text_given_for(std::span<const MetadataEdit> edits, std::string_view key);

// Reads a text file that an option names. It drops a byte-order mark, and throws FormatError for binary data.
std::string read_text(const Source& file, const Limits& limits);

// Lists the changed and the removed keys in their old order, and then the new keys.
std::vector<EditReport::Change> changes_between(const Metadata& before, const Metadata& after);

// The globs of --remove-metadata, which must outlive this object.
class KeyGlobs {
 public:
  explicit KeyGlobs(std::span<const std::string> globs) : globs_(globs) {}

  bool empty() const { return globs_.empty(); }
  bool matches(std::string_view key);
  // Warns about each glob that has matched no key so far.
  void warn_of_unmatched(const WarningHandler& on_warning) const;

 private:
  std::span<const std::string> globs_;
  std::unordered_set<std::string_view> matched_;
};

}  // namespace ferry
