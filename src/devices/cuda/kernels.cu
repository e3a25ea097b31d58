// The kernels' entry points. nvcc compiles this file alone, and the driver loads the result at run time.
#include "devices/cuda/threads.h"

namespace ferry::cuda {

extern "C" __global__ void ferry_decode_blocks(DecodeJob job) {
  const Counter overflows = decode_blocks(job, uint64_t{blockIdx.x} * blockDim.x + threadIdx.x);
  if (overflows != 0) atomicAdd(job.overflows, overflows);
}

// blockIdx.x selects a patch, and the thread blocks along the grid's y axis share that patch's pixels.
extern "C" __global__ void ferry_copy_pixels(PixelJob job) {
  const Counter overflows = copy_pixels(job, blockIdx.x, blockIdx.y * blockDim.x + threadIdx.x, gridDim.y * blockDim.x);
  if (overflows != 0) atomicAdd(job.overflows, overflows);
}

}  // namespace ferry::cuda
