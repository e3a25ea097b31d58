// SBS as gemma.cpp loads it.
#pragma once

#include "targets/target.h"

namespace ferry::sbs {

extern const Target kTarget;
extern const Quantizer kQuantizer;
extern const ModelFormat kModelFormat;

// gemma.cpp's older files store no shapes. This gives the tensors of such a file their shapes, if the model is known.
void restore_known_shapes(Archive& archive);

}  // namespace ferry::sbs
