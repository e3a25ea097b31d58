#include "devices/cuda/gpu.h"

#ifdef TENSORFERRY_KERNEL_IMAGE
asm(".pushsection .rodata\n"
    ".balign 64\n"
    "ferry_kernel_image:\n"
    ".incbin \"" TENSORFERRY_KERNEL_IMAGE
    "\"\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const char ferry_kernel_image[];
#else
constexpr const char* ferry_kernel_image = nullptr;
#endif

namespace ferry::cuda {

const void* kernel_image() { return ferry_kernel_image; }

}  // namespace ferry::cuda
