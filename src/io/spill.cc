#include "io/spill.h"

#include <algorithm>

#include "base/fail.h"
#include "base/scratch.h"
#include "io/paths.h"

namespace ferry {
namespace {

constexpr uint64_t kPieceBytes = 1 << 20;

File create_spill_file() {
  std::string folder = portable_path(environment_variable("TMPDIR"));
  if (folder.empty()) folder = temporary_folder();
  const std::string label = fmt::format("a temporary file in {} (TMPDIR chooses the folder)", folder);
  if (std::optional<File> unnamed = File::create_unnamed(folder, label, kOwnerOnly)) return std::move(*unnamed);

  const std::string path = temporary_path_in(folder);
  File file = File::create(path, label, kOwnerOnly);
  remove_tree(path);
  return file;
}

}  // namespace

Spill::Spill(uint64_t size, Room room) : size_(size) {
  if (size <= kPieceBytes) {
    memory_.resize(size);
  } else {
    file_ = create_spill_file();
    if (room == Room::kAtOnce) file_->allocate(size);
  }
}

std::shared_ptr<const Spill> Spill::of(const Source& source, uint64_t offset, uint64_t size, const Poll& poll) {
  auto spill = std::make_shared<Spill>(size);
  for (uint64_t done = 0; done < size; done += kPieceBytes) {
    if (poll) poll();
    const Scratch buffer(std::min(kPieceBytes, size - done));
    source.read(offset + done, buffer.bytes());
    spill->write(done, buffer.bytes());
  }
  return spill;
}

void Spill::write(uint64_t offset, std::span<const std::byte> bytes) {
  if (file_) return file_->write(offset, bytes);
  std::ranges::copy(bytes, memory_.data() + offset);
}

void Spill::read(uint64_t offset, std::span<std::byte> out) const {
  if (!file_) {
    std::copy_n(memory_.data() + offset, out.size(), out.data());
  } else if (file_->read(offset, out) != out.size()) {
    fail_system(make_error_code(std::errc::io_error), "read", name());
  }
}

}  // namespace ferry
