/// Quantizing tensors in memory. To quantize into a file, see ConvertOptions.
#pragma once

#include <optional>

#include "tensorferry/array.h"
#include "tensorferry/load.h"

namespace ferry {

/// The blocks that ggml_quantize_chunk makes of `tensor`, as a u8 array whose last axis is the bytes of a row.
///
/// It takes SBS's sfp, nuq and sbs_i8 too, with no scale. If their blocks run across the rows, the array has one axis.
///
/// `importance` says how much each column matters: numbers from 0 to 1e18, of shape (columns) or, for a stack of
/// matrices, (matrices, columns). Types that take no importance matrix check it and ignore it. Throws
/// std::invalid_argument if `as` has no encoder, UnsupportedError if the rows do not fill its blocks, and Error for a
/// value that it cannot store.
Array quantize(const Tensor& tensor, Encoding as, const std::optional<Tensor>& importance = {},
               const ReadOptions& options = {});

/// The reverse, for any block type: `blocks` is a u8 tensor whose last axis is the bytes of a row. An odd number of
/// values in nuq comes back with one more.
Array dequantize(const Tensor& blocks, Encoding from, DType dtype = DType::kF32, const ReadOptions& options = {});

}  // namespace ferry
