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

std::optional<Shape> recorded_shape(const Metadata& metadata, const Tensor& tensor) {
  const std::string key = std::string(kShapeKeyPrefix) + tensor.name();
  if (!metadata.contains(key)) return std::nullopt;
  try {
    Shape shape = list_of<uint64_t>(metadata, key);
    if (checked_nbytes(shape, DType::kU8) && element_count(shape) == tensor.size()) return shape;
    return std::nullopt;
  } catch (const FormatError&) {
    return std::nullopt;  // The key holds no list of integers that are not negative.
  }
}

void restore_shapes(const Source& source, Archive& archive) {
  if (std::ranges::none_of(archive.metadata,
                           [](const auto& entry) { return entry.first.starts_with(kShapeKeyPrefix); }))
    return;
  TensorList restored;
  std::vector<Tensor> stored;
  for (const Tensor& tensor : archive.tensors) {
    const std::string key = std::string(kShapeKeyPrefix) + tensor.name();
    if (archive.metadata.find(key) == nullptr || tensor.encoding() == kUnknownEncoding) {
      restored.add(tensor);
      continue;
    }
    const std::optional<Shape> shape = recorded_shape(archive.metadata, tensor);
    if (!shape) {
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
