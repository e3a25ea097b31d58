// The layout of DLPack 1.x's structs. Older systems lack the real header; tests/peers compares this file with it.
#pragma once

#include <cstdint>

namespace ferry::dlpack {

inline constexpr uint32_t kMajorVersion = 1;
inline constexpr uint32_t kMinorVersion = 1;  // The first version with codes for fp8, fp6 and fp4.

inline constexpr uint64_t kReadOnlyFlag = 1;
inline constexpr uint64_t kIsCopiedFlag = 2;
inline constexpr uint64_t kSubBytePaddedFlag = 4;

enum Device : int32_t { kCpu = 1, kCuda = 2, kCudaHost = 3, kRocmHost = 11, kCudaManaged = 13 };

enum Code : uint8_t {
  kInt = 0,
  kUInt = 1,
  kFloat = 2,
  kBfloat = 4,
  kComplex = 5,
  kBool = 6,
  kE4M3Fn = 10,
  kE4M3Fnuz = 11,
  kE5M2 = 12,
  kE5M2Fnuz = 13,
  kE8M0Fnu = 14,
  kE2M3Fn = 15,
  kE3M2Fn = 16,
  kE2M1Fn = 17,
};

struct Tensor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t ndim;
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
  int64_t* shape;
  int64_t* strides;  // In elements. Null means row-major.
  uint64_t byte_offset;
};

struct Versioned {
  uint32_t major;
  uint32_t minor;
  void* manager_ctx;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Tensor dl_tensor;
};

struct Legacy {
  Tensor dl_tensor;
  void* manager_ctx;
  void (*deleter)(Legacy*);
};

}  // namespace ferry::dlpack
