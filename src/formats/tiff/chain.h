// The directories of one TIFF file, sorted into pages and what belongs to each.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/tiff/directory.h"
#include "tensorferry/error.h"

namespace ferry::tiff {

// What to do about a directory, other than a page's own, that is cut or makes no sense.
class Damage {
 public:
  enum class Policy : uint8_t { kRefuse, kNote };

  Damage(Policy policy, WarningHandler on_warning) : policy_(policy), on_warning_(std::move(on_warning)) {}

  // Runs `read`. False if it met damage that is only noted.
  template <class Read>
  bool attempt(Read read) {
    try {
      read();
      return true;
    } catch (const FormatError& error) {
      if (policy_ == Policy::kRefuse) throw;
      note(error.what());
      return false;
    }
  }

  // The message of the first damage that was noted, or nothing.
  const std::string& first() const { return first_; }

 private:
  void note(const std::string& message);

  Policy policy_;
  WarningHandler on_warning_;
  std::string first_;
};

// The flags of a directory that tell an overview and a mask. A page has none.
uint64_t flags_of(const Directory& directory);

class Chain {
 public:
  // Walks the directories. A loop is a FormatError.
  Chain(std::shared_ptr<const Source> source, const OpenOptions& options, Damage& damage);

  const Source& source() const { return *parser_.source(); }
  // False if damage ended the walk, so that there may be more pages.
  bool is_whole() const { return is_whole_; }
  size_t page_count() const { return pages_.size(); }
  Directory page(size_t index) { return {parser_, pages_[index].offset}; }
  // The directories of a page's overviews and masks.
  std::vector<Directory> companions(size_t index);

 private:
  struct PageOffsets {
    uint64_t offset;
    std::vector<uint64_t> companions = {};
  };

  Parser parser_;
  std::vector<PageOffsets> pages_;
  bool is_whole_ = true;
};

}  // namespace ferry::tiff
