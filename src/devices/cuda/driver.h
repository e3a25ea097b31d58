// Declares the part of the CUDA driver's API that we call. tests/peers/test_nvidia.py compares it with cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "devices/cuda/function.h"
#include "tensorferry/device.h"

struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUmod_st;

namespace ferry::cuda {

using Address = uint64_t;
inline Address address_of(const void* on_device) { return reinterpret_cast<Address>(on_device); }

enum Result : int { kSuccess = 0, kOutOfMemory = 2, kStubLibrary = 34, kNoDevice = 100, kNotReady = 600 };

inline constexpr unsigned kNonBlockingStream = 1;
inline constexpr unsigned kEventWithoutTiming = 2;
inline constexpr uintptr_t kPerThreadStream = 2;  // CU_STREAM_PER_THREAD: a different stream on each thread.

enum MemoryType : int { kHostMemory = 1, kDeviceMemory = 2 };

// This struct has the layout of CUDA_MEMCPY2D.
struct RowCopy {
  static constexpr size_t kLargestPitch = 0x7FFFFFFF;

  struct Side {
    size_t x = 0;
    size_t y = 0;
    MemoryType type = kHostMemory;
    const void* host = nullptr;
    Address device = 0;
    void* array = nullptr;
    size_t pitch = 0;
  };

  Side from;
  Side to;
  size_t width = 0;
  size_t height = 0;
};

// The driver's functions. Where cuda.h maps a name to a "_v2" symbol, that symbol is loaded, because the one without
// the suffix has an older ABI.
struct Driver {
  // Loads and initializes the driver on first use. Throws a DeviceError that says what is missing.
  static const Driver& get();
  // Returns whether this process was forked after CUDA started. Such a child must not call CUDA, even to free.
  static bool was_forked();

  // Returns a message such as "invalid argument (CUDA error 1)".
  std::string describe(int result) const;

  SharedLibrary library{cuda_driver_name()};

  Function<unsigned> init{library, "cuInit"};
  Function<int, const char**> error_string{library, "cuGetErrorString"};
  Function<int*> device_count{library, "cuDeviceGetCount"};
  Function<int*, int> device_at{library, "cuDeviceGet"};

  Function<CUctx_st**, int> retain_context{library, "cuDevicePrimaryCtxRetain"};
  Function<int> release_context{library, "cuDevicePrimaryCtxRelease_v2"};
  Function<CUctx_st*> push_context{library, "cuCtxPushCurrent_v2"};
  Function<CUctx_st**> pop_context{library, "cuCtxPopCurrent_v2"};
  Function<> wait_for_context{library, "cuCtxSynchronize"};

  Function<Address*, size_t> allocate{library, "cuMemAlloc_v2"};
  Function<Address> free{library, "cuMemFree_v2"};
  Function<void**, size_t, unsigned> allocate_pinned{library, "cuMemHostAlloc"};
  Function<void*> free_pinned{library, "cuMemFreeHost"};
  Function<size_t*, size_t*> memory_info{library, "cuMemGetInfo_v2"};

  Function<Address, const void*, size_t, CudaStream> upload{library, "cuMemcpyHtoDAsync_v2"};
  Function<const RowCopy*, CudaStream> copy_rows{library, "cuMemcpy2DAsync_v2"};
  Function<const RowCopy*> copy_rows_now{library, "cuMemcpy2D_v2"};
  Function<Address, Address, size_t, CudaStream> copy_on_device{library, "cuMemcpyDtoDAsync_v2"};
  Function<void*, Address, size_t, CudaStream> download{library, "cuMemcpyDtoHAsync_v2"};
  Function<void*, Address, size_t> download_now{library, "cuMemcpyDtoH_v2"};
  Function<Address, unsigned char, size_t, CudaStream> fill{library, "cuMemsetD8Async"};

  Function<CudaStream*, unsigned> create_stream{library, "cuStreamCreate"};
  Function<CudaStream> destroy_stream{library, "cuStreamDestroy_v2"};
  Function<CudaStream> wait_for_stream{library, "cuStreamSynchronize"};
  Function<CudaStream, CUevent_st*, unsigned> order_after{library, "cuStreamWaitEvent"};

  Function<CUevent_st**, unsigned> create_event{library, "cuEventCreate"};
  Function<CUevent_st*> destroy_event{library, "cuEventDestroy_v2"};
  Function<CUevent_st*, CudaStream> record_event{library, "cuEventRecord"};
  Function<CUevent_st*> query_event{library, "cuEventQuery"};
  Function<CUevent_st*> wait_for_event{library, "cuEventSynchronize"};

  Function<CUmod_st**, const void*> load_module{library, "cuModuleLoadData"};
  Function<CUmod_st*> unload_module{library, "cuModuleUnload"};
  Function<CUfunc_st**, CUmod_st*, const char*> find_kernel{library, "cuModuleGetFunction"};
  // The parameters: kernel, grid size (x, y, z), block size (x, y, z), shared bytes, stream, arguments, and null.
  Function<CUfunc_st*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CudaStream, void**, void**>
      launch{library, "cuLaunchKernel"};
};

}  // namespace ferry::cuda
