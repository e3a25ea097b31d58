#include "convert/select.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/fail.h"
#include "convert/carried.h"
#include "encodings/plain.h"
#include "encodings/transcode.h"
#include "formats/gguf/gguf.h"
#include "schemes/config.h"
#include "schemes/fold.h"
#include "targets/metadata_edits.h"
#include "targets/safetensors/kept_layers.h"
#include "targets/target.h"
#include "tensor/archive_details.h"
#include "tensor/data.h"
#include "tensor/geometry.h"
#include "transform/filter.h"
#include "transform/renaming.h"

namespace ferry {
namespace {

Archive with_companions(const Archive& source) {
  Archive whole = source;
  for (const Tensor& companion : details_of(source).companions) whole.tensors.add(companion);
  return whole;
}

Metadata without_settings(const Metadata& metadata) {
  Metadata rest;
  for (const auto& [key, value] : metadata) {
    if (!schemes::is_settings_metadata(key)) rest.set(key, value);
  }
  return rest;
}

void check_part_names(std::span<const OutputTensor> tensors) {
  if (std::ranges::none_of(tensors, [](const OutputTensor& tensor) { return tensor.part_of != nullptr; })) return;
  std::unordered_set<std::string_view> names;
  for (const OutputTensor& tensor : tensors) {
    if (names.insert(tensor.name()).second) continue;
    fail<Error>("{} would name both a tensor and a part of a quantized layer; change it with --rename, or --exclude it",
                quote(tensor.name()));
  }
}

// Picks the encoding of each tensor that --quantize leaves alone.
class EncodingChoice {
 public:
  EncodingChoice(const Format& format, const ConvertOptions& options, bool model, const Archive& source)
      : format_(format),
        options_(options),
        model_(model),
        widens_f8_(&format == &gguf::kFormat && source.format != format.name) {
    for (const Tensor& tensor : source.tensors) {
      if (options.dtype && schemes::holds_packed_codes(source.tensors, tensor.name()))
        packed_codes_.insert(tensor.data().get());
    }
  }

  Encoding choose(const Tensor& tensor) {
    const bool casts =
        options_.dtype && may_cast(tensor) && whole_file_dtype_applies(*options_.dtype, tensor.encoding());
    return casts ? *options_.dtype : lossless(tensor);
  }

  void warn_of_widenings() const {
    for (const auto& [change, names] : widened_) {
      warn(options_.on_warning, "{} has no {}, so {} written as {}, exactly: {}", format_.name, change.first,
           names.size() == 1 ? "this is" : "these are", change.second, quote_some(names));
    }
  }

 private:
  bool may_cast(const Tensor& tensor) const {
    return model_ ? target_of(format_).may_cast(tensor, options_) : !packed_codes_.contains(tensor.data().get());
  }

  Encoding lossless(const Tensor& tensor) {
    const Encoding stored = tensor.encoding();
    if (format_.holds(stored) && !(widens_f8_ && stored == DType::kF8E4M3)) return stored;
    if (stored.is_quantized()) return stored.dtype();
    if (const std::optional<Encoding> usual = target_of(format_).usual_encoding(tensor)) return *usual;
    for (const Encoding wider : exact_widenings(stored.dtype())) {
      if (!format_.holds(wider) || wider == DType::kF8E4M3) continue;
      widened_[{stored.name(), wider.name()}].push_back(tensor.name());
      return wider;
    }
    const DType narrower = stored == DType::kC128 ? DType::kC64 : DType::kF32;
    const bool narrows = (stored == DType::kC128 || stored == DType::kF64) && format_.holds(narrower);
    fail<UnsupportedError>("tensor {} is {}, which {} cannot hold exactly; {}leave it out with --exclude",
                           quote(tensor.name()), stored.name(), format_.name,
                           narrows ? fmt::format("round it with --dtype {}, or ", dtype_name(narrower)) : "");
  }

