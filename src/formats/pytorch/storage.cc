#include "formats/pytorch/storage.h"

#include "base/arithmetic.h"

namespace ferry::pytorch {
namespace {

using pickle::Node;

std::optional<DType> dtype_of_storage(std::string_view global) {
  using enum DType;
  constexpr std::pair<std::string_view, DType> kTypes[] = {
      {"FloatStorage", kF32},   {"DoubleStorage", kF64}, {"HalfStorage", kF16},         {"BFloat16Storage", kBF16},
      {"LongStorage", kI64},    {"IntStorage", kI32},    {"ShortStorage", kI16},        {"CharStorage", kI8},
      {"ByteStorage", kU8},     {"BoolStorage", kBool},  {"ComplexFloatStorage", kC64}, {"ComplexDoubleStorage", kC128},
      {"QInt8Storage", kI8},    {"QUInt8Storage", kU8},  {"QInt32Storage", kI32},       {"UntypedStorage", kU8},
      {"_UntypedStorage", kU8},
  };
  for (const auto& [name, dtype] : kTypes) {
    if (global.substr(global.rfind('.') + 1) == name) return dtype;
  }
  return std::nullopt;
}

}  // namespace

uint64_t StorageId::nbytes() const { return saturating_mul(count, Encoding(dtype.value()).block_bytes()); }

std::optional<uint64_t> count_in(const Node& node) {
  if (node.kind != Node::Kind::kInteger || node.integer < 0) return std::nullopt;
  return static_cast<uint64_t>(node.integer);
}

std::optional<StorageId> storage_id(const Node& node) {
  constexpr size_t kLongestKey = 1000;
  if (node.kind != Node::Kind::kPersistent) return std::nullopt;
  const std::vector<Node*>& id = node.arguments->items;
  if (id.size() < 5 || id[0]->text != "storage" || id[2]->text.size() > kLongestKey || !count_in(*id[4]))
    return std::nullopt;

  StorageId storage{id[2]->text, std::string(id[1]->global()), dtype_of_storage(id[1]->global()), *count_in(*id[4])};
  storage.view_count = storage.count;
  if (id.size() > 5 && id[5]->items.size() == 3) {
    storage.view_offset = count_in(*id[5]->items[1]).value_or(kSaturated);
    storage.view_count = count_in(*id[5]->items[2]).value_or(kSaturated);
  }
  return storage;
}

}  // namespace ferry::pytorch
