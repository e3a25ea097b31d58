// Walks a TIFF's directories (IFDs), and sorts them into pages and each page's subfiles: its overviews and masks.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/fail.h"
#include "formats/tiff/directory.h"

namespace ferry::tiff {

// Decides what happens when a directory after the first is damaged, such as an overview's, a mask's or a later page's.
// kRefuse rethrows the FormatError. kNote warns and records the error, so that the rest of the file can still be read.
class Damage {
 public:
  enum class Policy : uint8_t { kRefuse, kNote };

  Damage(Policy policy, WarningHandler on_warning) : policy_(policy), on_warning_(std::move(on_warning)) {}

  // Runs `read`, and returns false if it threw a FormatError that the policy only notes.
  template <class Read>
  bool attempt(Read read) {
    try {
      read();
      return true;
    } catch (const FormatError& error) {
      if (policy_ == Policy::kRefuse) throw;
      warn(on_warning_, "overviews, masks or pages are missing, and the rest is read: {}", error.what());
      if (first_.empty()) first_ = error.what();
      return false;
    }
  }

  // Returns the message of the first error that was noted, or an empty string.
  const std::string& first() const { return first_; }

 private:
  Policy policy_;
  WarningHandler on_warning_;
  std::string first_;
};

// Returns the NewSubfileType flags that mark an overview or a mask. A page has neither.
uint64_t flags_of(const Directory& directory);

class Chain {
 public:
  // Throws FormatError if the directories form a loop.
  Chain(std::shared_ptr<const Source> source, const OpenOptions& options, Damage& damage);

  const Source& source() const { return *parser_.source(); }
  // Returns false if damage cut the walk short, so that the file may have more pages.
  bool is_whole() const { return is_whole_; }
  size_t page_count() const { return pages_.size(); }
  Directory page(size_t index) { return {parser_, pages_[index].offset}; }
  // Returns the directories of a page's overviews and masks.
  std::vector<Directory> subfiles(size_t index);

 private:
  struct PageOffsets {
    uint64_t offset;
    std::vector<uint64_t> subfiles = {};
  };

  Parser parser_;
  std::vector<PageOffsets> pages_;
  bool is_whole_ = true;
};

// Some programs store many equal-sized frames back to back, and write a directory only for the first. A Stack gives the
// number of frames and the size of each. stacks.cc says which programs write such files.
struct Stack {
  uint64_t frames = 1;
  uint64_t frame_bytes = 0;
};

// Returns the frames of a page's directory. An ordinary directory has one frame, and `frame_bytes` of 0.
Stack stack_of(Chain& chain, size_t page);

// Whether an ImageDescription is ImageJ's, tifffile's or OME's. Those say how the file's pages form an N-D array.
bool describes_layout(std::string_view description);

}  // namespace ferry::tiff
