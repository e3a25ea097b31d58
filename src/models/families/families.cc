#include "models/family.h"

// Each row names a file of this folder, which defines `families()` in a namespace of the same name.
#define TENSORFERRY_FAMILY_FILES(ROW) \
  ROW(llama)                          \
  ROW(qwen)                           \
  ROW(gemma)

namespace ferry::models {

#define TENSORFERRY_DECLARE(file) \
  namespace file {                \
  std::vector<Family> families(); \
  }
TENSORFERRY_FAMILY_FILES(TENSORFERRY_DECLARE)

std::span<const Family> all_families() {
  static const std::vector<Family> all = [] {
    std::vector<Family> list;
#define TENSORFERRY_APPEND(file) \
  for (Family & family : file::families()) list.push_back(std::move(family));
    TENSORFERRY_FAMILY_FILES(TENSORFERRY_APPEND)
    return list;
  }();
  return all;
}

}  // namespace ferry::models
