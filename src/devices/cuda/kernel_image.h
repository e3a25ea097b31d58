#pragma once

namespace ferry::cuda {

// What nvcc made of kernels.cu, as cuModuleLoadData takes it. Null if the library was built without nvcc.
const void* kernel_image();

}  // namespace ferry::cuda
