// The Mamba-2 mixer, which takes the place of attention in most layers of Granite 4 and Nemotron-H.
//
// in_proj gives a gate, the input x, the matrices B and C of each group, and a time step for each head. x, B and C pass
// through a depthwise convolution into the state-space scan. The gated result is normalized in groups, and goes to
// out_proj.
#pragma once

#include "models/decoder.h"

namespace ferry::models::mamba2 {

// The keys under which a family's config.json has the mixer's hyperparameters.
struct ConfigKeys {
  std::string_view heads;
  std::string_view head_dim;
  std::string_view state_size;
  std::string_view groups;
  std::string_view conv_kernel;
  std::string_view conv_bias;
  std::string_view projection_bias;
};

// Maps the keys "ssm.*". Returns the inner size, which is that of all heads together.
uint64_t mixer_keys(Keys& keys, const ConfigKeys& names);
void mixer(const Module& module, const ConfigKeys& names);

}  // namespace ferry::models::mamba2
