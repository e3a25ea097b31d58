// gemma.cpp's older files store neither shapes nor a config, and leave it to know them. These fill both in.
#pragma once

#include "base/fail.h"
#include "plan/layout.h"

namespace ferry {

// Whether the config in these keys claims a model.
bool is_sbs_model(const Metadata& metadata);

// For an SBS file that was just opened: with no table of contents, the tensors of a known model get their shapes.
void restore_sbs_shapes(Archive& archive);

// For what is about to become an SBS file, which gemma.cpp runs only with a config and the exact shapes. The keys that
// `metadata` has win over those of a recognized model.
void complete_sbs_model(std::vector<Tensor>& tensors, Metadata& metadata, const WarningHandler& on_warning);

// Reports what would keep gemma.cpp from running the result rightly.
void check_sbs_model(std::span<const OutputTensor> tensors, const Metadata& metadata, const Leniency& leniency);

}  // namespace ferry
