// The stages of a conversion, and what each hands to the next:
//
//   open -> transform -> translate -> assign types -> plan -> fill
//
// Each stage has a file of its own, and takes only its own part of the Job. `plan_conversions` in conversion.cc runs
// the first five, which work on lazy tensors and write nothing. delivery.cc then fills the planned files.
#pragma once

#include <unordered_set>

#include "convert/job.h"

namespace ferry {

// ---- Open (open_inputs.cc)

enum class Translation : uint8_t {
  kNone,
  kFromFolder,          // A Hugging Face folder becomes a runtime's file: GGUF for llama.cpp, or SBS for gemma.cpp.
  kToFolder,            // A runtime's file becomes a Hugging Face folder.
  kAdapter,             // An adapter goes from one library's form to another's.
  kFromDiffusionModel,  // A diffusion model's checkpoint or folder becomes a GGUF for ComfyUI and diffusers.
  kToDiffusersFolder,   // A diffusion model's GGUF becomes a folder for diffusers.
};

// Says which formats a job converts between, and whether it translates a model or merges an adapter. The first stage
// decides this, and the later stages only read it.
struct Route {
  const FormatRow& from;
  const FormatRow& to;
  bool to_folder;
  Translation translation;
  bool merges_adapter;
  bool writes_diffusion_gguf = false;  // This also holds, with no translation, if the source is such a GGUF already.

  bool is_same_format() const { return &from == &to; }
  // Whether a model gets a runtime's names and layouts.
  bool translates_for_runtime() const {
    return translation == Translation::kFromFolder || translation == Translation::kFromDiffusionModel;
  }
};

struct Inputs {
  Archive source;
  std::optional<Archive> adapter;  // The adapter to merge into the source.
  Route route;
  std::optional<Archive> mmproj = {};  // The source's vision tower, on the way to a folder.
  std::optional<Archive> base = {};    // The model that the source is an adapter for.
};

// Opens what the job needs besides `source`: an adapter, and the folder of a weights file that was given alone.
Inputs open_inputs(Archive source, const FormatRow& to, bool to_folder, const SourceOptions& options);

// Opens the GGUF adapter `path`, or the adapter in the folder `path` or in the folder that holds the file `path`. It is
// defined in open_adapter.cc.
Archive open_adapter(const std::string& path, OpenOptions options);

// Does the work of `open_inputs` for a job with --base. It is defined in translate_adapter.cc.
Inputs open_adapter_and_base(Archive source, const FormatRow& to, bool to_folder, const SourceOptions& options);

// The next three functions are defined in diffusion_source.cc.

// If the source is the transformer that `open` found in a pipeline's folder, makes it that subfolder's model alone.
// Throws unless the job writes a GGUF, since any other output would pass for a copy of the whole pipeline.
void take_from_pipeline(Archive& source, bool to_gguf, const SourceOptions& options);

// Whether the job is about a diffusion model. It is not if --include takes only a part of one, which is taken to be
// meant, or if --exclude leaves nothing of it.
bool selects_diffusion_model(const Archive& source, const SourceOptions& options);

// If the user named the weights file of a folder that diffusers saved, attaches that folder's config.json.
void attach_diffusers_config(Archive& source, const SourceOptions& options);

// Returns the folder of the source's first file. It is empty for a source that has no files.
std::string folder_of_source(const Archive& source);

// Returns the name of the source's folder, or the repository's name for a snapshot in the hub's cache.
std::string model_name(const Archive& source);

// ---- Transform (transform.cc)

// What happens to the quantized layers of a checkpoint such as GPTQ: it has none, their codes and scales are kept as
// stored, or they are decoded. This is decided before --include and --exclude are applied.
enum class QuantizedLayers : uint8_t { kNone, kKept, kDecoded };

bool has_quantized_layers(const Archive& archive);

// The tensors that will be written, before they have their types.
struct Contents {
  Archive archive;
  QuantizedLayers layers;
  // Tensors whose bytes are packed 4-bit codes, whatever their dtype says. --dtype must not cast them.
  std::unordered_set<const TensorData*> packed_codes = {};
  // The user's metadata edits that are still to be applied.
  std::vector<MetadataEdit> edits = {};
  // What --prune-layers has left to the stage that assigns types.
  Pruning pruning = {};
};

// Whether the adapter has the tensor names of the translated model, so that it must be merged after the translation.
bool merges_after_translation(const Archive& adapter, const Route& route);

// Returns the model with the adapter merged into it.
Archive merge_adapter(const Archive& base, const Archive& adapter, const Route& route, const TransformOptions& options);

// Does the same for a translated model, whose quantized layers it decodes if the adapter changes any.
Contents merge_into_translated(Contents contents, const Archive& adapter, const Route& route,
                               const TransformOptions& options);

// Whether a merge has left a checkpoint's quantized layers, and the set of its weights, as they were.
bool keeps_quantized_layers(const Archive& base, const Archive& merged);

// Selects and renames tensors, together with the metadata that belongs to them. If `must_decode` is set, quantized
// layers are not kept as they are stored.
Contents transform(Archive source, const Route& route, const TransformOptions& options, bool must_decode);

// Calls `inexact` if the output's config or metadata describes a model, but the job drops or renames tensors of
// `source` that the model needs. It is defined in model_check.cc.
void check_model_still_loads(const Archive& source, const Contents& contents, const Route& route,
                             const TransformOptions& options);

// Removes the layers of --prune-layers from a model that has the output's form, so it is called after `translate`.
void prune_layers(Contents& model, const Route& route, const TransformOptions& options);

// ---- Translate (translate.cc)

struct Translated {
  Contents model;
  std::optional<Contents> mmproj = {};
};

// Translates a model's names, layouts, config and tokenizer, if the route says so. Also gives each --metadata value the
// type that its key has in the output.
Translated translate(Contents contents, const Inputs& inputs, const TranslateOptions& options);

// Returns the adapter in the output's form. It is defined in translate_adapter.cc.
Archive translate_adapter(const Archive& adapter, const Archive& base, const TranslateOptions& options);

// ---- Assign types (assign_types.cc)

// Gives every tensor its output encoding, and makes the metadata and config.json agree with those encodings.
OutputContents assign_types(const Contents& contents, const Route& route, const Imatrix& imatrix,
                            const TypeOptions& options);

// Calls `use` with the request that `assign_types` would give the target. fit.h chooses types from it.
void with_type_request(const Contents& contents, const Route& route, const Imatrix& imatrix, const TypeOptions& options,
                       const std::function<void(const TypeRequest&)>& use);

// ---- Plan (plan_files.cc)

struct Plan {
  Archive source;                 // The archive that the tensors are read from, after all stages.
  std::vector<OutputFile> files;  // Copied attachments come first, and the file that a reader opens comes last.
  size_t attachment_count = 0;
  std::string stem;         // What the names of the weights files start with.
  Report report;            // `report.files` is in the same order as `files`.
  bool has_mmproj = false;  // Whether the first file is an mmproj. Such a plan has no attachments.
};

// Divides the output into files, and lays out each. In a folder, `folder_stem` names the weights.
Plan plan_files(OutputContents output, Archive source, const Format& format, const std::string& destination,
                std::string_view folder_stem, const PlanOptions& options);

// Adds the one file of `mmproj` to the plan of its model.
void add_mmproj(Plan& plan, Plan mmproj);

}  // namespace ferry
