// What llama-quantize does to a GGUF besides quantizing it.
#pragma once

#include "targets/quantization.h"

namespace ferry {

// For a model whose types change, gives the tensors its order and shapes.
void arrange_gguf_model(std::vector<Tensor>& tensors, const Metadata& metadata, const ConvertOptions& options);

// Sets the keys that tell the file's types, if those change.
void label_gguf(Metadata& metadata, const Quantization* quantization, const ConvertOptions& options);

}  // namespace ferry
