#pragma once

#include <map>
#include <string>

#include "base/system.h"
#include "tensorferry/io.h"

namespace ferry {

// Writes a file that appears at its path only on commit. Until then the file is nameless, so that not even a kill
// leaves it behind. Where the system has no nameless files, it has a hidden name, and the destructor removes it.
class FileSink final : public Sink {
 public:
  struct Options {
    bool sync = false;  // Flushes to the disk. A file that replaces another is always flushed.
    bool allow_unnamed = true;
    std::string label = {};  // The name for messages, if that is not the path.
    Withheld withheld = 0;   // Permission bits to clear. A file that replaces another keeps the old permissions.
    // The file starts as a clone of this one, where the system clones only whole files.
    const File* clone_of = nullptr;
  };

  FileSink(const std::string& path, const Options& options);
  ~FileSink() override;
  FileSink(const FileSink&) = delete;
  FileSink& operator=(const FileSink&) = delete;

  void reserve(uint64_t size) override { file_.allocate(size); }
  void write(uint64_t offset, std::span<const std::byte> bytes) override;
  void truncate(uint64_t size) { file_.truncate(size); }
  void flush() override;
  void commit() override;

  const File& file() const { return file_; }
  bool is_clone() const { return is_clone_; }

 private:
  File create(const std::string& label, const Options& options);

  std::string path_;
  std::string temporary_path_;  // Empty while the file has no name, and after the commit.
  bool sync_;
  bool is_clone_ = false;
  File file_;
};

// A job's input files, which the job must not overwrite.
class ProtectedFiles {
 public:
  // `role` describes the files in messages, such as "the source". It must outlive this object.
  void add(std::span<const std::string> paths, std::string_view role);
  bool has(const std::string& path) const;
  // Throws Error if `path` is a protected file, or any link to one.
  void refuse(const std::string& path) const;

 private:
  std::map<FileId, std::string_view> roles_;
};

// Throws unless a FileSink could write `path`: the folder must exist, and any file there must be regular, writable
// and free to be replaced.
void check_replaceable(const std::string& path);

}  // namespace ferry
