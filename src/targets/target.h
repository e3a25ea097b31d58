// A Target is what a conversion does for one output format and for the runtime that loads it. A Format only lays out
// bytes, whereas a Target may know about models. Each Target has a folder here, and a row in open/formats.cc.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "base/json.h"
#include "models/model.h"
#include "plan/layout.h"
#include "targets/quantize_options.h"
#include "transform/pruning.h"

namespace ferry {

struct Imatrix;

// The options of the stage that assigns types. Those with no comment mean what they mean in ConvertOptions.
struct TypeOptions : StageOptions {
  std::optional<DType> dtype;
  std::optional<QuantizeOptions> quantize;
  bool parts;
  std::string quantization_config;
  bool keep_split;
  bool report;
  // These two are for the trial cast that checks a raster's nodata.
  unsigned threads;
  std::function<void(const Progress&)> on_progress;
};

// Everything that a target may look at when it assigns types.
struct TypeRequest {
  const TypeOptions& options;
  std::span<const Tensor> tensors;
  const Metadata* model;                // The output's metadata if the tensors are a model, and otherwise null.
  std::span<const MetadataEdit> edits;  // The keys that the user sets.
  const Pruning& pruning;               // `model` still describes the layers that were there before it.
  const Imatrix& imatrix;               // It has no entries if the job has no importance matrix.
  bool is_translated;                   // The tensors were translated from a folder or a diffusion model.
  bool is_same_format;                  // The source has the output's format.
  bool to_folder;
  const Json* config;    // The source's config.json, or null if it has none or the job does not need it.
  bool writes_config;    // `config` is not null, and goes into the output.
  bool writes_settings;  // Some file that can hold a quantization config goes into the output.
};

struct Assignment {
  // What to write for each tensor of the request: one tensor, or the parts of a quantized layer, such as its codes and
  // scales. If an entry is empty, the tensor is cast to --dtype or keeps its stored type.
  std::vector<std::vector<OutputTensor>> outputs;
  Metadata keys = {};                            // Metadata that records the quantization.
  std::optional<Json> quantization_config = {};  // The same record for the model's config.json.
};

// What the output will hold, before it is divided into files.
struct OutputContents {
  std::vector<OutputTensor> tensors;
  Metadata metadata;
  std::vector<Attachment> attachments = {};
};

// A format's rules for --quantize.
struct Quantizer {
  // Returns the names that --quantize takes, without their aliases.
  std::vector<std::string> (*names)();
  // Helps a user who gave this format's --quantize `name` with another output format. Returns the end of the message
  // "<that format> cannot hold ...", such as "Q4_K_M; write a .gguf", or "" if this format does not take `name` either.
  std::string (*advice_for)(std::string_view name);
  // Throws std::invalid_argument for options that are wrong whatever the source holds.
  QuantizeOptions (*check)(const ConvertOptions& options);
  // Picks the types of all tensors at once, and warns about each option that had no effect.
  Assignment (*assign)(const TypeRequest& request, const QuantizeOptions& quantize);
};

// Throws Error if `tensor` is quantized already and `type` would quantize it again, unless the job allows that.
void check_requantizing(const Tensor& tensor, Encoding type, const TypeRequest& request);

// How a runtime's file holds a whole model, which a conversion translates to and from a Hugging Face folder.
struct ModelFormat {
  bool for_gemma_cpp = false;
  // `files` are the attachments of the model's folder.
  Archive (*write)(models::Model model, std::span<const Attachment> files, std::span<const MetadataEdit> edits,
                   const models::Context& context);

  // These three are null if a model cannot be read back from the format.
  bool (*is_model)(const Archive& file) = nullptr;
  models::Model (*read)(const Archive& file, const models::Context& context) = nullptr;
  // Whether `read` consumes the key. Other keys, such as a licence, stay in the metadata.
  bool (*is_model_key)(std::string_view key, const models::Model& model) = nullptr;

  // These two are for `diff`. `comparable_tensors` returns the model's tensors as the format stores them, or nothing if
  // the format cannot hold the model. It may split the matrices in `stored`, the other file's tensors, to match.
  std::vector<std::string> (*tensor_names)(const models::Weight& weight);
  std::optional<TensorList> (*comparable_tensors)(models::Model model, TensorList& stored,
                                                  const models::Context& context);
};

// Which of a raster's metadata a format can hold.
enum class RasterMetadata : uint8_t { kNone, kOfOneImage, kOfAllImages };

// The members are in the order in which a conversion uses them. Any function may be null.
struct Target {
  // Throws std::invalid_argument for options that are wrong whatever the source holds.
  void (*check_options)(const PlanOptions& options) = nullptr;

  // Whether a model's weights without their config are refused, because the runtime could not load the result.
  bool needs_model_config = false;
  // Adapts a source that will not be translated to the format's conventions.
  void (*adapt_source)(Archive& source, bool is_same_format) = nullptr;
  // For a source of the same format, updates the keys that name tensors. The two lists are in the same order.
  void (*rename_keys)(const TensorList& before, const TensorList& after, Metadata& metadata) = nullptr;
  // Gives the user's metadata edits the types that the runtime reads.
  void (*type_edits)(const Metadata& metadata, std::vector<MetadataEdit>& edits,
                     const WarningHandler& on_warning) = nullptr;

  // Gives the tensors the order and the shapes that the runtime needs. Returns whether they are a model.
  bool (*arrange)(std::vector<Tensor>& tensors, Metadata& metadata, const TypeOptions& options) = nullptr;
  const Quantizer* quantizer = nullptr;
  // Takes the place of the quantizer's `assign` if the runtime has rules for the types even without --quantize.
  Assignment (*assign_all)(const TypeRequest& request) = nullptr;
  // Writes a quantized checkpoint's layers as their stored codes and scales. If this is null, such layers are decoded.
  Assignment (*keep_parts)(const TypeRequest& request) = nullptr;
  // Whether --dtype applies to a tensor of a model.
  bool (*may_cast)(const Tensor& tensor, const TypeOptions& options) = nullptr;
  // A dtype that the format can hold but the runtime may not load. A tensor keeps this dtype by default only if the
  // source has the same format.
  std::optional<DType> avoided_dtype = {};
  // For a tensor whose encoding the format lacks, returns the encoding that stands in by convention, with no warning.
  std::optional<Encoding> (*usual_encoding)(const Tensor& tensor) = nullptr;
  RasterMetadata raster_metadata = RasterMetadata::kOfAllImages;
  // Sets the keys that describe the output's types, and refuses what the runtime would not load. `quantized` is null if
  // no Assignment was made.
  void (*finish)(OutputContents& output, const TypeRequest& request, const Assignment* quantized) = nullptr;

  // Refuses an output path if existing files next to it, such as a TIFF's sidecars, would change how the output is
  // read.
  void (*check_destination)(const Layout& layout, const std::string& path, const PlanOptions& options) = nullptr;
};

}  // namespace ferry
