#include "base/posix/abandoned.h"

#include <fmt/format.h>

#include <cerrno>
#include <csignal>
#include <vector>

#include "base/file_system.h"
#include "base/text.h"

namespace ferry {
namespace {

constexpr std::string_view kStart = ".tensorferry-pid";
constexpr std::string_view kEnd = ".tmp";

bool is_abandoned(std::string_view name) {
  if (!name.starts_with(kStart) || !name.ends_with(kEnd)) return false;
  name.remove_prefix(kStart.size());
  const int process = parse_number<int>(name.substr(0, name.find('-'))).value_or(0);
  return process > 0 && ::kill(process, 0) != 0 && errno == ESRCH;
}

}  // namespace

std::string path_owned_by(int process, const std::string& folder) {
  return join_path(folder, fmt::format("{}{}-{:08x}{:08x}{}", kStart, process, random_number(), random_number(), kEnd));
}

void remove_abandoned_files(const std::string& folder) {
  std::vector<std::string> paths;
  visit_folder(folder, [&](std::string_view name) {
    if (is_abandoned(name)) paths.push_back(join_path(folder, name));
    return true;
  });
  for (const std::string& path : paths) try_remove(path);
}

}  // namespace ferry
