// One interface to files and folders, whether they are local or behind a URL.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorferry/archive.h"

namespace ferry {

// A thread-safe tree of files: the file system, a web server, a bucket or a repository. Paths are separated by slashes.
class Store {
 public:
  virtual ~Store() = default;

  // Returns the name that messages use for `path`.
  virtual std::string name_of(const std::string& path) const = 0;
  virtual bool is_file(const std::string& path) const = 0;
  virtual bool is_folder(const std::string& path) const = 0;
  // Returns whether `is_file` is false only because the server denied access, so that the file may exist after all.
  virtual bool is_withheld(const std::string& /*path*/) const { return false; }
  // Returns the names in a folder, sorted, or nullopt if the store cannot list folders.
  virtual std::optional<std::vector<std::string>> list(const std::string& path) const = 0;
  virtual std::shared_ptr<const Source> open(const std::string& path) const = 0;
  // Hints that these paths are about to be opened or tested, so that a remote store can request them in parallel.
  virtual void expect(const std::vector<std::string>& /*paths*/) const {}
};

// A path in a Store. The path need not exist.
class Place {
 public:
  // Makes a place in the local file system.
  explicit Place(std::string_view path);
  Place(std::shared_ptr<const Store> store, std::string path) : store_(std::move(store)), path_(std::move(path)) {}

  bool is_local() const;
  std::string name() const { return store_->name_of(path_); }
  // Returns `name()`, but as an absolute path if the place is local.
  std::string full_name() const;
  std::string file_name() const;
  Place parent() const;
  // Appends a relative path. If that path comes from a file, the caller must have checked it with `path_inside`.
  Place operator/(std::string_view relative) const;

  // Locally, anything that is not a folder counts as a file.
  bool is_file() const { return store_->is_file(path_); }
  bool is_folder() const { return store_->is_folder(path_); }
  bool is_withheld() const { return store_->is_withheld(path_); }
  std::optional<std::vector<std::string>> list() const { return store_->list(path_); }
  // Lists the folder. If the store cannot list, returns those names in `likely` that exist there as files.
  std::vector<std::string> list_or_try(const std::vector<std::string>& likely) const;
  std::shared_ptr<const Source> open() const { return store_->open(path_); }
  void expect(const std::vector<std::string>& names) const;

  // Other files that the user's URL covers but that will not be read, such as an Ollama model's vision projector.
  std::vector<Skipped> skipped;

 private:
  std::shared_ptr<const Store> store_;
  std::string path_;
};

}  // namespace ferry
