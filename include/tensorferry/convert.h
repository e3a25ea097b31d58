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
  /// The value's type, spelled as `Value::type_name` spells it, such as "u32". If it is empty, an existing key keeps
  /// its type, a GGUF key that llama.cpp knows takes the type that llama.cpp reads, and any other key is a string.
  std::string type = {};
  /// A typed value to use in place of `text` and `type`. A GGUF key that llama.cpp knows still takes its own type.
  std::optional<Value> value = {};
};

/// Sets a metadata key to the contents of a text file. `key` may end in ":TYPE", with a type as in MetadataEdit.
struct MetadataFile {
  std::string key;
  std::string path;
};

/// Gives a type, such as "q8_0", to the tensors whose names contain a match of `pattern`, a case-insensitive regular
/// expression.
struct TensorType {
  std::string pattern;
  std::string type;
};

enum class Resampling : uint8_t {
  kAverage,  ///< The mean of the valid pixels, weighted by the area that they cover.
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
  /// TIFF's predictor, where 1 means none. By default it is 2 for integers and 3 for floats.
  std::optional<uint32_t> predictor = {};
  /// A tile's width and height: a multiple of 16, up to 4096. By default it is 512, or less if that would leave the
  /// image or an overview exactly one tile wide and over 512 pixels tall.
  std::optional<uint32_t> tile_size = {};
  /// The number of overviews. By default, overviews are added until the smallest fits in one tile.
  std::optional<uint32_t> overviews = {};
  /// How overviews are made. By default, measurements are averaged, and pixels that may be class labels take the mode
  /// or the nearest value.
  std::optional<Resampling> resampling = {};
  /// Writes BigTIFF even if the file is under 4 GiB.
  bool bigtiff = false;

  bool operator==(const CogOptions&) const = default;
};

/// A job's progress, in bytes of the output's tensor data before any compression. With the option `fit`, the measuring
/// counts as the first quarter, and `total` is an estimate until the writing starts.
struct Progress {
  uint64_t done = 0;
  uint64_t total = 0;
};

/// The options of `tensorferry convert`, under the same names. With the defaults, every value is written exactly.
struct ConvertOptions {  // NOLINT(clang-analyzer-optin.performance.Padding): programs rely on the order.
  /// Casts floating and quantized tensors to this dtype. If it is c64 or c128, the complex tensors are cast instead.
  /// Integers and bools are left alone.
  std::optional<DType> dtype = {};

  /// For GGUF, one of llama-quantize's names, such as "Q4_K_M"; for SBS, "sfp", "nuq" or "i8"; for safetensors, "nf4"
  /// or "fp8". Several names, separated by commas, ask for a set of outputs; see `convert`. The options down to
  /// `leave_output_tensor` are llama-quantize's.
  std::string quantize = {};
  bool pure = false;
  bool allow_requantize = false;
  /// The path of an importance matrix, as GGUF or in the older .dat format.
  std::string imatrix = {};
  /// An importance matrix in memory, with one entry for each weight. An entry has its weight's name in the output, and
  /// a shape that `ferry::quantize` takes. These entries add to those of `imatrix`, and replace any of the same name.
  std::vector<Tensor> importance = {};
  /// These two keep, or drop, the importance entries whose names contain one of the texts.
  std::vector<std::string> include_weights = {};
  std::vector<std::string> exclude_weights = {};
  /// The first rule that matches a tensor's name in the output wins.
  std::vector<TensorType> tensor_type = {};
  /// The path of a text file with more rules, each PATTERN=TYPE, separated by spaces or line breaks.
  std::string tensor_type_file = {};
  std::string output_tensor_type = {};
  std::string token_embedding_type = {};
  bool leave_output_tensor = false;
  /// With "nf4", quantizes the scales too, as bitsandbytes' `bnb_4bit_use_double_quant` does.
  bool double_quant = false;

  /// Globs that match whole source names, in which `*` matches dots too. An empty `include` selects every tensor, and
  /// `exclude` wins over it.
  std::vector<std::string> include = {};
  std::vector<std::string> exclude = {};
  /// The next three options rename the selected tensors, in this order. Each prefix is removed once from the names that
  /// start with it.
  std::vector<std::string> strip_prefix = {};
  /// Each rule replaces every occurrence of a text. The exception is a rule that deletes a text ending in "." or "/":
  /// if some name starts with that text, the rule strips it as a prefix.
  std::vector<Rename> rename = {};
  /// Each rule replaces every match of an ECMAScript regular expression. In `to`, \\1 to \\9 stand for its groups.
  std::vector<Rename> rename_regex = {};
  std::vector<MetadataEdit> metadata = {};

  /// The output format, in place of the one that the destination's ending names. Writing to a Sink requires it.
  std::string to = {};
  /// The most bytes of tensor data in each output file, or 0 for a single file. A larger tensor gets a file to itself.
  uint64_t max_shard_size = 0;
  /// Splits the output into the same shards as the source.
  bool keep_split = false;
  /// Deflates the members of an NPZ.
  bool compress = false;
  /// Keeps the tensors' names and layouts. Otherwise a folder with a config.json that goes to GGUF or SBS, and a GGUF
  /// model that goes to a folder, are translated as models: names, layouts, config and tokenizer.
  bool raw = false;
  /// A LoRA adapter to merge into the weights: a folder that PEFT or MLX saved, or a GGUF.
  std::string lora = {};
  /// These two are as in OpenOptions. They apply to a source that is given by its path.
  bool parts = false;
  std::string quantization_config = {};
  CogOptions cog = {};

