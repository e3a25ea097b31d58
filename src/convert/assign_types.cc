// The fourth stage of a conversion. The target's quantizer sees all tensors at once, and assigns the types of those
// that it quantizes. Every other tensor gets the --dtype, or else its stored type, or else the narrowest type of the
// output format that holds its values exactly.
#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "convert/config_update.h"
#include "convert/stages.h"
#include "encodings/plain.h"
#include "encodings/transcode.h"
#include "targets/repacked.h"
#include "targets/tiff/raster_output.h"
#include "tensor/archive_details.h"
#include "tensor/data.h"
#include "transform/metadata_edits.h"
#include "transform/whole_file_dtype.h"

namespace ferry {
namespace {

// Maps a stored type and a wider output type to the names of the tensors that were widened from the one to the other.
using Widenings = std::map<std::pair<std::string_view, std::string_view>, std::vector<std::string>>;

Encoding exact_encoding(const Tensor& tensor, const Route& route, Widenings& widenings) {
  const Format& format = *route.to.format;
  const Target& target = *route.to.target;
  const Encoding stored = tensor.encoding();
  const bool is_avoided = target.avoided_dtype && stored == *target.avoided_dtype && !route.is_same_format();
  if (format.holds(stored) && !is_avoided) return stored;
  if (stored.is_quantized()) return stored.dtype();
  if (const auto usual = target.usual_encoding != nullptr ? target.usual_encoding(tensor) : std::nullopt) return *usual;
  for (const Encoding wider : exact_widenings(stored.dtype())) {
    if (!format.holds(wider) || wider == DType::kF8E4M3) continue;
    widenings[{stored.name(), wider.name()}].push_back(tensor.name());
    return wider;
  }
  const DType narrower = stored == DType::kC128 ? DType::kC64 : DType::kF32;
  const bool narrows = (stored == DType::kC128 || stored == DType::kF64) && format.holds(narrower);
  fail<UnsupportedError>("tensor {} is {}, which {} cannot hold exactly; {}leave it out with --exclude",
                         quote(tensor.name()), stored.name(), format.name,
                         narrows ? fmt::format("round it with --dtype {}, or ", dtype_name(narrower)) : "");
}

// Returns the type of a tensor that is not quantized: the --dtype if it applies to that tensor, and otherwise a type
// that holds the tensor's values exactly.
Encoding plain_encoding(const Tensor& tensor, const TypeRequest& request, const Contents& contents, const Route& route,
                        Widenings& widenings) {
  const TypeOptions& options = request.options;
  if (tensor.encoding() == kUnknownEncoding) tensor.data()->open({});  // This throws, and says why.
  const bool casts = options.dtype && whole_file_dtype_applies(*options.dtype, tensor.encoding()) &&
                     !is_repacked(tensor, request) &&
                     (request.model != nullptr ? route.to.target->may_cast(tensor, options)
                                               : !contents.packed_codes.contains(tensor.data().get()));
  return casts ? Encoding(*options.dtype) : exact_encoding(tensor, route, widenings);
}

// Returns the outputs of all the request's tensors, as one list. A tensor that has none in `assigned` gets a plain
// type. Throws if a tensor cannot be converted to its type, or if two outputs have the same name.
std::vector<OutputTensor> all_outputs(std::span<std::vector<OutputTensor>> assigned, const TypeRequest& request,
                                      const Contents& contents, const Route& route) {
  const TypeOptions& options = request.options;
  const std::vector<size_t>& shard_starts = details_of(contents.archive).shard_starts;
  std::vector<OutputTensor> all;
  all.reserve(request.tensors.size());
  // Names can collide only if a layer is written as several tensors, such as codes and scales, since those get new
  // names.
  const bool has_parts =
      std::ranges::any_of(assigned, [](const auto& parts) { return !parts.empty() && parts[0].part_of != nullptr; });
  std::unordered_set<std::string> names;
  Widenings widenings;
  for (size_t i = 0; i < request.tensors.size(); ++i) {
    const Tensor& tensor = request.tensors[i];
    const size_t first = all.size();
    if (i < assigned.size()) std::ranges::move(assigned[i], std::back_inserter(all));
    if (all.size() == first) all.push_back({tensor, plain_encoding(tensor, request, contents, route, widenings)});
    for (OutputTensor& output : std::span(all).subspan(first)) {
      if (!can_transcode(output.source.encoding(), output.encoding)) {
        fail<UnsupportedError>("tensor {} is {}, which cannot be converted to {}; leave it out with --exclude",
                               quote(tensor.name()), tensor.encoding().name(), output.encoding.name());
      }
      if (has_parts && !names.insert(output.name()).second) {
        fail<Error>(
            "{} would name both a tensor and a part of a quantized layer; change it with --rename, or --exclude it",
            quote(output.name()));
      }
      // Repacking checks the scales itself, which is much faster than decoding the values.
      output.pass_options.must_be_finite = request.model != nullptr && options.quantize &&
                                           is_floating(tensor.encoding()) && !is_repacked(tensor, request);
      output.pass_options.measure = options.report;
      if (options.keep_split)
        output.source_shard = static_cast<size_t>(std::ranges::upper_bound(shard_starts, i) - shard_starts.begin());
    }
  }
  for (const auto& [change, widened] : widenings) {
    warn(options.on_warning, "{} has no {}, so {} written as {}, exactly: {}", route.to.format->name, change.first,
         widened.size() == 1 ? "this is" : "these are", change.second, quote_some(widened));
  }
  return all;
}

void warn_of_quantized_source(const TypeRequest& request, std::span<const std::vector<OutputTensor>> assigned) {
  std::set<std::string> schemes;
  for (size_t i = 0; i < request.tensors.size(); ++i) {
    const Tensor& tensor = request.tensors[i];
    const bool is_requantized = is_repacked(tensor, request) && !assigned[i].empty() &&
                                assigned[i][0].encoding.is_quantized() && assigned[i][0].encoding != tensor.encoding();
    if (tensor.data()->folded() || is_requantized) schemes.emplace(tensor.encoding().name());
  }
  if (schemes.empty()) return;
  warn(request.options.on_warning,
       "the source is already quantized, as {}, so this loses more than it would of the original",
       quote_some({schemes.begin(), schemes.end()}));
}

bool changes_types(const TypeOptions& options) { return options.quantize && !options.quantize->only_copy; }

const Target& target_for(const Route& route, const TypeOptions& options) {
  // A plain copy from GGUF to GGUF keeps every type.
  const bool is_diffusion = route.writes_diffusion_gguf && (!route.is_same_format() || changes_types(options) ||
                                                            options.dtype || route.merges_adapter);
  return is_diffusion ? *route.to.diffusion_target : *route.to.target;
}

// Arranges the tensors into `tensors` and sets `metadata`. The request refers to both.
TypeRequest make_request(const Contents& contents, const Route& route, const Imatrix& imatrix,
                         const TypeOptions& options, const ConfigUpdate& config, std::vector<Tensor>& tensors,
                         Metadata& metadata) {
  const Target& target = target_for(route, options);
  metadata = config.metadata();
  apply_edits(metadata, contents.edits);
  tensors.assign(contents.archive.tensors.begin(), contents.archive.tensors.end());
  const bool is_model = target.arrange != nullptr && target.arrange(tensors, metadata, options);
  return {.options = options,
          .tensors = tensors,
          .model = is_model ? &metadata : nullptr,
          .edits = contents.edits,
          .pruning = contents.pruning,
          .imatrix = imatrix,
          .is_translated = route.translates_for_runtime(),
          .is_same_format = route.is_same_format(),
          .to_folder = route.to_folder,
          .config = config.json(),
          .writes_config = config.writes_config(),
          .writes_settings = config.writes_settings()};
}

}  // namespace

void with_type_request(const Contents& contents, const Route& route, const Imatrix& imatrix, const TypeOptions& options,
                       const std::function<void(const TypeRequest&)>& use) {
  const ConfigUpdate config(contents, route, options);
  std::vector<Tensor> tensors;
  Metadata metadata;
  use(make_request(contents, route, imatrix, options, config, tensors, metadata));
}

OutputContents assign_types(const Contents& contents, const Route& route, const Imatrix& imatrix,
                            const TypeOptions& options) {
  const bool quantizes = changes_types(options);
  const Target& target = target_for(route, options);
  const ConfigUpdate config(contents, route, options);
  OutputContents output;
  std::vector<Tensor> tensors;
  const TypeRequest request = make_request(contents, route, imatrix, options, config, tensors, output.metadata);

  const bool keeps_parts = contents.layers == QuantizedLayers::kKept;
  Assignment assignment;
  if (keeps_parts) {
    assignment = target.keep_parts(request);
  } else if (target.assign_all != nullptr) {
    assignment = target.assign_all(request);
  } else if (options.quantize) {
    assignment = target.quantizer->assign(request, *options.quantize);
  }
  if (quantizes && request.is_translated && !options.quantize->allow_requantize && !route.merges_adapter)
    warn_of_quantized_source(request, assignment.outputs);
  output.tensors = all_outputs(assignment.outputs, request, contents, route);

  if (target.raster_metadata != RasterMetadata::kNone) {
    describe_chosen_image(output, target.raster_metadata == RasterMetadata::kOfOneImage, contents.edits);
    keep_nodata_apart(output, options);
  }
  if (target.finish != nullptr) target.finish(output, request, keeps_parts || options.quantize ? &assignment : nullptr);
  contents.pruning.update(output.metadata);
  output.attachments = config.attachments(assignment.quantization_config);
  return output;
}

}  // namespace ferry
