#include "tensorferry/load.h"

#include "base/fail.h"
#include "load/memory.h"
#include "models/lora/files.h"
#include "tensor/archive_details.h"
#include "tensorferry/detail/frontend.h"
#include "transform/filter.h"
#include "transform/whole_file_dtype.h"

namespace ferry {
namespace {

std::optional<Array> map_as(const Tensor& tensor, DType dtype, Shape shape, bool verify) {
  const std::optional<Location> location = tensor.data()->location();
  if (!location) return std::nullopt;
  if (tensor.nbytes() == 0) return Array::allocate(dtype, std::move(shape));
  if (location->offset % Encoding(dtype).block_bytes() != 0) return std::nullopt;
  const std::shared_ptr<std::byte> bytes = location->source->map(location->offset, tensor.nbytes());
  if (!bytes) return std::nullopt;
  if (verify) tensor.data()->open({})->verify(poll_this_thread);
  return Array(dtype, std::move(shape), bytes.get(), bytes);
}

}  // namespace

Array read(const Tensor& tensor, std::optional<DType> dtype, const ReadOptions& options) {
  return read_all({{tensor, dtype.value_or(tensor.dtype())}}, options)[0];
}

std::vector<std::pair<std::string, Array>> load(const Archive& archive, std::optional<DType> dtype,
                                                const ReadOptions& options) {
  std::vector<OutputTensor> tensors;
  for (const Tensor& tensor : archive.tensors) tensors.push_back({tensor, loaded_dtype(tensor, dtype)});
  refuse_partial_load(archive, {}, {}, options.allow_inexact, options.on_warning);
  warn_of_skipped(archive.skipped, options.on_warning);
  std::vector<Array> arrays = read_all(std::move(tensors), options);
  std::vector<std::pair<std::string, Array>> named;
  for (const Tensor& tensor : archive.tensors) named.emplace_back(tensor.name(), std::move(arrays[named.size()]));
  return named;
}

void refuse_partial_load(const Archive& archive, const std::vector<std::string>& include,
                         const std::vector<std::string>& exclude, bool allow_inexact,
                         const WarningHandler& on_warning) {
  lora::refuse_own_adapter(archive, {.allow_inexact = allow_inexact, .on_warning = on_warning});
  if (!allow_inexact && !details_of(archive).skips_no_tensors) refuse_skipped(archive, include, exclude);
}

DType loaded_dtype(const Tensor& tensor, std::optional<DType> dtype) {
  if (dtype) check_whole_file_dtype(*dtype);
  return dtype && whole_file_dtype_applies(*dtype, tensor.encoding()) ? *dtype : tensor.dtype();
}

std::optional<Array> map(const Tensor& tensor, bool verify) {
  return tensor.encoding().is_quantized() ? std::nullopt : map_as(tensor, tensor.dtype(), tensor.shape(), verify);
}

std::optional<Array> map_bytes(const Tensor& tensor, bool verify) {
  return map_as(tensor, DType::kU8, {tensor.nbytes()}, verify);
}

}  // namespace ferry
