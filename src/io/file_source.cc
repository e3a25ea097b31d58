// A local file as a Source. After every read, the file's size and modification time are checked again, so that a file
// which another program rewrites gives an error, and never a mixture of old and new values.

#include "base/fail.h"
#include "base/file_system.h"
#include "tensorferry/io.h"

namespace ferry {
namespace {

class FileSource final : public Source {
 public:
  // If `path` is given and the process is short of descriptors, the file is closed now and reopened for each read.
  FileSource(File file, const std::string& path) : name_(file.label()), state_(file.settled_state()) {
    if (!file.is_regular()) {
      fail_in<UnsupportedError>(*this,
                                "not a regular file; save the data to a file first, since it is read at offsets");
    }
    if (!path.empty() && file.is_near_descriptor_limit()) {
      path_ = absolute_path(path);
    } else {
      file_ = std::move(file);
    }
  }

  std::string name() const override { return name_; }
  uint64_t size() const override { return state_.size; }
  std::string version() const override { return fmt::format("{} {}", state_.size, state_.modified); }

  void read(uint64_t offset, std::span<std::byte> out) const override { read_rows(offset, out.size(), 0, out); }

  // The file's state is checked once for all the rows, since the check costs as much as reading a short row.
  void read_rows(uint64_t offset, uint64_t width, uint64_t pitch, std::span<std::byte> out) const override {
    with_file([&](const File& file) {
      for (; !out.empty(); out = out.subspan(width), offset += pitch) {
        if (file.read(offset, out.first(width)) != width) fail_shrunk(file.state().size);
      }
    });
  }

  std::shared_ptr<std::byte> map(uint64_t offset, uint64_t size) const override {
    const uint64_t lead = offset % mapping_alignment();
    std::shared_ptr<Pages> pages;
    with_file([&](const File& file) {
      // Windows refuses to map past the end, with an error that does not say so.
      if (const uint64_t size_now = file.state().size; size_now < offset + size) fail_shrunk(size_now);
      pages = std::make_shared<Pages>(file.map(offset - lead, lead + size));
    });
    return {pages, pages->data() + lead};
  }

 private:
  // The system updates a file's time before it changes the bytes, so a check after the read misses no write.
  template <class Use>
  void with_file(Use use) const {
    const std::optional<File> reopened = file_ ? std::nullopt : std::optional(File::open(path_, name_));
    const File& file = file_ ? *file_ : *reopened;
    use(file);
    const FileState now = file.state();
    if (now.id == state_.id && now.size < state_.size) fail_shrunk(now.size);
    if (now != state_)
      fail_in<Error>(*this, "the file has changed since it was opened; open it again once it is complete");
  }

  [[noreturn]] void fail_shrunk(uint64_t size) const {
    fail_in<TruncatedError>(*this, "truncated while it was being read: it had {} bytes, and now has {}", state_.size,
                            size);
  }

  std::string name_;
  FileState state_;
  std::optional<File> file_;
  std::string path_;  // Set only if `file_` is empty.
};

}  // namespace

std::shared_ptr<const Source> file_source(const std::string& path) {
  return std::make_shared<FileSource>(File::open(path), path);
}

std::shared_ptr<const Source> file_source(int descriptor, const std::string& name) {
  return std::make_shared<FileSource>(File::duplicate(descriptor, name), "");
}

}  // namespace ferry
