#include "tensorferry/dlpack.h"

#include <algorithm>
#include <vector>

#include "base/fail.h"
#include "devices/cuda/download.h"
#include "devices/cuda/gpu.h"
#include "load/dlpack_abi.h"
#include "tensor/geometry.h"
#include "tensorferry/detail/frontend.h"

namespace ferry {
namespace {

struct TypeRow {
  DType dtype;
  dlpack::Code code;
  uint8_t bits;
};

constexpr TypeRow kTypes[] = {
    {DType::kBool, dlpack::kBool, 8},
    {DType::kU8, dlpack::kUInt, 8},
    {DType::kU16, dlpack::kUInt, 16},
    {DType::kU32, dlpack::kUInt, 32},
    {DType::kU64, dlpack::kUInt, 64},
    {DType::kI8, dlpack::kInt, 8},
    {DType::kI16, dlpack::kInt, 16},
    {DType::kI32, dlpack::kInt, 32},
    {DType::kI64, dlpack::kInt, 64},
    {DType::kF16, dlpack::kFloat, 16},
    {DType::kF32, dlpack::kFloat, 32},
    {DType::kF64, dlpack::kFloat, 64},
    {DType::kBF16, dlpack::kBfloat, 16},
    {DType::kC64, dlpack::kComplex, 64},
    {DType::kC128, dlpack::kComplex, 128},
    {DType::kF8E4M3, dlpack::kE4M3Fn, 8},
    {DType::kF8E5M2, dlpack::kE5M2, 8},
    {DType::kF8E4M3Fnuz, dlpack::kE4M3Fnuz, 8},
    {DType::kF8E5M2Fnuz, dlpack::kE5M2Fnuz, 8},
    {DType::kF8E8M0, dlpack::kE8M0Fnu, 8},
    {DType::kF6E2M3, dlpack::kE2M3Fn, 6},
    {DType::kF6E3M2, dlpack::kE3M2Fn, 6},
    {DType::kF4E2M1, dlpack::kE2M1Fn, 4},
};

// Owns all that an exported tensor refers to. It holds no Python object, so its deleter may run on any thread at any
// time.
template <class Managed>
struct Export {
  Managed managed = {};
  std::shared_ptr<void> owner;
  std::vector<int64_t> shape_and_strides;
};

template <class Managed>
Managed* make_export(const Array& array, std::optional<CudaStream> consumer) {
  if (consumer) array.make_ready_for(*consumer);
  auto result = std::make_unique<Export<Managed>>();
  const size_t rank = array.shape().size();
  result->owner = array.owner();
  result->shape_and_strides.resize(2 * rank + 1);  // The extra element keeps a scalar's pointers non-null.
  int64_t* shape = result->shape_and_strides.data();
  int64_t stride = 1;
  for (size_t axis = rank; axis-- > 0; stride *= std::max<int64_t>(shape[axis], 1)) {
    shape[axis] = static_cast<int64_t>(array.shape()[axis]);
    shape[rank + axis] = stride;
  }

  const TypeRow& type = *std::ranges::find(kTypes, array.dtype(), &TypeRow::dtype);
  result->managed.dl_tensor = {.data = array.size() == 0 ? nullptr : array.data(),
                               .device_type = array.device().is_cpu() ? dlpack::kCpu : dlpack::kCuda,
                               .device_id = array.device().index,
                               .ndim = static_cast<int32_t>(rank),
                               .code = type.code,
                               .bits = type.bits,
                               .lanes = 1,
                               .shape = shape,
                               .strides = shape + rank,
                               .byte_offset = 0};
  result->managed.manager_ctx = result.get();
  result->managed.deleter = [](Managed* self) { delete static_cast<Export<Managed>*>(self->manager_ctx); };
  return &result.release()->managed;
}

template <class Managed>
void release(Managed* managed) {
  if (managed != nullptr && managed->deleter != nullptr) managed->deleter(managed);
}

template <class Managed>
std::shared_ptr<Managed> take_over(void* managed) {
  if (managed == nullptr) throw std::invalid_argument("the DLPack tensor is null");
  return {static_cast<Managed*>(managed), release<Managed>};
}

DType dtype_of_import(std::string_view name, const dlpack::Tensor& tensor, uint64_t flags) {
  const auto* row = std::ranges::find_if(
      kTypes, [&](const TypeRow& type) { return type.code == tensor.code && type.bits == tensor.bits; });
  const bool packed = tensor.bits >= 8 || (flags & dlpack::kSubBytePaddedFlag) == 0;
  const bool pairs = tensor.bits == 4 && tensor.lanes == 2 && tensor.ndim > 0;
  if (row == std::end(kTypes) || !packed || (tensor.lanes != 1 && !pairs)) {
    fail<UnsupportedError>("tensor {} has DLPack's type {} of {} bits and {}, which is not one of ours", quote(name),
                           tensor.code, tensor.bits, count_of(tensor.lanes, "lane"));
  }
  return row->dtype;
}

// Describes a tensor that another library owns.
struct Import {
  Device device;
  DType dtype;
  Shape shape;
  std::byte* first;
  std::vector<int64_t> strides;  // In bytes. Empty for row-major order.
  bool read_only;
  std::shared_ptr<void> owner;
};

Import import_of(std::string_view name, const dlpack::Tensor& tensor, uint64_t flags, std::shared_ptr<void> owner) {
  constexpr int32_t kReachable[] = {dlpack::kCpu, dlpack::kCuda, dlpack::kCudaHost, dlpack::kRocmHost,
                                    dlpack::kCudaManaged};
  if (std::ranges::count(kReachable, tensor.device_type) == 0) {
    fail<DeviceError>("tensor {} is on a device of DLPack's type {}; copy it to the CPU first", quote(name),
                      tensor.device_type);
  }
  const DType dtype = dtype_of_import(name, tensor, flags);
  if (tensor.ndim < 0 || tensor.ndim > static_cast<int32_t>(kMaxRank) || (tensor.ndim > 0 && tensor.shape == nullptr)) {
    fail<std::invalid_argument>("tensor {} has no possible shape", quote(name));
  }

  Shape shape(tensor.shape, tensor.shape + tensor.ndim);
  std::vector<int64_t> strides;
  bool row_major = true;
  for (uint64_t axis = shape.size(), dense = 1; tensor.strides != nullptr && axis-- > 0; dense *= shape[axis]) {
    row_major = row_major && (shape[axis] == 1 || static_cast<uint64_t>(tensor.strides[axis]) == dense);
    strides.insert(strides.begin(), shape[axis] == 1 ? 0 : tensor.strides[axis] * (tensor.bits / 8));
  }
  if (tensor.lanes == 2) shape.back() *= 2;  // PyTorch counts fp4 in pairs.
  if (row_major || element_count(shape) == 0) strides.clear();
  if (!checked_nbytes(shape, dtype) || (tensor.data == nullptr && element_count(shape) != 0) ||
      (!strides.empty() && tensor.bits < 8)) {
    fail<std::invalid_argument>("tensor {} has no data, no possible shape, or strides within bytes", quote(name));
  }
  return {tensor.device_type == dlpack::kCuda ? Device::cuda(tensor.device_id) : Device(),
          dtype,
          std::move(shape),
          tensor.data == nullptr ? nullptr : static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
          std::move(strides),
          (flags & dlpack::kReadOnlyFlag) != 0,
          std::move(owner)};
}

Import import_of(std::string_view name, DLManagedTensorVersioned* managed) {
  const auto owner = take_over<dlpack::Versioned>(managed);
  if (owner->major != dlpack::kMajorVersion) {
    fail<UnsupportedError>("tensor {} is of DLPack {}.{}; only 1.x is known", quote(name), owner->major, owner->minor);
  }
  return import_of(name, owner->dl_tensor, owner->flags, owner);
}

Import import_of(std::string_view name, DLManagedTensor* managed) {
  const auto owner = take_over<dlpack::Legacy>(managed);
  return import_of(name, owner->dl_tensor, 0, owner);
}

template <class Managed>
Tensor tensor_from(std::string name, Managed* managed) {
  Import from = import_of(name, managed);
  if (from.device.is_cpu()) {
    return Tensor::from_strided(std::move(name), from.dtype, std::move(from.shape), from.first, std::move(from.strides),
                                std::move(from.owner));
  }
  return {std::move(name), cuda::device_data(cuda::Gpu::get(from.device.index)->context(), std::move(from.shape),
                                             from.dtype, from.first, from.strides, std::move(from.owner))};
}

Array array_from(Import from) {
  if (from.read_only || !from.strides.empty()) throw std::invalid_argument("the array must be writable and row-major");
  return {from.dtype, std::move(from.shape), from.first, std::move(from.owner), from.device};
}

}  // namespace

DLManagedTensorVersioned* to_dlpack(const Array& array, bool is_copy, std::optional<CudaStream> consumer) {
  auto* managed = make_export<dlpack::Versioned>(array, consumer);
  managed->major = dlpack::kMajorVersion;
  managed->minor = dlpack::kMinorVersion;
  managed->flags = is_copy ? dlpack::kIsCopiedFlag : 0;
  return reinterpret_cast<DLManagedTensorVersioned*>(managed);
}

DLManagedTensor* to_legacy_dlpack(const Array& array, std::optional<CudaStream> consumer) {
  return reinterpret_cast<DLManagedTensor*>(make_export<dlpack::Legacy>(array, consumer));
}

Tensor from_dlpack(std::string name, DLManagedTensorVersioned* managed) {
  return tensor_from(std::move(name), managed);
}
Tensor from_dlpack(std::string name, DLManagedTensor* managed) { return tensor_from(std::move(name), managed); }

Array array_from_dlpack(DLManagedTensorVersioned* managed) { return array_from(import_of("array", managed)); }
Array array_from_dlpack(DLManagedTensor* managed) { return array_from(import_of("array", managed)); }

void release_dlpack(DLManagedTensorVersioned* managed) noexcept {
  release(reinterpret_cast<dlpack::Versioned*>(managed));
}

void release_dlpack(DLManagedTensor* managed) noexcept { release(reinterpret_cast<dlpack::Legacy*>(managed)); }

}  // namespace ferry
