#include "models/family.h"

// Each row names a file of this folder or of encoders/, which defines `families()` in a namespace of the same name.
#define TENSORFERRY_FAMILY_FILES(ROW) \
  ROW(llama)                          \
  ROW(qwen)                           \
  ROW(gemma)                          \
  ROW(qwen_moe)                       \
  ROW(qwen3_next)                     \
  ROW(qwen3_5)                        \
  ROW(gemma4)                         \
  ROW(gpt_oss)                        \
  ROW(deepseek)                       \
  ROW(glm4)                           \
  ROW(glm4_moe)                       \
  ROW(minimax)                        \
  ROW(ministral)                      \
  ROW(llama4)                         \
  ROW(phi3)                           \
  ROW(granite)                        \
  ROW(granite_hybrid)                 \
  ROW(lfm2)                           \
  ROW(nemotron_h)                     \
  ROW(olmo)                           \
  ROW(olmoe)                          \
  ROW(smollm3)                        \
  ROW(seed_oss)                       \
  ROW(gpt2)                           \
  ROW(qwen_vl)                        \
  ROW(bert)                           \
  ROW(modernbert)                     \
  ROW(embedding_gemma)                \
  ROW(t5)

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
