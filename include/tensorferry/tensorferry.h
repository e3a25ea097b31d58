/// tensorferry moves tensors between files and memory: exactly, in constant memory, on all cores.
///
///     ferry::Archive model = ferry::open("model.gguf");                 // Reads headers only.
///     std::vector<float> norm = model.at("output_norm.weight").to_vector<float>();
///     ferry::convert(model, "model.safetensors", {.dtype = ferry::DType::kBF16});
///
/// Paths and names are UTF-8. The library never prints, exits or aborts: see error.h.
///
/// Later releases keep everything that these headers declare, except what is marked "for the library's own use".
/// Structs of options gain members, so set their members by name.
#pragma once

#include "tensorferry/archive.h"
#include "tensorferry/array.h"
#include "tensorferry/convert.h"
#include "tensorferry/coreml.h"
#include "tensorferry/describe.h"
#include "tensorferry/device.h"
#include "tensorferry/diff.h"
#include "tensorferry/divided.h"
#include "tensorferry/dlpack.h"
#include "tensorferry/edit.h"
#include "tensorferry/encoding.h"
#include "tensorferry/error.h"
#include "tensorferry/io.h"
#include "tensorferry/load.h"
#include "tensorferry/metadata.h"
#include "tensorferry/multi_array.h"
#include "tensorferry/open.h"
#include "tensorferry/quantize.h"
#include "tensorferry/raster.h"
#include "tensorferry/runtime.h"
#include "tensorferry/sbs.h"
#include "tensorferry/sbs_config.h"
#include "tensorferry/show.h"
#include "tensorferry/tensor.h"
#include "tensorferry/text.h"
#include "tensorferry/verify.h"
#include "tensorferry/weights.h"
