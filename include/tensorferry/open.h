/// Opening files.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "tensorferry/archive.h"
#include "tensorferry/io.h"

namespace ferry {

/// Bounds on what an untrusted file may ask for. Past one, the call throws LimitError before it does the work.
struct Limits {
  /// Bytes of a safetensors or NPY header, a shard index, a config or tokenizer, a zip directory, or a TIFF's tags.
  uint64_t max_header_size = 100'000'000;
  /// Bytes of a GGUF's metadata and tensor table, of a PyTorch checkpoint's pickle, or of a Core ML program.
  uint64_t max_metadata_size = uint64_t{1} << 30;
  /// Also bounds a TIFF's directories, the tiles of the images that are opened, and a model's tokens.
  uint64_t max_tensors = 10'000'000;
  /// Depth of nested arrays and objects. At most 1,000 takes effect.
  uint64_t max_nesting = 256;
  /// Data of over 4 GiB may be at most this many times the bytes stored for it.
  uint64_t max_expansion = 10'000;
};

/// Takes one printable line. Runs on the thread that called the library; an exception from it ends the call.
using WarningHandler = std::function<void(const std::string& message)>;

struct OpenOptions {
  Limits limits = {};
  WarningHandler on_warning = {};
  /// Runs often on the calling thread while headers are parsed. Throw from it to cancel.
  std::function<void()> poll = {};
  /// Lists what a file stores: a quantized checkpoint's codes and scales, and a Core ML model's every constant, in
  /// place of the weights that they make; a raster's overviews beside its images and masks.
  bool parts = false;
  /// A JSON object whose keys replace those of a quantized checkpoint's "quantization_config".
  std::string quantization_config = {};
  /// Says that every tensor will be read. A remote file's data then starts to arrive with its header.
  bool reads_all = false;
  /// Opens a source whose values or description cannot be vouched for, with a warning in place of InexactError.
  bool allow_inexact = false;
  /// If false, no read of the archive's tensors, or of the raster, checks a checksum.
  bool verify = true;
};

/// Opens a file, a Hugging Face folder, an .mlpackage or .mlmodelc, a shard index or the first file of a split GGUF.
/// `path` may also be "http(s)://...", "s3://bucket/key", "hf://org/repo[@revision][/file]" or "ollama:name[:tag]".
///
/// The format is told from the bytes, never from the name. Only headers are read, and every tensor is checked to lie
/// inside its file. For a quantized checkpoint, so are its config and the few bytes in which a layer gives its shape.
Archive open(const std::string& path, const OpenOptions& options = {});

/// Opens a single file from any Source, such as `memory_source`.
Archive open(const std::shared_ptr<const Source>& source, const OpenOptions& options = {});

/// The bytes of the one file at a path or a URL, in any form that `open` takes.
std::shared_ptr<const Source> open_source(const std::string& path, const OpenOptions& options = {});

}  // namespace ferry
