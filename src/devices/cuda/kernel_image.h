#pragma once

namespace ferry::cuda {

// Returns the fat binary of kernels.cu for cuModuleLoadData, or null if the library was built without nvcc.
const void* kernel_image();

}  // namespace ferry::cuda
