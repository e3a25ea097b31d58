/// Writing files.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorferry/archive.h"
#include "tensorferry/encoding.h"
#include "tensorferry/io.h"
#include "tensorferry/open.h"

namespace ferry {

/// Replaces `from` with `to` in a tensor's name.
struct Rename {
  std::string from;
  std::string to;
};

/// Sets a metadata key from text.
struct MetadataEdit {
  std::string key;
  std::string text;
  /// As in `Value::type_name`. If empty, an existing key keeps its type, a GGUF key that llama.cpp knows takes the type
  /// that it reads, and any other is a string.
  std::string type = {};
  /// If set, it is used in place of `text` and `type`. For a GGUF key that llama.cpp knows, it is converted.
  std::optional<Value> value = {};
};

/// Gives a type, such as "q8_0", to the tensors in whose names a regular expression is found, in any case.
struct TensorType {
  std::string pattern;
  std::string type;
};

enum class Resampling : uint8_t {
  kAverage,  ///< Of the valid pixels, by the area that they cover.
  kNearest,
  kMode,  ///< The commonest valid value, for class labels.
};

/// Takes "average", "nearest" or "mode", in any case. Throws std::invalid_argument.
Resampling parse_resampling(std::string_view name);

/// How a Cloud-Optimized GeoTIFF is written.
struct CogOptions {
  /// "deflate" (the default), "zstd" or "none".
  std::string compression = {};
  /// 1 to 12 for Deflate, by default 6; 1 to 22 for ZSTD, by default 3.
  std::optional<uint32_t> compression_level = {};
  /// 1 for none. By default, 2 for integers and 3 for floats.
  std::optional<uint32_t> predictor = {};
  /// A multiple of 16, up to 4096. By default 512, or less if a tall level would be exactly one tile wide.
  std::optional<uint32_t> tile_size = {};
  /// By default, as many as it takes for one tile to hold the last.
  std::optional<uint32_t> overviews = {};
  /// By default the average of measurements, and the mode or the nearest of what may be class labels.
  std::optional<Resampling> resampling = {};
  /// Writes BigTIFF even if the file is under 4 GiB.
  bool bigtiff = false;

  bool operator==(const CogOptions&) const = default;
};

/// Bytes of tensor data, as they are in the output before any compression.
struct Progress {
  uint64_t done = 0;
  uint64_t total = 0;
};

/// The options of `tensorferry convert`, under the same names. With none set, every value arrives exactly.
struct ConvertOptions {  // NOLINT(clang-analyzer-optin.performance.Padding): programs rely on the order.
  /// Casts floating and quantized tensors; c64 and c128 cast complex ones instead. Integers and bools are left alone.
  std::optional<DType> dtype = {};

  /// For GGUF, one of llama-quantize's names, such as "Q4_K_M"; for SBS, "sfp", "nuq" or "i8"; for safetensors, "nf4"
  /// or "fp8". The options down to `leave_output_tensor` are llama-quantize's.
  std::string quantize = {};
  bool pure = false;
  bool allow_requantize = false;
  /// The path of an importance matrix, as GGUF or in the older form.
  std::string imatrix = {};
  /// Entries in place of that file's, or beside them, as `ferry::quantize` takes them. Each has its tensor's new name.
  std::vector<Tensor> importance = {};
  /// Keep, or drop, the entries whose names have one of these texts in them.
  std::vector<std::string> include_weights = {};
  std::vector<std::string> exclude_weights = {};
  /// The first that matches a tensor's new name wins.
  std::vector<TensorType> tensor_type = {};
  /// The path of a text file of further PATTERN=TYPE, between spaces or line breaks.
  std::string tensor_type_file = {};
  std::string output_tensor_type = {};
  std::string token_embedding_type = {};
  bool leave_output_tensor = false;
  /// With "nf4", quantizes the scales too, as bitsandbytes' `bnb_4bit_use_double_quant` does.
  bool double_quant = false;

