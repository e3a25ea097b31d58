#include "convert/job.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/fail.h"
#include "io/paths.h"
#include "models/gguf_keys.h"
#include "targets/gguf/target.h"
#include "tensorferry/detail/frontend.h"
#include "transform/metadata_edits.h"
#include "transform/whole_file_dtype.h"

namespace ferry {
namespace {

using Wrong = std::invalid_argument;

QuantizeOptions check_fit(const FormatRow& output, ConvertOptions options) {
  const FitSize size = FitSize::parse(options.fit);
  if (output.target != &gguf::kTarget) fail<Wrong>("--fit is for GGUF, not {}", output.format->name);
  const char* rival = !options.quantize.empty() ? "--quantize" : options.pure ? "--pure" : "--dtype";
  if (!options.quantize.empty() || options.pure || options.dtype)
    fail<Wrong>("--fit chooses the types, so leave out {}; --tensor-type can set some of them", rival);
  if (!options.base.empty()) fail<Wrong>("--fit is for a whole model, and --base writes an adapter");
  options.quantize = "Q8_0";
  QuantizeOptions quantize = output.target->quantizer->check(options);
  quantize.fit = size;
  return quantize;
}

std::optional<QuantizeOptions> check_quantize(const FormatRow& output, const ConvertOptions& options) {
  check_quantize_dependencies(options);
  if (!options.fit.empty()) return check_fit(output, options);
  if (options.quantize.empty()) return std::nullopt;
  const Quantizer* own = output.target->quantizer;
  if (own != nullptr && !own->advice_for(options.quantize).empty()) return own->check(options);
  for (const FormatRow& other : all_formats()) {
    if (other.target == nullptr || other.target->quantizer == nullptr) continue;
    const std::string advice = other.target->quantizer->advice_for(options.quantize);
    if (advice.empty()) continue;
    const std::string choices =
        own != nullptr ? fmt::format(" (this format takes {})", fmt::join(own->names(), ", ")) : "";
    fail<Wrong>("{} cannot hold {}{}", output.format->name, advice, choices);
  }
  if (own == nullptr) fail<Wrong>("{} holds no quantized types, so it takes no --quantize", output.format->name);
  return own->check(options);  // This throws, and lists the names that the format takes.
}

PlanOptions check_plan_options(const FormatRow& output, const ConvertOptions& options, const StageOptions& common) {
  const Format& format = *output.format;
  if ((options.max_shard_size != 0 || options.keep_split) && !format.shards) {
    fail<Wrong>("{} has no shards; {} is for safetensors and gguf", format.name,
                options.keep_split ? "--keep-split" : "--max-shard-size");
  }
  if (options.max_shard_size != 0 && options.keep_split) fail<Wrong>("give --keep-split or --max-shard-size, not both");
  if (options.compress && format.tiles) fail<Wrong>("for a GeoTIFF, name the codec with --compression");
  if (options.compress && !format.compresses) fail<Wrong>("{} has no compression; --compress is for npz", format.name);
  if (!format.tiles && options.cog != CogOptions())
    fail<Wrong>("the options for tiles, overviews and their compression are for GeoTIFF, not {}", format.name);
  PlanOptions plan{common, options.max_shard_size, options.keep_split, options.compress, options.cog};
  if (output.target->check_options != nullptr) output.target->check_options(plan);
  return plan;
}

void check_base(const ConvertOptions& options, const std::string& destination) {
  check_path(options.base);
  if (options.base.empty()) return;
  if (!options.lora.empty()) fail<Wrong>("--base keeps an adapter apart and --lora merges one, so give only one");
  if (options.raw || options.parts || !options.mmproj.empty())
    fail<Wrong>("--base translates an adapter, so it takes no --raw, --parts or --mmproj");
  if (options.max_shard_size != 0) fail<Wrong>("nothing loads the shards of an adapter, so leave out --max-shard-size");
  if (options.dtype && std::ranges::count(std::array{DType::kF32, DType::kF16, DType::kBF16}, *options.dtype) == 0)
    fail<Wrong>("an adapter's --dtype is f32, f16 or bf16");
  if (destination.ends_with('/') && !options.quantize.empty())
    fail<Wrong>("PEFT loads no quantized adapter, so leave out --quantize; --dtype bf16 makes it smaller");
}

UserMetadata check_metadata(const FormatRow& output, const ConvertOptions& options) {
  if (!options.chat_template.empty() && output.editor == nullptr)
    fail<Wrong>("{} has no place for a chat template; --chat-template is for GGUF and folders", output.format->name);
  return read_user_metadata({.metadata = options.metadata,
                             .remove_metadata = options.remove_metadata,
                             .metadata_file = options.metadata_file,
                             .chat_template = options.chat_template,
                             .allow_inexact = options.allow_inexact,
                             .limits = options.limits,
                             .on_warning = options.on_warning});
}

// Returns the keys with which the job may label a runtime's file after its types are assigned.
std::vector<std::string> later_keys(const FormatRow& output, const ConvertOptions& options) {
  if (output.model == nullptr) return {};
  std::vector<std::string> keys{"general.file_type", "general.quantization_version"};
  if (options.imatrix.empty() && options.importance.empty() && options.calibration.empty()) return keys;
  for (const char* name : {"file", "dataset", "entries_count", "chunks_count"})
    keys.push_back(fmt::format("quantize.imatrix.{}", name));
  return keys;
}

// Returns the options for the types of the mmproj, if the job writes one. `of_model` is the model's --quantize.
std::optional<TypeOptions> check_mmproj(const FormatRow& output, const ConvertOptions& options,
                                        const std::string& destination,
                                        const std::optional<QuantizeOptions>& of_model) {
  check_path(options.mmproj);
  const bool writes = !options.mmproj.empty() && !destination.ends_with('/');
  if (!options.mmproj_type.empty() && !writes) fail<Wrong>("--mmproj-type is for a job that writes an --mmproj");
  if (options.mmproj.empty()) return std::nullopt;
  if (options.raw || options.parts) fail<Wrong>("--mmproj translates a model, so it takes no --raw or --parts");
  if (!writes) return std::nullopt;
  if (output.model == nullptr || output.model->for_gemma_cpp)
    fail<Wrong>("--mmproj is for a model that goes to GGUF, or from GGUF to a folder");
  if (destination.empty()) fail<Wrong>("--mmproj is a second file, so the model too must be written to a path");
  check_output_path(options.mmproj);
  if (options.mmproj.ends_with('/')) fail<Wrong>("--mmproj takes the path of a file, and not of a folder");
  const Quantizer& quantizer = *output.target->quantizer;
  if (!options.mmproj_type.empty() && quantizer.advice_for(options.mmproj_type).empty())
    fail<Wrong>("--mmproj-type takes a type such as F16, BF16, F32 or Q8_0, and not {}", quote(options.mmproj_type));

  ConvertOptions own{.quantize = options.mmproj_type, .pure = !options.mmproj_type.empty(), .dry_run = options.dry_run};
  const bool follows_model = own.quantize.empty() && of_model && !of_model->base_type.is_quantized();
  if (follows_model) own.quantize = options.quantize;
  return TypeOptions{{options.limits, options.on_warning, options.allow_inexact},
                     own.quantize.empty() ? options.dtype : std::nullopt,
                     check_quantize(output, own),
                     false,
                     "",
                     false,
                     options.report,
                     options.threads,
                     options.on_progress};
}

}  // namespace

Job check_job(const ConvertOptions& options, const std::string& destination) {
  const FormatRow& output = output_format(options.to, destination);
  if (options.dtype) {
    check_whole_file_dtype(*options.dtype);
    if (!output.format->holds(*options.dtype)) {
      fail<Wrong>("{} cannot hold {}; choose another --dtype or format", output.format->name,
                  dtype_name(*options.dtype));
    }
  }
  check_path(options.lora);
  if (!options.lora.empty() && options.parts) fail<Wrong>("--lora merges into whole weights, so leave out --parts");
  check_base(options, destination);
  const std::optional<QuantizeOptions> quantize = check_quantize(output, options);
  const UserMetadata metadata = check_metadata(output, options);
  std::vector<std::string> input_files = metadata.files;
  input_files.insert(input_files.end(), {options.imatrix, options.calibration, options.tensor_type_file});

  const bool selects = !options.include.empty() || !options.exclude.empty();
  const bool may_strip = !options.strip_prefix.empty() || !options.rename_regex.empty() ||
                         std::ranges::count(options.rename, "", &Rename::to) != 0;
  const bool counts_layers =
      std::ranges::any_of(metadata.edits, [](const MetadataEdit& edit) { return edit.key.ends_with(".block_count"); });
  const bool checks_model = (selects || may_strip || counts_layers || !options.rename.empty()) && !options.raw &&
                            !options.parts && options.base.empty();
  const bool casts = options.dtype.has_value();
  const bool quantizes = quantize && !quantize->only_copy;
  const bool holds_parts = output.target->keep_parts != nullptr;
  const bool may_keep_parts = holds_parts && !casts && !quantizes;
  // Weights with a merged adapter stay f32 if a later stage rounds them anyway. The exception is quantizing to a
  // checkpoint such as nf4, which records the dtype of the unquantized model, so the merge must keep that dtype.
  const bool rounds_merged_once = casts || (quantizes && !holds_parts);

  const std::optional<TypeOptions> mmproj_types = check_mmproj(output, options, destination, quantize);
  const StageOptions common{options.limits, options.on_warning, options.allow_inexact};
  const OpenOptions opening{.limits = options.limits,
                            .on_warning = options.on_warning,
                            .poll = options.poll,
                            .parts = options.parts,
                            .quantization_config = options.quantization_config,
                            .reads_all = !selects && !options.dry_run,
                            .allow_inexact = options.allow_inexact,
                            .verify = options.verify};
  return {.format = output,
          .destination = destination,
          .source = {opening, options.lora, options.mmproj, options.base, options.raw, options.include, options.exclude,
                     is_edited(metadata.edits, gguf_keys::kArchitecture)},
          .transform = {common, options.include, options.exclude, Renaming(options), may_strip, casts, may_keep_parts,
                        rounds_merged_once, checks_model, options.prune_layers},
          .translate = {common, metadata, later_keys(output, options), !options.raw && !options.parts, checks_model,
                        options.keep_split, may_keep_parts, mmproj_types.has_value(), options.dtype},
          .types = {common, options.dtype, quantize, options.parts, options.quantization_config, options.keep_split,
                    options.report, options.threads, options.on_progress},
          .plan = check_plan_options(output, options, common),
          .write = {common, options.threads, options.verify, options.report, options.dry_run, options.sync,
                    options.on_progress, std::move(input_files)},
          .mmproj_types = mmproj_types};
}

void check_output_path(const std::string& destination) {
  if (destination.empty() || destination == "-" || destination.find('\0') != std::string::npos)
    fail<Wrong>("{} is not a path to write to", quote(destination));
  if (is_url(destination))
    fail<Wrong>("{} is a URL, and those are only read; write to a path", quote(without_secrets(destination)));
}

}  // namespace ferry
