#include "api/select.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "api/gguf_models.h"
#include "api/kept_layers.h"
#include "api/metadata_edits.h"
#include "api/quantization.h"
#include "api/sbs_models.h"
#include "base/fail.h"
#include "base/names.h"
#include "encodings/plain.h"
#include "encodings/transcode.h"
#include "formats/gguf/gguf.h"
#include "formats/safetensors/safetensors.h"
#include "formats/sbs/sbs.h"
#include "formats/tiff/geo.h"
#include "formats/tiff/tiff.h"
#include "io/paths.h"
#include "recipes/gemma_cpp.h"
#include "recipes/llama_quantize.h"
#include "schemes/config.h"
#include "schemes/fold.h"
#include "tensor/data.h"
#include "tensor/geometry.h"
#include "tensorferry/load.h"

namespace ferry {
namespace {

bool is_selected(std::string_view name, const std::vector<std::string>& include,
                 const std::vector<std::string>& exclude) {
  const auto matches = [&](const std::string& glob) { return glob_matches(glob, name); };
  return (include.empty() || std::ranges::any_of(include, matches)) && std::ranges::none_of(exclude, matches);
}

Archive filter_to_some(const Archive& source, const ConvertOptions& options) {
  if (source.tensors.empty() && !source.skipped.empty()) {
    fail<Error>("the source has no tensors: {} is {}", quote(source.skipped[0].name),
                printable(source.skipped[0].reason));
  }
  Archive chosen = filter(source, options.include, options.exclude, options.on_warning);
  if (chosen.tensors.empty() && !source.tensors.empty()) {
    fail<Error>("--include and --exclude leave no tensor; globs match whole names, such as {}",
                quote(source.tensors.begin()->name()));
  }
  return chosen;
}

// A raster's mask goes along into another raster, unless it has several bands.
Archive with_mask(const Archive& source) {
  Archive whole = source;
  std::erase_if(whole.skipped, [&](const Skipped& other) {
    if (!other.tensor || other.tensor->shape()[0] != 1 || whole.tensors.find(other.name) != nullptr) return false;
    whole.tensors.add(*other.tensor);
    return true;
  });
  return whole;
}

Archive with_companions(const Archive& source) {
  Archive whole = source;
  for (const Tensor& companion : source.companions) whole.tensors.add(companion);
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
  if (std::ranges::none_of(tensors, [](const OutputTensor& tensor) { return tensor.whole != nullptr; })) return;
  std::unordered_set<std::string_view> names;
  for (const OutputTensor& tensor : tensors) {
    if (names.insert(tensor.name()).second) continue;
    fail<Error>("{} would name both a tensor and a part of a quantized layer; change it with --rename, or --exclude it",
                quote(tensor.name()));
  }
}

void rename(std::vector<Tensor>& tensors, const ConvertOptions& options) {
  if (options.rename.empty()) return;
  std::vector<bool> used(options.rename.size());
  std::unordered_map<std::string, std::string> old_names;
  for (Tensor& tensor : tensors) {
    std::string name = tensor.name();
    for (size_t i = 0; i < used.size(); ++i) {
      if (name.find(options.rename[i].from) != std::string::npos) used[i] = true;
      name = replace_all(name, options.rename[i].from, options.rename[i].to);
    }
    if (const auto [other, added] = old_names.emplace(name, tensor.name()); !added) {
      fail<Error>("--rename makes the tensors {} and {} collide: both would be named {}", quote(other->second),
                  quote(tensor.name()), quote(name));
    }
    tensor = tensor.renamed(std::move(name));
  }
  for (size_t i = 0; i < used.size(); ++i) {
    if (!used[i]) warn(options.on_warning, "no tensor has {} in its name to rename", quote(options.rename[i].from));
  }
}

// Picks the encoding of each tensor that --quantize leaves alone.
class EncodingChoice {
 public:
  EncodingChoice(const Format& format, const ConvertOptions& options, bool model, const TensorList& source)
      : format_(format), options_(options), model_(model) {
    for (const Tensor& tensor : source) {
      if (options.dtype && schemes::holds_packed_codes(source, tensor.name()))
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
    if (!model_) return !packed_codes_.contains(tensor.data().get());
    if (&format_ == &sbs::kFormat) return !gemma_cpp::must_be_f32(tensor.name()) || options_.dtype == DType::kF32;
    // In a GGUF model that is being quantized, what is left is to stay as it is.
    return options_.quantize.empty() && llama_quantize::touches(tensor);
  }

  Encoding lossless(const Tensor& tensor) {
    const Encoding stored = tensor.encoding();
    if (format_.holds(stored)) return stored;
    if (stored.is_quantized()) return stored.dtype();
    if (&format_ == &tiff::kFormat && stored == DType::kBool && tensor.name() == tiff::kMaskName) return DType::kU8;
    for (const Encoding wider : exact_widenings(stored.dtype())) {
      if (!format_.holds(wider)) continue;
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

// A raster's nodata must go on matching its pixels.
void cast_nodata(Selection& selection) {
  for (const OutputTensor& tensor : selection.tensors) {
    const bool is_image =
        tensor.name() == tiff::kImageName || (selection.tensors.size() <= 2 && tensor.name() != tiff::kMaskName);
    if (is_image && tensor.encoding != tensor.source.encoding())
      return tiff::cast_nodata(selection.metadata, tensor.encoding.dtype());
  }
}

size_t shard_of(const Archive& archive, size_t tensor_index) {
  const auto next = std::ranges::upper_bound(archive.shard_starts, tensor_index);
  return static_cast<size_t>(next - archive.shard_starts.begin());
}

}  // namespace

Archive filter(const Archive& source, const std::vector<std::string>& include, const std::vector<std::string>& exclude,
               const WarningHandler& on_warning) {
  Archive chosen;
  size_t index = 0;
  for (const Tensor& tensor : source.tensors) {
    for (auto& starts = chosen.shard_starts;
         starts.size() < source.shard_starts.size() && source.shard_starts[starts.size()] <= index;) {
      starts.push_back(chosen.tensors.size());
    }
    ++index;
    if (is_selected(tensor.name(), include, exclude)) chosen.tensors.add(tensor);
  }
  for (const auto* globs : {&include, &exclude}) {
    for (const std::string& glob : *globs) {
      if (std::ranges::none_of(source.tensors,
                               [&](const Tensor& tensor) { return glob_matches(glob, tensor.name()); }) &&
          std::ranges::none_of(source.skipped, [&](const Skipped& other) { return glob_matches(glob, other.name); })) {
        warn(on_warning, "the glob {} matches no tensor", quote(glob));
      }
    }
  }
  std::vector<Skipped> skipped = source.skipped;
  std::erase_if(skipped, [&](const Skipped& other) { return !is_selected(other.name, include, exclude); });
  warn_of_skipped(skipped, on_warning);
  return chosen;
}

void check_whole_file_dtype(DType dtype) {
  const Encoding wanted = dtype;
  if (is_complex(wanted) || (is_floating(wanted) && can_transcode(DType::kF32, wanted))) return;
  fail<std::invalid_argument>("for a whole file, --dtype takes f64, f32, f16, bf16, an f8 type, c64 or c128, not {}",
                              wanted.name());
}

bool whole_file_dtype_applies(DType dtype, Encoding stored) {
  return is_floating(dtype) ? is_floating(stored) : is_complex(stored);
}

void warn_of_skipped(const std::vector<Skipped>& skipped, const WarningHandler& on_warning) {
  std::map<std::string_view, std::vector<std::string>> by_reason;
  for (const Skipped& other : skipped) by_reason[other.reason].push_back(other.name);
  for (const auto& [reason, names] : by_reason)
    warn(on_warning, "left out, as {}: {}", printable(reason), quote_some(names));
}

void check_options(const Format& format, const ConvertOptions& options) {
  using Wrong = std::invalid_argument;
  if (options.dtype) {
    check_whole_file_dtype(*options.dtype);
    if (!format.holds(*options.dtype))
      fail<Wrong>("{} cannot hold {}; choose another --dtype or format", format.name, dtype_name(*options.dtype));
  }
  check_quantize_options(format, options);
  check_path(options.lora);
  if (!options.lora.empty() && options.parts) fail<Wrong>("--lora merges into whole weights, so leave out --parts");
  if ((options.max_shard_size != 0 || options.keep_split) && !format.shards) {
    fail<Wrong>("{} has no shards; {} is for safetensors and gguf", format.name,
                options.keep_split ? "--keep-split" : "--max-shard-size");
  }
  if (options.max_shard_size != 0 && options.keep_split) fail<Wrong>("give --keep-split or --max-shard-size, not both");
  if (options.compress && &format == &tiff::kFormat) fail<Wrong>("for a GeoTIFF, name the codec with --compression");
  if (options.compress && !format.compresses) fail<Wrong>("{} has no compression; --compress is for npz", format.name);
  if (&format != &tiff::kFormat && options.cog != CogOptions())
    fail<Wrong>("the options for tiles, overviews and their compression are for GeoTIFF, not {}", format.name);
  tiff::check_options(options.cog);
  if (std::ranges::count(options.rename, "", &Rename::from) != 0) fail<Wrong>("--rename needs some text to replace");
  if (std::ranges::count(options.metadata, "", &MetadataEdit::key) != 0) fail<Wrong>("--metadata needs a key");
}

TensorList take_chosen(const Archive& source, ConvertOptions& options) {
  const Archive chosen = filter_to_some(source, options);
  std::vector<Tensor> tensors(chosen.tensors.begin(), chosen.tensors.end());
  rename(tensors, options);
  options.include = options.exclude = {};
  options.rename = {};
  TensorList list;
  for (Tensor& tensor : tensors) list.add(std::move(tensor));
  return list;
}

Selection select(const Archive& source, const Format& format, const ConvertOptions& options, bool to_folder) {
  const bool has_layers =
      std::ranges::any_of(source.tensors, [](const Tensor& tensor) { return stored_layer(tensor) != nullptr; });
  const bool encodes = &format == &safetensors::kFormat && !options.quantize.empty();
  const bool keeps_parts =
      has_layers && &format == &safetensors::kFormat && !options.dtype && !encodes && options.lora.empty();
  const bool decodes = has_layers && !keeps_parts;
  const ModelConfig config(source, options, to_folder, decodes, encodes);

  Selection selection{{}, decodes || encodes ? without_settings(source.metadata) : source.metadata};
  apply_edits(selection.metadata, options.metadata);
  const Archive chosen = &format == &tiff::kFormat ? filter_to_some(with_mask(source), options)
                         : keeps_parts             ? filter_to_some(with_companions(source), options)
                                                   : filter_to_some(source, options);
  std::vector<Tensor> tensors(chosen.tensors.begin(), chosen.tensors.end());
  config.restore_axes(tensors);
  rename(tensors, options);
  if (&format == &sbs::kFormat) complete_sbs_model(tensors, selection.metadata, options.on_warning);

  const bool gguf_model = &format == &gguf::kFormat && llama_quantize::is_model(selection.metadata);
  const bool model = gguf_model || (&format == &sbs::kFormat && is_sbs_model(selection.metadata));
  if (gguf_model) arrange_gguf_model(tensors, selection.metadata, options);

  const std::unique_ptr<Quantization> quantization =
      keeps_parts ? std::make_unique<KeptLayers>(options, tensors, config.settings_travel())
                  : make_quantization(format, options, model ? &selection.metadata : nullptr, config, tensors);
  EncodingChoice choice(format, options, model, chosen.tensors);
  for (size_t i = 0; i < tensors.size(); ++i) {
    for (OutputTensor& output : outputs_of(tensors[i], quantization.get(), choice)) {
      output.treatment.must_be_finite = model && quantization && is_floating(tensors[i].encoding());
      output.treatment.measure = options.report;
      if (options.keep_split) output.source_shard = shard_of(chosen, i);
      selection.tensors.push_back(std::move(output));
    }
  }
  check_part_names(selection.tensors);
  if (quantization) quantization->warn_of_departures();
  choice.warn_of_widenings();
  if (!has_layers && !encodes) config.warn_if_settings_are_lost();
  if (&format == &sbs::kFormat) check_sbs_model(selection.tensors, selection.metadata, options.on_warning);
  if (options.dtype) cast_nodata(selection);
  if (&format == &gguf::kFormat) {
    label_gguf(selection.metadata, quantization.get(), options);
  } else if (quantization) {
    quantization->label(selection.metadata);
    if (keeps_parts || encodes) apply_edits(selection.metadata, options.metadata);  // The user's keys win.
  }
  selection.attachments = config.attachments(quantization ? quantization->settings() : std::nullopt);
  return selection;
}

}  // namespace ferry