  /// Writes a result that will hold or compute something other than the source does, and warns of each difference.
  /// Without it, such a job throws InexactError and writes nothing.
  bool allow_inexact = false;
  /// If false, the source's checksums are not checked.
  bool verify = true;

  /// The number of threads, or 0 for every processor that the process may use. The output is the same at any count.
  unsigned threads = 0;
  /// Plans and reports, but writes nothing.
  bool dry_run = false;
  /// Measures what the conversion does to each tensor's values, in a dry run too. See `Report::Entry::error`.
  bool report = false;
  /// Flushes the output to the disk before returning. Output that replaces a file is flushed in any case.
  bool sync = false;

  Limits limits = {};
  WarningHandler on_warning = {};
  /// Runs on the calling thread: before any file is made, then about every 50 ms, and last just before the commit.
  /// Throw from it to cancel the job.
  std::function<void(const Progress&)> on_progress = {};
  /// Runs on the calling thread whenever the planning of the job waits for a server. Throw from it to cancel.
  std::function<void()> poll = {};

  /// The GGUF that holds a multimodal model's vision tower and projector. It is written if the model goes to GGUF, and
  /// read if the model goes to a folder.
  std::string mmproj = {};
  /// What `quantize` is to the model, such as "F16" or "Q8_0". By default the mmproj is not quantized.
  std::string mmproj_type = {};
  /// If set, the source is an adapter for the model at this path or URL, and it is translated between PEFT's form and
  /// llama.cpp's. The model's weights are not read.
  std::string base = {};

  /// Globs for the metadata keys to leave out. A key that another option sets is still written.
  std::vector<std::string> remove_metadata = {};
  std::vector<MetadataFile> metadata_file = {};
  /// The path of a file that holds the model's new chat template.
  std::string chat_template = {};
  /// The layers to remove from a model, counted from 0. The remaining layers are renumbered.
  std::vector<uint32_t> prune_layers = {};

  /// The path or URL of a file that `tensorferry-calibrate` made for this model. With it, each weight's rounding error
  /// is made up for by the weights that are rounded later. The file serves as the importance matrix too.
  std::string calibration = {};
  /// A size, as "4.5GB", "4.25bpw" or a number of bytes. Each tensor of a GGUF model gets the type that makes the
  /// expected loss of the whole least, and the output is no larger than the size. It takes the place of `quantize`.
  std::string fit = {};
};

/// What a conversion wrote, or what a dry run would write.
struct Report {
  /// How far the written values are from the source's. Values that are not finite in the source do not count.
  struct Difference {
    double rmse = 0;
    /// `rmse` divided by the root mean square of the source's values.
    double relative = 0;
    double max_abs = 0;
  };
  struct Entry {
    std::string name;
    Shape shape;
    Encoding from;
    Encoding to;
    uint64_t nbytes;
    /// Set if `to` is a fallback. It is the type that was chosen first, but whose block size does not divide the length
    /// of the tensor's rows.
    std::optional<Encoding> fallback_from = {};
    /// Set if the option `report` is on and the tensor changes its encoding.
    std::optional<Difference> error = {};
    /// Set if the option `fit` measured the tensor. It is the KL divergence that the type `to` is expected to add, in
    /// nats for each token. Without a calibration, only the ratios between these numbers mean anything.
    std::optional<double> expected_loss = {};
  };
  /// How the option `fit` chose the types.
  struct Fit {
    /// The most bytes that the job's files may have together, an mmproj too.
    uint64_t limit = 0;
    /// What the choice rests on: "calibration", "imatrix" or "weights".
    std::string basis;
    /// The choice, as the lines of a `tensor_type_file`.
    std::vector<std::string> tensor_types;
  };
  struct File {
    /// The path is empty if the destination is a Sink.
    std::string path;
    /// In a dry run of compressed output, the size before compression.
    uint64_t size;
  };

  std::string format;
  std::vector<Entry> tensors;
  std::vector<File> files;

  /// The canonical spelling of the option `quantize`, such as "Q4_K_M". It is empty for a set. With the option `fit`,
  /// it is the nearest mix.
  std::string quantize = {};
  /// The path that was written, with "{quant}" replaced. For a set, it is the path as it was given.
  std::string destination = {};
  /// If the destination has "{quant}" in it, the report of each name in the option `quantize`, in their order. For a
  /// set, `files` lists the files of all members, and `tensors` has only those of an mmproj that the members share.
  std::vector<Report> members = {};
  /// Set if the option `fit` chose the types.
  std::optional<Fit> fit = {};

  /// Returns the average over all of the tensors, or 0 if they have no elements.
  double bits_per_weight() const;
};

/// Writes `source` to the path `destination`, whose ending picks the format. A path that ends in "/" is a folder.
///
/// The destination appears whole or not at all: after an exception or a kill, what was there before is still there.
/// Memory use is a few MiB for each thread, whatever the size of the tensors.
///
/// Each "{quant}" in `destination` stands for the name in the option `quantize`, and missing folders from there on are
/// created. With several names, the job writes a set: for each name, the bytes that a job with that name alone writes.
/// The source is read once, and no member appears until all are written.
Report convert(const Archive& source, const std::string& destination, const ConvertOptions& options = {});

/// Opens the path or URL `source`, and then converts it in the same way.
Report convert(const std::string& source, const std::string& destination, const ConvertOptions& options = {});

/// Writes one file in the format `options.to`.
Report convert(const Archive& source, Sink& destination, const ConvertOptions& options);

}  // namespace ferry
