#include "remote/remote_store.h"

#include <algorithm>
#include <atomic>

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

// With no listing to ask, the name has to tell.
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
    return false;  // Opening it as a file says why.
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
        next = paths.size();  // A long list is of shards, and the first that is missing ends the job.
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

// A bucket that may not be listed answers 403 for a key that it lacks, and another file's signature gets 400 to 403.
RemoteStore::Opened RemoteStore::try_open(const std::string& path) const {
  std::unique_lock lock(mutex_);
  if (const auto known = opened_.find(path); known != opened_.end()) return known->second;
  lock.unlock();
  Opened opened;
  try {
    opened.source = open_anew(path, path == eager_path_ ? kEagerRequest : kHeaderRequest);
  } catch (const RemoteError& error) {
    const int status = error.status();
    opened.withheld = status == 400 || status == 401 || status == 403;
    if (!opened.withheld && status != 404 && status != 410) throw;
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
  const size_t start = path.rfind('/') + 1;
  const std::lock_guard lock(mutex_);
  const auto known = listings_.find(path.substr(0, start));
  if (known == listings_.end() || !known->second) return std::nullopt;
  return known->second->contains(path.substr(start).append(ending));
}

}  // namespace ferry::remote
