// Takes the place of models/native/slices.cc, and of the little of params.cc that `open` uses.
#include "models/native/slices.h"

#include "small/left_out.h"

namespace ferry {
namespace {

[[noreturn]] void refuse_slices(std::string_view where) {
  fail_as_left_out(where, "joining the slices of a model-parallel run", kConvertFirst);
}

}  // namespace

Config models::native::read_params(const Source& file, const Limits& /*limits*/) { refuse_slices(file.name()); }

TensorList models::native::joined_slices(std::span<const TensorList> /*slices*/, const Config& /*params*/,
                                         std::string_view where) {
  refuse_slices(where);
}

}  // namespace ferry
