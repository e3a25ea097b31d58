// Passes tensors to and from other libraries.
#include <tensorferry/detail/frontend.h>
#include <tensorferry/dlpack.h>

#include "callbacks.h"
#include "encodings.h"
#include "tensor.h"

namespace ferry::c {
namespace {

struct Exported {
  Array array;
  bool is_copy;
};

Exported array_to_export(const ferry_tensor* handle, const char* dtype, const ferry_read_options* theirs) {
  const Tensor& tensor = checked(handle, "tensor").tensor;
  const ReadOptions options = read_options_from(theirs);
  const DType as = dtype != nullptr ? dtype_from(dtype, "dtype") : tensor.dtype();
  const bool may_map = (struct_from(theirs, "options").flags & FERRY_READ_MAP) != 0;
  if (may_map && options.device.is_cpu() && tensor.encoding() == as) {
    if (std::optional<Array> mapped = map(tensor, options.verify)) return {std::move(*mapped), false};
  }
  return {read(tensor, as, options), true};
}

template <class Managed>
ferry_status import_tensor(const char* name, int64_t name_length, Managed* managed, ferry_tensor** tensor,
                           ferry_error** error) {
  const ferry_status status = make_tensor(tensor, "tensor", error, [&] {
    std::string own_name(text_of(name, name_length, "name"));
    not_null(managed, "managed");
    return ferry_tensor(from_dlpack(std::move(own_name), std::exchange(managed, nullptr)), {});
  });
  release_dlpack(managed);  // It is null once the library has taken it.
  return status;
}

}  // namespace
}  // namespace ferry::c

using namespace ferry::c;

// The read has ordered its work on the caller's stream, or has waited for it, so no other stream is made to wait.
ferry_status ferry_tensor_to_dlpack(const ferry_tensor* tensor, const char* dtype, const ferry_read_options* options,
                                    DLManagedTensorVersioned** managed, ferry_error** error) {
  return guarded(error, [&] {
    DLManagedTensorVersioned*& made = output(managed, "managed");
    const Exported exported = array_to_export(tensor, dtype, options);
    made = ferry::to_dlpack(exported.array, exported.is_copy, std::nullopt);
  });
}

ferry_status ferry_tensor_to_legacy_dlpack(const ferry_tensor* tensor, const char* dtype,
                                           const ferry_read_options* options, DLManagedTensor** managed,
                                           ferry_error** error) {
  return guarded(error, [&] {
    DLManagedTensor*& made = output(managed, "managed");
    made = ferry::to_legacy_dlpack(array_to_export(tensor, dtype, options).array, std::nullopt);
  });
}

ferry_status ferry_tensor_from_dlpack(const char* name, int64_t name_length, DLManagedTensorVersioned* managed,
                                      ferry_tensor** tensor, ferry_error** error) {
  return import_tensor(name, name_length, managed, tensor, error);
}

ferry_status ferry_tensor_from_legacy_dlpack(const char* name, int64_t name_length, DLManagedTensor* managed,
                                             ferry_tensor** tensor, ferry_error** error) {
  return import_tensor(name, name_length, managed, tensor, error);
}

void ferry_dlpack_free(DLManagedTensorVersioned* managed) { ferry::release_dlpack(managed); }
void ferry_legacy_dlpack_free(DLManagedTensor* managed) { ferry::release_dlpack(managed); }
