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
  /// With a stream, the call queues the GPU's work on it and may return early. Without one, the call waits for the GPU.
  std::optional<CudaStream> stream = {};
  /// If false, the CPU decodes even the blocks that the GPU could.
  bool gpu_decode = true;
  /// If false, checksums are not checked, so a slice of a zip member reads only what it needs.
  bool verify = true;
  /// Lets `load` leave out a tensor that the archive lists as skipped. Otherwise `load` throws InexactError.
  bool allow_inexact = false;
};

/// Reads one tensor, cast to `dtype` if that is given. Integers are cast too, and one out of range throws Error.
Array read(const Tensor& tensor, std::optional<DType> dtype = {}, const ReadOptions& options = {});

/// Reads every tensor, in file order. `dtype` applies as in ConvertOptions, so integers and bools are left alone. The
/// call needs memory for the result, and a few MiB for each thread.
std::vector<std::pair<std::string, Array>> load(const Archive& archive, std::optional<DType> dtype = {},
                                                const ReadOptions& options = {});

/// Returns the archive with just the tensors that the globs select, as in ConvertOptions. Warns about a glob that
/// matches nothing, and about each skipped item that the globs match.
Archive filter(const Archive& source, const std::vector<std::string>& include, const std::vector<std::string>& exclude,
               const WarningHandler& on_warning = {});

/// Returns the archive with its tensors renamed, as by the options of the same names in ConvertOptions. Throws Error if
/// two tensors get the same name.
Archive rename(const Archive& source, const std::vector<std::string>& strip_prefix, const std::vector<Rename>& rename,
               const std::vector<Rename>& rename_regex, const WarningHandler& on_warning = {});

/// Maps the tensor from its file, so that nothing is read until it is touched. The exception is a zip member, which is
/// read once to check its checksum, unless `verify` is false.
///
/// The mapping is private: writing to it changes neither the file nor any other view. If another program shortens the
/// file, touching the mapping raises SIGBUS. The result is empty unless the tensor is stored in a file as plain,
/// aligned, little-endian elements in row-major order.
std::optional<Array> map(const Tensor& tensor, bool verify = true);

/// Maps the stored bytes as a one-dimensional u8 array. Unlike `map`, this takes quantized blocks and any alignment.
std::optional<Array> map_bytes(const Tensor& tensor, bool verify = true);

}  // namespace ferry
