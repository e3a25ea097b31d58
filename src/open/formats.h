// The registry of formats. A format's row carries all that the layers above the formats need to know about it, so that
// none of them has to test which format it has.
#pragma once

#include "plan/format.h"

namespace ferry {

struct Editor;
struct ModelFormat;
struct Target;

struct FormatRow {
  const Format* format;
  const Target* target = nullptr;                   // Null for a format that is only read.
  const ModelFormat* model = nullptr;               // Null unless it is a runtime's format for whole models.
  const Target* diffusion_target = nullptr;         // Takes the place of `target` for a diffusion model's types.
  const Editor* editor = nullptr;                   // Null unless `edit` takes the format.
  std::span<const std::string_view> synonyms = {};  // Other file extensions and --to values for the format.

  // Whether a file is of an unsupported format that this format's `probe` would wrongly accept, as Core ML's does ONNX.
  bool (*is_foreign)(std::string_view head) = nullptr;
  // Completes an archive that was just opened.
  void (*after_open)(Archive& archive) = nullptr;
  // Removes whatever has a meaning only in this format, before the archive is written in another format.
  void (*before_export)(Archive& archive) = nullptr;
  // A file may hold the codes and scales of quantized layers, which `open` combines into one tensor for each weight.
  bool is_checkpoint = false;
  // The metadata holds the settings of a training run, which may include credentials.
  bool has_run_settings = false;

  // The tensors are a raster's images and masks.
  bool is_raster = false;
  // The format stores no name for its one array, so `diff` pairs that array with a lone tensor of any name.
  bool is_nameless = false;
  // Whether the format has to store a tensor of `shape` under the shape `stored`, which has as many elements.
  bool (*stores_shape_as)(const Shape& shape, const Shape& stored) = nullptr;

  // These two are for `describe`: the characters around a layer's number in a name, and a note about bf16 tensors.
  std::string_view name_separators = "./";
  std::string_view bf16_note = {};
};

// Stands for every zip archive, until its list of members tells a PyTorch checkpoint from an NPZ.
extern const Format kZipFormat;

// The rows are in the order in which a file is probed. The small library has its own, in small/formats.cc.
std::span<const FormatRow> all_formats();

// Returns the row of the archive's format. An archive that did not come from `open` gets a row of defaults.
const FormatRow& row_of(const Archive& archive);

// Whether the archive is a runtime's file, such as a GGUF, that can be read back as a whole model.
bool is_runtime_model(const Archive& archive);

// Tells the format from the first bytes. If no candidate matches, throws an error that says what the source is.
const Format& detect_format(const Source& source, std::span<const FormatRow> candidates = all_formats());

// Returns the format that `to` names, or else the format that the path ends in. A folder gets safetensors. Throws
// std::invalid_argument if there is no such format.
const FormatRow& output_format(std::string_view to, std::string_view path);

}  // namespace ferry
