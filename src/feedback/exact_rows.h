// Finds rows that a type already holds, as after quantization-aware training, or in a ternary model.
#pragma once

#include "feedback/feedback.h"

namespace ferry {

// Encodes the rows with ggml's own encoder, and returns true, if that leaves next to no error in any of them. Otherwise
// `out` is unspecified, and for ordinary weights only the first row has been tried.
bool encode_if_exact(Encoding encoding, const FeedbackRows& rows, std::byte* out);

}  // namespace ferry
