#include "formats/numpy/numpy.h"

#include "formats/numpy/npy_header.h"

namespace ferry::numpy {

constexpr Format kNpy{
    .name = "npy",
    .probe = [](std::string_view head) { return head.starts_with(kMagic); },
    .open = open_npy,
    .holds = holds,
    .plan = plan_npy,
};

constexpr Format kNpz{
    .name = "npz",
    .holds = holds,
    .plan = plan_npz,
    .compresses = true,
};

}  // namespace ferry::numpy
