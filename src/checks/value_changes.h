// Compares two metadata values, and finds where two arrays or two texts differ.
#pragma once

#include <vector>

#include "tensorferry/diff.h"

namespace ferry {

// Whether two values have the same type and the same contents. Unlike with Value's operator==, NaN equals NaN, and -0
// differs from +0.
bool same_value(const Value& a, const Value& b);

// Returns the runs of items in which two arrays differ, or the runs of lines in which two texts do. The result is empty
// for any other values, and for two strings of one line.
std::vector<Diff::Change> changes_between(const Value& a, const Value& b);

}  // namespace ferry
