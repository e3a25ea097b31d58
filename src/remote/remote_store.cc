#include "remote/remote_store.h"

#include <algorithm>
#include <atomic>

#include "base/fail.h"
#include "base/workers.h"
#include "remote/http_source.h"

namespace ferry::remote {
namespace {

std::string without_slash(const std::string& path) {
  return path.substr(0, path.size() - (path.ends_with('/') ? 1 : 0));
}

}  // namespace

Place RemoteStore::place_in(const std::shared_ptr<RemoteStore>& store, const std::string& path,
                            const OpenOptions& options) {
  if (options.reads_all) store->eager_path_ = path;
  return {store, path};
}

bool RemoteStore::is_file(const std::string& path) const {
  if (path.empty() || path.ends_with('/')) return false;
  const std::optional<bool> listed = is_listed(path, "");
  return listed ? *listed : try_open(path).source != nullptr;
}

// Without a cached listing, a trailing slash or a Core ML package's extension marks a folder, which saves requests.
bool RemoteStore::is_folder(const std::string& path) const {
  if (path.empty()) return true;
  if (const std::optional<bool> listed = is_listed(without_slash(path), "/")) return *listed;
  if (path.ends_with('/') || path.ends_with(".mlpackage") || path.ends_with(".mlmodelc")) return true;
  if (is_file(path)) return false;
  try {
    const std::shared_ptr<const Names> names = names_in(path);
    return names && !names->empty();
  } catch (const RemoteError& error) {
    if (error.status() / 100 != 4) throw;
    return false;  // Opening the path as a file will report the error.
  }
}

bool RemoteStore::is_withheld(const std::string& path) const {
  return is_listed(path, "").value_or(true) && try_open(path).withheld;
}

std::optional<std::vector<std::string>> RemoteStore::list(const std::string& path) const {
  const std::shared_ptr<const Names> names = names_in(path);
  if (!names) return std::nullopt;
  Names plain;
  for (const std::string& name : *names) plain.insert(without_slash(name));
  return std::vector(plain.begin(), plain.end());
}

std::shared_ptr<const Source> RemoteStore::open(const std::string& path) const {
  const Opened opened = try_open(path);
  if (opened.absence) std::rethrow_exception(opened.absence);
  return opened.source;
}

void RemoteStore::expect(const std::vector<std::string>& paths) const {
  constexpr unsigned kAtOnce = 16;
  std::atomic<size_t> next = 0;
  run_workers(worker_count(kAtOnce, paths.size()), {}, [&](const Poll& poll) {
    for (size_t i = next++; i < paths.size(); i = next++) {
      poll();
      if (is_listed(paths[i], "").value_or(true) && try_open(paths[i]).absence && paths.size() > 4 * kAtOnce)
        next = paths.size();  // Stops early: a long list names shards, and one missing shard fails the job anyway.
    }
  });
}

void RemoteStore::add_name(std::string_view path, std::string_view prefix, Names& names) {
  if (!path.starts_with(prefix)) return;
  path.remove_prefix(prefix.size());
  const std::string_view name = path.substr(0, path.find('/'));
  if (name.empty() || name == "." || name == ".." || name.find_first_of(std::string_view("\\\0", 2)) != name.npos)
    return;
  names.emplace(path.substr(0, name.size() + 1));
}

void RemoteStore::check_listing_ends(const std::string& prefix, const Names& names, size_t pages, bool repeats) const {
  constexpr size_t kMostNames = 100'000;
  constexpr size_t kMostPages = 2'000;
  if (!repeats && names.size() <= kMostNames && pages <= kMostPages) return;
  fail<LimitError>("{}: the listing does not end within {} names or {} pages; give the weights' file",
                   printable(name_of(prefix)), with_commas(kMostNames), with_commas(kMostPages));
}

RemoteStore::Opened RemoteStore::try_open(const std::string& path) const {
  std::unique_lock lock(mutex_);
  if (const auto known = opened_.find(path); known != opened_.end()) return known->second;
  lock.unlock();
  Opened opened;
  try {
    opened.source = open_anew(path, path == eager_path_ ? kEagerRequest : kHeaderRequest);
  } catch (const HttpError& error) {
    const int status = error.status();
    opened.withheld = (status == 400 || status == 401 || status == 403) && may_hide_absence(error.response());
    if (!opened.withheld && status != 404 && status != 410) throw;
    opened.absence = std::current_exception();
  } catch (const RemoteError& error) {
    if (error.status() != 404) throw;
    opened.absence = std::current_exception();
  }
  lock.lock();
  return opened_.emplace(path, std::move(opened)).first->second;
}

std::shared_ptr<const RemoteStore::Names> RemoteStore::names_in(const std::string& path) const {
  const std::string prefix = path.empty() || path.ends_with('/') ? path : path + '/';
  std::unique_lock lock(mutex_);
  if (const auto known = listings_.find(prefix); known != listings_.end()) return known->second;
  lock.unlock();
  std::shared_ptr<const Names> names = list_anew(prefix);
  lock.lock();
  return listings_.emplace(prefix, std::move(names)).first->second;
}

std::optional<bool> RemoteStore::is_listed(const std::string& path, std::string_view ending) const {
  if (lists_for_free()) names_in(path.substr(0, path.rfind('/') + 1));
  const std::string wanted = path + std::string(ending);
  const std::lock_guard lock(mutex_);
  // Finds the nearest ancestor folder with a cached listing. The parent's listing gives the answer. A more distant
  // ancestor's can only show that the path is absent, by lacking the path's next component.
  for (std::string step = wanted; !step.empty();) {
    const size_t start = without_slash(step).rfind('/') + 1;
    if (const auto known = listings_.find(step.substr(0, start)); known != listings_.end() && known->second) {
      const bool found = known->second->contains(step.substr(start));
      return found && step != wanted ? std::nullopt : std::optional(found);
    }
    step.resize(start);
  }
  return std::nullopt;
}

}  // namespace ferry::remote
