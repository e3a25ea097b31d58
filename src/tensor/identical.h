#pragma once

#include "tensorferry/metadata.h"

namespace ferry {

// Whether two values, either of which may be absent, have the same type and contents. Unlike ==, it finds a NaN equal
// to a NaN, and tells 0.0 from -0.0.
inline bool identical(const Value* a, const Value* b) {
  if (a == nullptr || b == nullptr) return a == b;
  if (&a->variant() == &b->variant()) return true;
  const std::string type = a->type_name();
  return type == b->type_name() && (type.starts_with('f') ? a->to_json() == b->to_json() : *a == *b);
}

}  // namespace ferry
