#include "models/families/mamba2.h"

#include <cmath>

#include "models/families/hybrid.h"

namespace ferry::models::mamba2 {
namespace {

// Returns NaN for anything but a number. transformers 5 spells infinity {"__float__": "Infinity"}, and programs that
// keep to strict JSON spell it null.
double time_step_bound(const Json& bound) {
  if (bound.kind == Json::Kind::kNull) return HUGE_VAL;
  const Json* wrapped = bound.find("__float__");
  const std::string text = text_of(wrapped != nullptr ? wrapped : &bound);
  return text == "infinity" || text == "inf" ? HUGE_VAL : parse_number<double>(text).value_or(std::nan(""));
}

// A time step is a softplus, so limits from 0 to a huge number have no effect.
void check_time_step_limit(const Keys& keys) {
  constexpr std::string_view kKey = "time_step_limit";
  constexpr double kBeyondReach = 1e9;
  const std::span<const Json> limits = keys.config().list(kKey);
  if (limits.empty()) return;
  if (limits.size() != 2) keys.config().refuse(kKey, "two numbers");
  if (time_step_bound(limits[0]) <= 0 && time_step_bound(limits[1]) >= kBeyondReach) return;
  inexact(keys, "llama.cpp does not clamp the time steps to the {} {}", kKey, quote(keys.config().find(kKey)->dump()));
}

}  // namespace

uint64_t mixer_keys(Keys& keys, const ConfigKeys& names) {
  Hyperparameters& config = keys.config();
  keys.size(names.conv_kernel, "ssm.conv_kernel");
  const uint64_t state_size = keys.size(names.state_size, "ssm.state_size");
  const uint64_t groups = keys.size(names.groups, "ssm.group_count");
  const uint64_t heads = keys.size(names.heads, "ssm.time_step_rank");
  if (keys.from_gguf()) config.set_count(names.head_dim, keys.get_size("ssm.inner_size") / heads);
  const uint64_t inner_size = heads * config.size(names.head_dim);
  keys.derived("ssm.inner_size", inner_size);
  config.require(heads % groups == 0,
                 fmt::format("{} Mamba heads, which is no multiple of its {} groups", heads, groups));
  keys.fixed_flag(names.projection_bias, false);
  if (keys.from_gguf()) return inner_size;
  check_time_step_limit(keys);
  if (inner_size % state_size != 0) {
    inexact(keys, "llama.cpp cannot run a Mamba layer whose inner size, {}, is no multiple of its {}", inner_size,
            names.state_size);
  }
  return inner_size;
}

void mixer(const Module& module, const ConfigKeys& names) {
  const Hyperparameters& config = module.config();
  const uint64_t hidden_size = config.size("hidden_size");
  const uint64_t heads = config.size(names.heads);
  const uint64_t groups = config.size(names.groups);
  const uint64_t inner_size = heads * config.size(names.head_dim);
  const uint64_t channels = inner_size + 2 * groups * config.size(names.state_size);
  module.linear("in_proj", "ssm_in", inner_size + channels + heads, hidden_size);
  hybrid::matrix_with_required_bias(module, {"conv1d.weight", {channels, 1, config.size(names.conv_kernel)}},
                                    "ssm_conv1d.weight", config.flag(names.conv_bias), "conv1d.bias",
                                    "ssm_conv1d.bias");
  module.add("dt_bias", "ssm_dt.bias", {heads});
  module.add("A_log", "ssm_a", {heads}, {negative_exp(), reshape({heads, 1})});
  module.add("D", "ssm_d", {heads}, {reshape({heads, 1})});
  module.norm("norm", "ssm_norm", inner_size, {reshape({groups, inner_size / groups})});
  module.linear("out_proj", "ssm_out", hidden_size, inner_size);
  // Only --allow-inexact lets a model with these biases get here.
  if (config.flag(names.projection_bias)) {
    for (const std::string_view projection : {"in_proj.", "out_proj."}) module.child(projection).leave_out("");
  }
}

}  // namespace ferry::models::mamba2
