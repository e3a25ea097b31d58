// What the functions that make, slice and read tensors share.
#pragma once

#include <tensorferry/load.h>

#include "handles.h"

namespace ferry::c {

// Runs a function of the API whose output is a new tensor, which `make` returns as a ferry_tensor.
template <class Make>
ferry_status make_tensor(ferry_tensor** tensor, std::string_view argument, ferry_error** error, const Make& make) {
  return guarded(error, [&] {
    ferry_tensor*& made = output(tensor, argument);
    made = new ferry_tensor(make());
  });
}

Shape shape_from(const uint64_t* shape, uint64_t rank);
std::vector<Range> ranges_from(const ferry_range* ranges, uint64_t rank, std::string_view argument);

}  // namespace ferry::c
