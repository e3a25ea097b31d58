#pragma once

#include <map>
#include <string>

#include "base/system.h"
#include "tensorferry/io.h"

namespace ferry {

// Writes a file that takes its name only on commit. Until then it has no name, so that not even a kill leaves it
// behind; where the system has no such files it has a hidden one, which the destructor removes.
class FileSink final : public Sink {
 public:
  struct Options {
    bool sync = false;  // A file that replaces another is synced anyway.
    bool allow_unnamed = true;
    std::string label = {};  // What messages call it, if not its path.
    Withheld withheld = 0;   // A file that replaces another keeps that one's permissions instead.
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

 private:
  File create(const std::string& label, const Options& options);

  std::string path_;
  std::string temporary_path_;  // Empty while the file has no name, and after the commit.
  bool sync_;
  File file_;
};

// The files that a job reads, none of which it may write.
class ProtectedFiles {
 public:
  // `role` is a constant text, such as "the source".
  void add(std::span<const std::string> paths, std::string_view role);
  bool has(const std::string& path) const;
  // Throws Error if it is one of them, under any name.
  void refuse(const std::string& path) const;

 private:
  std::map<FileId, std::string_view> roles_;
};

// Throws unless a FileSink could take the name `path`: its folder exists, and it is absent or a writable regular file.
void check_replaceable(const std::string& path);

}  // namespace ferry