  /// Globs over whole source names; `*` crosses dots. No `include` means every tensor, and `exclude` wins.
  std::vector<std::string> include = {};
  std::vector<std::string> exclude = {};
  /// These three follow the globs, in this order. Each prefix is taken once from the names that start with it.
  std::vector<std::string> strip_prefix = {};
  /// Each replaces every occurrence of a text. But one that deletes a text that ends in "." or "/", and with which some
  /// name starts, strips that prefix.
  std::vector<Rename> rename = {};
  /// Each replaces every match of an ECMAScript regular expression. In `to`, \\1 to \\9 stand for its groups.
  std::vector<Rename> rename_regex = {};
  std::vector<MetadataEdit> metadata = {};

  /// The output format, in place of the one that the destination's ending names. A Sink needs it.
  std::string to = {};
  /// Bytes of tensor data in each output file; 0 for one file. A larger tensor gets a file to itself.
  uint64_t max_shard_size = 0;
  /// Gives the output the shards of the source.
  bool keep_split = false;
  /// Deflates the members of an NPZ.
  bool compress = false;
  /// A folder with a config.json that goes to GGUF or SBS, and a GGUF model that goes to a folder, are translated as
  /// models: names, layouts, config and tokenizer. This moves their tensors as they are instead.
  bool raw = false;
  /// The folder of a PEFT LoRA adapter, which is merged into the weights.
  std::string lora = {};
  /// These two are as in OpenOptions, for a source that is given by its path.
  bool parts = false;
  std::string quantization_config = {};
  CogOptions cog = {};

  /// Writes a result that will hold or compute something other than the source does, and warns of each difference.
  /// Without it, such a job throws InexactError and writes nothing.
  bool allow_inexact = false;
  /// As in OpenOptions.
  bool verify = true;

  /// 0 for as many as the process may use. The output is the same at any count.
  unsigned threads = 0;
  /// Plans and reports, but writes nothing.
  bool dry_run = false;
  /// Measures what the conversion does to each tensor's values, in a dry run too. See `Report::Entry::error`.
  bool report = false;
  /// Flushes the output to the disk before returning. Output that replaces a file always is.
  bool sync = false;

  Limits limits = {};
  WarningHandler on_warning = {};
  /// Runs on the calling thread: before any file is made, then about every 50 ms, and last just before the commit.
  /// Throw from it to cancel the job.
  std::function<void(const Progress&)> on_progress = {};
  /// Runs on the calling thread before that, whenever the planning waits for a server. Throw from it to cancel.
  std::function<void()> poll = {};
};

/// What a conversion wrote, or what a dry run would write.
struct Report {
  /// How far the written values are from the source's. Those that are not finite in the source do not count.
  struct Difference {
    double rmse = 0;
    /// `rmse` over the root mean square of the source's values.
    double relative = 0;
    double max_abs = 0;
  };
  struct Entry {
    std::string name;
    Shape shape;
    Encoding from;
    Encoding to;
    uint64_t nbytes;
    /// If `to` is a fallback, the type that the rows do not fit.
    std::optional<Encoding> fallback_from = {};
    /// With the option `report`, for a tensor that changes its encoding.
    std::optional<Difference> error = {};
  };
  struct File {
    /// Empty for a Sink.
    std::string path;
    /// In a dry run of compressed output, the size before compression.
    uint64_t size;
  };

  std::string format;
  std::vector<Entry> tensors;
  std::vector<File> files;

  /// Over all of the tensors; 0 if they have no elements.
  double bits_per_weight() const;
};

/// Writes `source` to the path `destination`, whose ending picks the format; one that ends in "/" is a folder.
///
/// The destination appears whole or not at all: after an exception or a kill, what was there before is still there.
/// Memory use is a few MiB for each thread, whatever the size of the tensors.
Report convert(const Archive& source, const std::string& destination, const ConvertOptions& options = {});

/// Opens `source` first.
Report convert(const std::string& source, const std::string& destination, const ConvertOptions& options = {});

/// Writes one file in the format `options.to`.
Report convert(const Archive& source, Sink& destination, const ConvertOptions& options);

}  // namespace ferry
