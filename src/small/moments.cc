// Takes the place of tensor/moments.cc and feedback/, as far as a Pass uses them. Only `convert` gives a pass moments.
#include "tensor/moments.h"

#include "small/left_out.h"

namespace ferry {
namespace {

[[noreturn]] void refuse_feedback(std::string_view weight) {
  fail_as_left_out(weight, "calibrations", "link the full library");
}

}  // namespace

uint64_t Moments::piece_rows() const { refuse_feedback(name_); }

std::shared_ptr<const Moments::Readers> Moments::readers(const Poll& /*poll*/) const { refuse_feedback(name_); }

Outcome Moments::encode_span(Encoding /*encoding*/, uint64_t /*matrix*/, uint64_t /*first_row*/, size_t /*count*/,
                             const ReadRow& /*read_row*/, std::byte* /*out*/) const {
  refuse_feedback(name_);
}

}  // namespace ferry
