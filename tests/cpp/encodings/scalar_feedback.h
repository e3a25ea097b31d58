// A plain scalar version of error feedback, for the types of level_types.h.
#pragma once

#include <vector>

#include "feedback/feedback.h"

namespace ferry::test {

// Returns the values that the rows' blocks should decode to, row-major.
std::vector<float> scalar_feedback(Encoding encoding, const FeedbackRows& rows);

}  // namespace ferry::test
