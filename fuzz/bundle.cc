#include "bundle.h"

#include <map>
#include <set>

#include "base/bytes.h"
#include "base/fail.h"
#include "io/sources.h"

namespace ferry::fuzz {
namespace {

constexpr std::string_view kMark = "\n==> ";
constexpr size_t kLargestFile = 1 << 20;

class BundleStore final : public Store {
 public:
  explicit BundleStore(const std::vector<BundledFile>& files) {
    for (const BundledFile& file : files) {
      std::vector<std::byte> bytes(std::max(file.size, file.contents.size()));
      std::ranges::copy(bytes_of(file.contents), bytes.begin());
      files_[file.name] = relabelled(memory_source(std::move(bytes)), file.name, "");
    }
  }

  std::string name_of(const std::string& path) const override { return path; }
  bool is_file(const std::string& path) const override { return files_.contains(path); }
  bool is_folder(const std::string& path) const override { return path.empty() || !list(path)->empty(); }

  std::optional<std::vector<std::string>> list(const std::string& path) const override {
    const std::string start = path.empty() || path.ends_with('/') ? path : path + '/';
    std::set<std::string> names;
    for (const auto& [name, source] : files_) {
      if (name.starts_with(start)) names.insert(name.substr(start.size(), name.find('/', start.size()) - start.size()));
    }
    // No file system has such names, and remote stores leave them out of their listings.
    std::erase_if(names, [](const std::string& name) { return name.empty() || name.find('\0') != std::string::npos; });
    return std::vector(names.begin(), names.end());
  }

  std::shared_ptr<const Source> open(const std::string& path) const override {
    if (!is_file(path)) fail<Error>("there is no file {}", quote(path));
    return files_.at(path);
  }

 private:
  std::map<std::string, std::shared_ptr<const Source>> files_;
};

}  // namespace

std::vector<BundledFile> unbundle(std::string_view input) {
  std::vector<BundledFile> files;
  while (input.starts_with(kMark)) {
    input.remove_prefix(kMark.size());
    const size_t end = std::min(input.find(kMark), input.size());
    const std::string_view line = input.substr(0, std::min(input.find('\n'), end));
    const size_t space = std::min(line.rfind(' '), line.size());
    const size_t start = std::min(line.size() + 1, end);
    files.push_back({std::string(line.substr(0, space)),
                     std::min(parse_number<size_t>(trimmed(line.substr(space))).value_or(0), kLargestFile),
                     std::string(input.substr(start, end - start))});
    input.remove_prefix(end);
  }
  return files;
}

std::string bundle(const std::vector<BundledFile>& files) {
  std::string out;
  for (const BundledFile& file : files) out += fmt::format("{}{} {}\n{}", kMark, file.name, file.size, file.contents);
  return out;
}

Place folder_of(const std::vector<BundledFile>& files) { return {std::make_shared<BundleStore>(files), ""}; }

}  // namespace ferry::fuzz
