#include "transform/filter.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/names.h"
#include "base/workers.h"
#include "tensor/archive_details.h"
#include "tensorferry/load.h"

namespace ferry {
namespace {

// Returns the tensors that `names` selects, and changes `shard_starts` to positions in the result.
TensorList selected(const TensorList& tensors, NameFilter& names, std::vector<size_t>& shard_starts) {
  TensorList chosen;
  auto next_shard = shard_starts.begin();
  size_t index = 0;
  for (const Tensor& tensor : tensors) {
    for (; next_shard != shard_starts.end() && *next_shard <= index; ++next_shard) *next_shard = chosen.size();
    ++index;
    if (names.selects(tensor.name())) chosen.add(tensor);
  }
  shard_starts.erase(next_shard, shard_starts.end());
  return chosen;
}

}  // namespace

NameFilter::Globs::Globs(std::span<const std::string> given) : all(given) {
  for (const std::string& glob : all) {
    if (glob.find_first_of("*?[") == std::string::npos) {
      names.insert(glob);
    } else {
      patterns.push_back(glob);
    }
  }
}

bool NameFilter::Globs::matches(std::string_view name) {
  const auto plain = names.find(name);
  bool found = plain != names.end();
  if (found) matched.insert(*plain);
  for (const std::string_view pattern : patterns) {
    if ((found && matched.contains(pattern)) || !glob_matches(pattern, name)) continue;
    matched.insert(pattern);
    found = true;
  }
  return found;
}

NameFilter::NameFilter(std::span<const std::string> include, std::span<const std::string> exclude)
    : include_(include), exclude_(exclude) {}

bool NameFilter::selects(std::string_view name, std::span<const std::string> other_names) {
  if (!include_.patterns.empty() || !exclude_.patterns.empty()) poll_this_thread();
  const auto matches = [&](Globs& globs) {
    bool found = globs.matches(name);
    for (const std::string& other : other_names) found = globs.matches(other) || found;
    return found;
  };
  const bool included = include_.all.empty() || matches(include_);
  return !matches(exclude_) && included;
}

void NameFilter::warn_of_unmatched(const WarningHandler& on_warning) const {
  for (const Globs* globs : {&include_, &exclude_}) {
    for (const std::string& glob : globs->all) {
      if (!globs->matched.contains(glob)) warn(on_warning, "the glob {} matches no tensor", quote(glob));
    }
  }
}

Archive filter(const Archive& source, const std::vector<std::string>& include, const std::vector<std::string>& exclude,
               const WarningHandler& on_warning) {
  Archive chosen{.format = source.format,
                 .metadata = source.metadata,
                 .attachments = source.attachments,
                 .unread_files = source.unread_files,
                 .files = source.files,
                 .details = source.details};
  NameFilter names(include, exclude);
  ArchiveDetails& details = edit_details(chosen);
  details.companions.clear();
  details.other_parts = nullptr;
  chosen.tensors =
      include.empty() && exclude.empty() ? source.tensors : selected(source.tensors, names, details.shard_starts);
  std::vector<Skipped> skipped = source.skipped;
  std::erase_if(skipped, [&](const Skipped& other) { return !names.selects(other.name); });
  names.warn_of_unmatched(on_warning);
  warn_of_skipped(skipped, on_warning);
  return chosen;
}

void fail_as_none_selected(std::string_view example) {
  fail<Error>("--include and --exclude leave no tensor; globs match whole names, such as {}", quote(example));
}

void refuse_skipped(const Archive& source, std::span<const std::string> include, std::span<const std::string> exclude) {
  NameFilter names(include, exclude);
  for (const Skipped& other : source.skipped) {
    if (other.holds_values && names.selects(other.name))
      inexact(Leniency(), "{} would be left out, as {}; --exclude it to do without", quote(other.name),
              printable(other.reason));
  }
}

void warn_of_skipped(const std::vector<Skipped>& skipped, const WarningHandler& on_warning) {
  std::map<std::string_view, std::vector<std::string>> by_reason;
  for (const Skipped& other : skipped) by_reason[other.reason].push_back(other.name);
  for (const auto& [reason, names] : by_reason)
    warn(on_warning, "left out, as {}: {}", printable(reason), quote_some(names));
}

}  // namespace ferry
