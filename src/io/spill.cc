#include "io/spill.h"

#include <cstdlib>
#include <filesystem>

#include "base/fail.h"
#include "io/paths.h"

namespace ferry {
namespace {

File create_spill_file() {
  const char* variable = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): the library never sets one.
  const std::string folder = variable != nullptr && *variable != '\0' ? variable
                             : is_writable("/var/tmp")                ? "/var/tmp"
                                                                      : "/tmp";
  const std::string label = fmt::format("a temporary file in {} (TMPDIR chooses the folder)", folder);
  if (std::optional<File> unnamed = File::create_unnamed(folder, label)) return std::move(*unnamed);

  const std::string path = temporary_path_in(folder);
  File file = File::create(path, label);
  std::filesystem::remove(path);
  return file;
}

}  // namespace

Spill::Spill(uint64_t size) : file_(create_spill_file()), size_(size) { file_.allocate(size); }

void Spill::read(uint64_t offset, std::span<std::byte> out) const {
  if (file_.read(offset, out) != out.size()) fail_system(make_error_code(std::errc::io_error), "read", name());
}

}  // namespace ferry
