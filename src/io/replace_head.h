// Replaces the first bytes of a file with others, atomically, by writing a new file and renaming it over the old one.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "base/system.h"

namespace ferry {

// File systems share extents in whole blocks, so only bytes that move by a multiple of this size can be shared.
inline constexpr uint64_t kSharedBlockSize = 4096;

// The new start of a file.
struct NewHead {
  std::string bytes;
  uint64_t old_end;  // Where the part that is kept starts in the old file.
  uint64_t new_end;  // Where it starts in the new file. Zeros fill the space after `bytes`.
};

// A file that may be replaced, as it was when it was opened.
class OriginalFile {
 public:
  explicit OriginalFile(const std::string& path)
      : path_(path), file_(File::open(path)), state_(file_.settled_state()) {}

  uint64_t link_count() const { return file_.link_count(); }
  uint64_t size_with(const NewHead& head) const { return head.new_end + (state_.size - head.old_end); }

  // Replaces the file with one that has the same rest, holes, permissions and extended attributes. Returns how many
  // bytes the two share on the disk. Throws Error if the file has changed since it was opened. `on_progress` gets the
  // number of kept bytes that are done and their total, and may throw to cancel. This must be the last call, and the
  // caller must have closed the file everywhere else, since Windows may refuse to replace an open file.
  uint64_t replace_head(const NewHead& head, const std::function<void(uint64_t, uint64_t)>& on_progress);

 private:
  void check_unchanged() const;

  std::string path_;
  File file_;
  FileState state_;
};

}  // namespace ferry
