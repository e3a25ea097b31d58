// Reads the base of a merge as a model of a known family. The base's own keys stay in the output, so it does not matter
// here what another format could not express of them.
#pragma once

#include "models/model.h"

namespace ferry::lora {

// If `unmatched` is set, it receives the tensors that do not fit the model, and those are no error.
models::Model read_leniently(const Archive& file, const Limits& limits, std::vector<Tensor>* unmatched = nullptr);
models::Model read_without_tokenizer(Archive file, const Limits& limits, std::vector<Tensor>* unmatched = nullptr);
models::Model read_folder_leniently(const Archive& folder, const Limits& limits);

// Returns the rules that match the weights which a checkpoint may store, but the model never uses. An example is the
// key projection of a layer that shares another layer's keys. The names are those of the one list in `sources`.
std::vector<models::LeftOut> unused_weights(const models::Model& model, models::Sources sources);

}  // namespace ferry::lora
