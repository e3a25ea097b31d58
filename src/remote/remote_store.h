#pragma once

#include <exception>
#include <map>
#include <mutex>
#include <set>

#include "io/place.h"
#include "remote/response.h"
#include "tensorferry/open.h"

namespace ferry::remote {

// The base class of stores behind URLs. Each lookup costs a request, so files and listings are cached, and testing for
// a file opens it. Paths are relative to the store's root, with no leading slash.
class RemoteStore : public Store {
 public:
  // Returns the place `path` in `store`. If the job will read all of that file, its first request is made large.
  static Place place_in(const std::shared_ptr<RemoteStore>& store, const std::string& path, const OpenOptions& options);

  bool is_file(const std::string& path) const final;
  bool is_folder(const std::string& path) const final;
  bool is_withheld(const std::string& path) const final;
  std::optional<std::vector<std::string>> list(const std::string& path) const final;
  std::shared_ptr<const Source> open(const std::string& path) const final;
  void expect(const std::vector<std::string>& paths) const final;

 protected:
  // The entries of a folder. The names of subfolders end in a slash.
  using Names = std::set<std::string>;

  virtual std::shared_ptr<const Source> open_anew(const std::string& path, uint64_t first_request) const = 0;
  // Lists the folder `prefix`, which is empty or ends in a slash. Returns null if the store cannot list it.
  virtual std::shared_ptr<const Names> list_anew(const std::string& /*prefix*/) const { return nullptr; }
  // Returns whether `list_anew` would need no request.
  virtual bool lists_for_free() const { return false; }
  // Returns whether this 400, 401 or 403 may be how the store answers for a missing file. If not, it is an error.
  virtual bool may_hide_absence(const Response& /*response*/) const { return true; }

  // Adds the first component of `path` after `prefix` to `names`, unless it could lead out of the folder.
  static void add_name(std::string_view path, std::string_view prefix, Names& names);
  // Throws LimitError if a listing has had too many names or pages, or if its pages repeat.
  void check_listing_ends(const std::string& prefix, const Names& names, size_t pages, bool repeats) const;

 private:
  struct Opened {
    std::shared_ptr<const Source> source;
    std::exception_ptr absence;
    bool withheld = false;
  };

  Opened try_open(const std::string& path) const;
  std::shared_ptr<const Names> names_in(const std::string& path) const;
  // Returns whether `path + ending` exists according to the cached listings, or nullopt if they do not show that.
  std::optional<bool> is_listed(const std::string& path, std::string_view ending) const;

  std::optional<std::string> eager_path_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, Opened> opened_;
  mutable std::map<std::string, std::shared_ptr<const Names>> listings_;
};

}  // namespace ferry::remote