  const Format& format_;
  const ConvertOptions& options_;
  bool model_;
  bool widens_f8_;  // Only recent builds of ggml load F8_E4M3.
  std::unordered_set<const TensorData*> packed_codes_;
  std::map<std::pair<std::string_view, std::string_view>, std::vector<std::string>> widened_;
};

std::vector<OutputTensor> outputs_of(const Tensor& tensor, Quantization* quantization, EncodingChoice& choice) {
  const std::optional<OutputTensor> quantized = quantization != nullptr ? quantization->choose(tensor) : std::nullopt;
  if (!quantized && tensor.encoding() == kUnknownEncoding) tensor.data()->open({});  // Throws, and says why.
  std::vector<OutputTensor> outputs =
      quantized ? quantization->parts_of(*quantized) : std::vector{OutputTensor{tensor, choice.choose(tensor)}};
  for (const OutputTensor& output : outputs) {
    if (can_transcode(output.source.encoding(), output.encoding)) continue;
    fail<UnsupportedError>("tensor {} is {}, which cannot be converted to {}; leave it out with --exclude",
                           quote(tensor.name()), tensor.encoding().name(), output.encoding.name());
  }
  return outputs;
}

size_t shard_of(const Archive& archive, size_t tensor_index) {
  const std::vector<size_t>& starts = details_of(archive).shard_starts;
  return static_cast<size_t>(std::ranges::upper_bound(starts, tensor_index) - starts.begin());
}

}  // namespace

void check_whole_file_dtype(DType dtype) {
  const Encoding wanted = dtype;
  if (is_complex(wanted) || (is_floating(wanted) && can_transcode(DType::kF32, wanted))) return;
  fail<std::invalid_argument>("for a whole file, --dtype takes f64, f32, f16, bf16, an f8 type, c64 or c128, not {}",
                              wanted.name());
}

bool whole_file_dtype_applies(DType dtype, Encoding stored) {
  return is_floating(dtype) ? is_floating(stored) : is_complex(stored);
}

Selection select(const Archive& source, const Format& format, const ConvertOptions& options, bool to_folder) {
  const bool has_layers =
      std::ranges::any_of(source.tensors, [](const Tensor& tensor) { return stored_layer(tensor) != nullptr; });
  const Target& target = target_of(format);
  const bool encodes = target.holds_parts() && !options.quantize.empty();
  const bool keeps_parts = has_layers && target.holds_parts() && !options.dtype && !encodes && options.lora.empty();
  const bool decodes = has_layers && !keeps_parts;
  const TravellingConfig config(source, options, to_folder, decodes, encodes);

  Selection selection{{}, carried_metadata(source, format, options)};
  if (decodes || encodes) selection.metadata = without_settings(selection.metadata);
  if (!has_layers && !encodes) config.carry_settings(selection.metadata);
  apply_edits(selection.metadata, options.metadata);
  const Archive chosen =
      keeps_parts ? filter_to_some(with_companions(source), options) : filter_to_some(source, options);
  std::vector<Tensor> tensors(chosen.tensors.begin(), chosen.tensors.end());
  config.restore_axes(tensors);
  const bool stays_gguf = &format == &gguf::kFormat && source.format == format.name;
  if (stays_gguf) keep_stored_shapes(source, tensors);
  Renaming(options).apply(tensors, options.on_warning);
  if (stays_gguf) rename_shape_keys(chosen.tensors, tensors, selection.metadata);
  const bool model = target.prepare(tensors, selection.metadata, options);

  std::unique_ptr<Quantization> quantization;
  if (keeps_parts) {
    quantization = std::make_unique<KeptLayers>(options, tensors, config.settings_travel());
  } else if (!options.quantize.empty()) {
    quantization = target.quantization(options, model ? &selection.metadata : nullptr, config, tensors);
  }
  EncodingChoice choice(format, options, model, chosen);
  for (size_t i = 0; i < tensors.size(); ++i) {
    for (OutputTensor& output : outputs_of(tensors[i], quantization.get(), choice)) {
      output.pass_options.must_be_finite = model && quantization && is_floating(tensors[i].encoding());
      output.pass_options.measure = options.report;
      if (options.keep_split) output.source_shard = shard_of(chosen, i);
      selection.tensors.push_back(std::move(output));
    }
  }
  check_part_names(selection.tensors);
  // Other programs write GGUF files that ggml does not load, and a copy of one serves those programs as well.
  if (&format == &gguf::kFormat && !stays_gguf) check_ggml_loads(selection.tensors, options);
  if (quantization) quantization->warn_of_departures();
  choice.warn_of_widenings();
  target.finish(selection, quantization.get(), options);
  selection.attachments = config.attachments(quantization ? quantization->settings() : std::nullopt);
  return selection;
}

}  // namespace ferry
