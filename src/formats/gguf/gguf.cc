#include "formats/gguf/gguf.h"

#include "encodings/spec.h"

namespace ferry::gguf {

const std::vector<TypeCode<uint32_t>>& types() {
  static const std::vector<TypeCode<uint32_t>> table = [] {
    std::vector<TypeCode<uint32_t>> rows;
    for (const Encoding encoding : all_encodings()) {
      if (const std::optional<int> id = encoding.ggml_type()) rows.push_back({static_cast<uint32_t>(*id), encoding});
    }
    return rows;
  }();
  return table;
}

constexpr Format kFormat{
    .name = "gguf",
    .probe = [](std::string_view head) { return head.starts_with(kMagic); },
    .open = open,
    .holds = [](Encoding encoding) { return row_for(types(), encoding) != nullptr; },
    .plan = plan,
    .shards = true,
};

}  // namespace ferry::gguf
