/// Quantizing tensors in memory. To quantize into a file, see ConvertOptions.
#pragma once

#include <optional>

#include "tensorferry/array.h"
#include "tensorferry/load.h"

namespace ferry {

/// Returns the blocks that ggml_quantize_chunk makes of `tensor`, as a u8 array whose last axis is the bytes of a row.
///
/// `as` may also be SBS's sfp, nuq or sbs_i8, for which no per-tensor scale is applied. If the blocks run across rows,
/// the array has one axis.
///
/// `importance` says how much each column matters: numbers from 0 to 1e18, of shape (columns) or, for a stack of
/// matrices, (matrices, columns). A type that uses no importance matrix checks the numbers and ignores them. Throws
/// std::invalid_argument if `as` has no encoder, UnsupportedError if the rows do not fill its blocks, and Error for a
/// value that it cannot store.
Array quantize(const Tensor& tensor, Encoding as, const std::optional<Tensor>& importance = {},
               const ReadOptions& options = {});

/// Decodes `blocks`, a u8 tensor of any block type whose last axis is the bytes of a row. nuq packs two values to a
/// byte, so an odd number of values comes back with one extra.
Array dequantize(const Tensor& blocks, Encoding from, DType dtype = DType::kF32, const ReadOptions& options = {});

}  // namespace ferry
