// Files and folders, wherever they are kept.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorferry/io.h"

namespace ferry {

// A tree of files: the file system, a web server, a bucket, a repository. Its paths have slashes. It is thread-safe.
class Store {
 public:
  virtual ~Store() = default;

  // What messages call the path.
  virtual std::string name_of(const std::string& path) const = 0;
  virtual bool is_file(const std::string& path) const = 0;
  virtual bool is_folder(const std::string& path) const = 0;
  // Whether it does not count as a file only because the store refuses to tell.
  virtual bool is_withheld(const std::string& /*path*/) const { return false; }
  // The names in a folder, sorted. Empty if the store does not tell.
  virtual std::optional<std::vector<std::string>> list(const std::string& path) const = 0;
  virtual std::shared_ptr<const Source> open(const std::string& path) const = 0;
  // These are about to be opened or looked for, one after another.
  virtual void expect(const std::vector<std::string>& /*paths*/) const {}
};

// A path in a store, whether or not anything is there.
class Place {
 public:
  // In the file system.
  explicit Place(std::string path);
  Place(std::shared_ptr<const Store> store, std::string path) : store_(std::move(store)), path_(std::move(path)) {}

  bool is_local() const;
  std::string name() const { return store_->name_of(path_); }
  // The same, but from the root for a local one.
  std::string full_name() const;
  std::string file_name() const;
  Place parent() const;
  // The caller has checked that a name from a file stays inside.
  Place operator/(std::string_view relative) const;

  // Locally, anything that is not a folder counts as a file.
  bool is_file() const { return store_->is_file(path_); }
  bool is_folder() const { return store_->is_folder(path_); }
  bool is_withheld() const { return store_->is_withheld(path_); }
  std::optional<std::vector<std::string>> list() const { return store_->list(path_); }
  // The listing, or where there is none, those of `likely` that are files in this folder.
  std::vector<std::string> list_or_try(const std::vector<std::string>& likely) const;
  std::shared_ptr<const Source> open() const { return store_->open(path_); }
  void expect(const std::vector<std::string>& names) const;

 private:
  std::shared_ptr<const Store> store_;
  std::string path_;
};

}  // namespace ferry
