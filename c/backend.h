// The handle of a backend, which the loader shares.
#pragma once

#include <tensorferry/weights.h>

#include "handles.h"

struct ferry_backend : ferry::c::Handle<ferry::c::Tag::kBackend> {
  std::shared_ptr<ferry::Backend> backend;
};

namespace ferry::c {

// Sets the members of `info` that only a custom backend knows, if one allocated `buffer`.
void describe_custom_buffer(const WeightBuffer& buffer, ferry_buffer_info& info);

}  // namespace ferry::c
