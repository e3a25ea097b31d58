/// Reading tensors into memory, on all cores.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tensorferry/archive.h"
#include "tensorferry/array.h"
#include "tensorferry/convert.h"

namespace ferry {

struct ReadOptions {
  /// These three are as in ConvertOptions.
  unsigned threads = 0;
  WarningHandler on_warning = {};
  std::function<void(const Progress&)> on_progress = {};

  Device device = {};
  /// Queues the GPU's work on this stream, and may return before it is done. Without one, the call waits.
  std::optional<CudaStream> stream = {};
  /// If not, the CPU decodes even the blocks that the GPU could.
  bool gpu_decode = true;
  /// If false, checksums are not checked, so a slice of a zip member reads only what it needs.
  bool verify = true;
  /// Lets `load` go on without a tensor that the archive lists as skipped, where it would throw InexactError.
  bool allow_inexact = false;
};

/// One tensor, cast to `dtype` if given. Integers are cast too, and a value out of range throws Error.
Array read(const Tensor& tensor, std::optional<DType> dtype = {}, const ReadOptions& options = {});

/// Every tensor, in file order. `dtype` applies as in ConvertOptions, so integers and bools are left alone.
/// Needs the size of the result, and a few MiB for each thread.
std::vector<std::pair<std::string, Array>> load(const Archive& archive, std::optional<DType> dtype = {},
                                                const ReadOptions& options = {});

/// The archive with just the tensors that globs select, as in ConvertOptions. Warns of a glob that matches nothing, and
/// of what would be selected if it were a tensor.
Archive filter(const Archive& source, const std::vector<std::string>& include, const std::vector<std::string>& exclude,
               const WarningHandler& on_warning = {});

/// The archive with its tensors renamed, as by the options of the same names in ConvertOptions. Throws Error if two
/// names become one.
Archive rename(const Archive& source, const std::vector<std::string>& strip_prefix, const std::vector<Rename>& rename,
               const std::vector<Rename>& rename_regex, const WarningHandler& on_warning = {});

/// The tensor where it lies in its file, with nothing read until it is touched. The exception is a zip member, which is
/// read once to check its checksum, unless `verify` is false.
///
/// The mapping is private: writing to it changes neither the file nor any other view. If another program shortens the
/// file, touching it raises SIGBUS. Empty unless the tensor is stored in a file as plain, aligned, little-endian
/// elements in row-major order.
std::optional<Array> map(const Tensor& tensor, bool verify = true);

/// The same for the stored bytes, as a one-dimensional u8 array. This takes quantized blocks, and any alignment.
std::optional<Array> map_bytes(const Tensor& tensor, bool verify = true);

}  // namespace ferry
