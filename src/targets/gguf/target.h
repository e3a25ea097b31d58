// GGUF as llama.cpp loads it and as llama-quantize writes it.
#pragma once

#include "targets/target.h"

namespace ferry::gguf {

extern const Target kTarget;
extern const Quantizer kQuantizer;
extern const ModelFormat kModelFormat;

// The next four functions are in keys.cc. The first three are members of kTarget.
void adapt_source(Archive& source, bool is_same_format);
void rename_shape_keys(const TensorList& before, const TensorList& after, Metadata& metadata);
void type_edits(const Metadata& metadata, std::vector<MetadataEdit>& edits, const WarningHandler& on_warning);

// Removes the keys in which ComfyUI records the tensors' real shapes, if `open` has already reshaped the tensors.
void drop_shape_keys(Archive& source);

}  // namespace ferry::gguf
