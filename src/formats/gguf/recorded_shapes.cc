// ComfyUI-GGUF stores a tensor whose rows do not fit ggml's blocks as rows of 256 values, and records its real shape
// under a key of its own, outermost axis first.
#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "encodings/spec.h"
#include "formats/gguf/gguf.h"
#include "tensor/archive_details.h"
#include "tensor/geometry.h"
#include "tensor/value.h"

namespace ferry::gguf {
namespace {

// Returns nothing unless the value is a list of integers that are not negative.
std::optional<Shape> shape_in(const Value& value) {
  const auto from = [](const auto* dimensions) -> std::optional<Shape> {
    Shape shape;
    for (const auto dimension : *dimensions) {
      if (std::cmp_less(dimension, 0)) return std::nullopt;
      shape.push_back(static_cast<uint64_t>(dimension));
    }
    return shape;
  };
  if (const auto* list = value.get_if<std::vector<int32_t>>()) return from(list);
  if (const auto* list = value.get_if<std::vector<uint32_t>>()) return from(list);
  if (const auto* list = value.get_if<std::vector<int64_t>>()) return from(list);
  if (const auto* list = value.get_if<std::vector<uint64_t>>()) return from(list);
  return std::nullopt;
}

}  // namespace

void restore_shapes(const Source& source, Archive& archive) {
  if (std::ranges::none_of(archive.metadata,
                           [](const auto& entry) { return entry.first.starts_with(kShapeKeyPrefix); }))
    return;
  TensorList restored;
  std::vector<Tensor> stored;
  for (const Tensor& tensor : archive.tensors) {
    const std::string key = std::string(kShapeKeyPrefix) + tensor.name();
    const Value* value = archive.metadata.find(key);
    if (value == nullptr || tensor.encoding() == kUnknownEncoding) {
      restored.add(tensor);
      continue;
    }
    const std::optional<Shape> shape =
        shape_in(value->get_if<std::string>() != nullptr ? Value(list_of<int64_t>(archive.metadata, key))
                                                         : *value);  // safetensors stores the list as text.
    if (!shape || !checked_nbytes(*shape, DType::kU8) || element_count(*shape) != tensor.size()) {
      fail_in(source,
              "the key {} is not a shape for the {} of its tensor; --parts reads the tensors as they are stored",
              quote(key), count_of(tensor.size(), "value"));
    }
    restored.add(tensor.reshape(*shape));
    stored.push_back(tensor);
  }
  archive.tensors = std::move(restored);
  edit_details(archive).other_parts = [stored = std::move(stored)] { return stored; };
}

}  // namespace ferry::gguf
