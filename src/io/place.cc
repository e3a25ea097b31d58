#include "io/place.h"

#include <algorithm>

#include "io/paths.h"

namespace ferry {
namespace {

class FileSystem final : public Store {
 public:
  std::string name_of(const std::string& path) const override { return path; }
  bool is_file(const std::string& path) const override { return path_exists(path) && !is_folder(path); }
  bool is_folder(const std::string& path) const override { return ferry::is_folder(path); }
  std::optional<std::vector<std::string>> list(const std::string& path) const override {
    return list_folder(path.empty() ? "." : path);
  }
  std::shared_ptr<const Source> open(const std::string& path) const override { return file_source(path); }
};

}  // namespace

Place::Place(std::string_view path) : Place(std::make_shared<FileSystem>(), portable_path(path)) {}

bool Place::is_local() const { return dynamic_cast<const FileSystem*>(store_.get()) != nullptr; }
std::string Place::full_name() const { return is_local() ? absolute_path(path_) : name(); }
std::string Place::file_name() const { return path_.substr(path_.rfind('/') + 1); }

Place Place::parent() const { return {store_, path_.substr(0, path_.rfind('/') + 1)}; }

Place Place::operator/(std::string_view relative) const {
  return {store_, path_ + (path_.empty() || path_.ends_with('/') ? "" : "/") + std::string(relative)};
}

std::vector<std::string> Place::list_or_try(const std::vector<std::string>& likely) const {
  if (std::optional<std::vector<std::string>> names = list()) return std::move(*names);
  expect(likely);
  std::vector<std::string> names = likely;
  std::erase_if(names, [this](const std::string& name) { return !(*this / name).is_file(); });
  std::ranges::sort(names);
  return names;
}

void Place::expect(const std::vector<std::string>& names) const {
  std::vector<std::string> paths;
  paths.reserve(names.size());
  for (const std::string& name : names) paths.push_back((*this / name).path_);
  store_->expect(paths);
}

}  // namespace ferry
