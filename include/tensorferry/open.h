/// Opening files.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "tensorferry/archive.h"
#include "tensorferry/io.h"

namespace ferry {

/// Bounds on what an untrusted file may ask for. A call throws LimitError before it does work that would exceed one.
struct Limits {
  /// Bytes of a safetensors or NPY header, a shard index, a config or tokenizer, a zip directory, or a TIFF's tags.
  uint64_t max_header_size = 100'000'000;
  /// Bytes of a GGUF's metadata and tensor table, of a PyTorch checkpoint's pickle, or of a Core ML program.
  uint64_t max_metadata_size = uint64_t{1} << 30;
  /// Bounds the tensors of a source, a TIFF's directories, the tiles of the opened images, and a model's tokens.
  uint64_t max_tensors = 10'000'000;
  /// The depth of nested arrays and objects. A value above 1,000 counts as 1,000.
  uint64_t max_nesting = 256;
  /// Guards against decompression bombs: data that expands to over 4 GiB may be at most this many times its stored
  /// size.
  uint64_t max_expansion = 10'000;
};

/// Receives each warning as one printable line, on the thread that called the library. Throwing from it ends the call.
using WarningHandler = std::function<void(const std::string& message)>;

struct OpenOptions {
  Limits limits = {};
  WarningHandler on_warning = {};
  /// Runs often on the calling thread while headers are parsed. Throw from it to cancel.
  std::function<void()> poll = {};
  /// Lists a quantized checkpoint's codes and scales, and every constant of a Core ML model, in place of the weights
  /// that are decoded from them. Also lists a raster's overviews, in addition to its images and masks.
  bool parts = false;
  /// A JSON object whose keys replace those of a quantized checkpoint's "quantization_config".
  std::string quantization_config = {};
  /// Says that every tensor will be read. A remote file's data then starts to arrive with its header.
  bool reads_all = false;
  /// Opens a source whose values or metadata may come out wrong, with a warning in place of InexactError.
  bool allow_inexact = false;
  /// If false, reads of the archive's tensors, or of the raster, skip their checksums.
  bool verify = true;
};

/// Opens a file, a Hugging Face folder, an .mlpackage or .mlmodelc, a shard index or the first file of a split GGUF.
/// `path` may also be "http(s)://...", "s3://bucket/key", "hf://org/repo[@revision][/file]" or "ollama:name[:tag]".
///
/// The format is told from the bytes, never from the name. Only headers are read, and every tensor is checked to lie
/// inside its file. Of a quantized checkpoint, the config is read too, and the few bytes that give a layer's shape.
Archive open(const std::string& path, const OpenOptions& options = {});

/// Opens a single file from any Source, such as `memory_source`.
Archive open(const std::shared_ptr<const Source>& source, const OpenOptions& options = {});

/// Opens the raw bytes of a single file, at a path or a URL in any form that `open` takes.
std::shared_ptr<const Source> open_source(const std::string& path, const OpenOptions& options = {});

}  // namespace ferry
