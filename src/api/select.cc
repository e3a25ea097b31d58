#include "api/select.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "base/fail.h"
#include "base/names.h"
#include "encodings/plain.h"
#include "encodings/transcode.h"
#include "formats/gguf/gguf.h"
#include "recipes/llama_quantize.h"
#include "tensor/data.h"
#include "tensor/geometry.h"
#include "tensor/value.h"

namespace ferry {
namespace {

bool is_selected(std::string_view name, const ConvertOptions& options) {
  const auto matches = [&](const std::string& glob) { return glob_matches(glob, name); };
  return (options.include.empty() || std::ranges::any_of(options.include, matches)) &&
         std::ranges::none_of(options.exclude, matches);
}

std::vector<Tensor> filter(const Archive& source, const ConvertOptions& options) {
  std::vector<Tensor> tensors;
  std::ranges::copy_if(source.tensors, std::back_inserter(tensors),
                       [&](const Tensor& tensor) { return is_selected(tensor.name(), options); });
  if (tensors.empty() && !source.tensors.empty()) {
    fail<Error>("--include and --exclude leave no tensor; globs match whole names, such as {}",
                quote(source.tensors.begin()->name()));
  }
  if (tensors.empty() && !source.skipped.empty()) {
    fail<Error>("the source has no tensors: {} is {}", quote(source.skipped[0].name),
                printable(source.skipped[0].reason));
  }
  for (const auto* globs : {&options.include, &options.exclude}) {
    for (const std::string& glob : *globs) {
      if (std::ranges::none_of(source.tensors,
                               [&](const Tensor& tensor) { return glob_matches(glob, tensor.name()); }) &&
          std::ranges::none_of(source.skipped, [&](const Skipped& other) { return glob_matches(glob, other.name); })) {
        warn(options.on_warning, "the glob {} matches no tensor", quote(glob));
      }
    }
  }

  std::vector<Skipped> skipped = source.skipped;
  std::erase_if(skipped, [&](const Skipped& other) { return !is_selected(other.name, options); });
  warn_of_skipped(skipped, options.on_warning);
  return tensors;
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

void apply_edits(Metadata& metadata, const std::vector<MetadataEdit>& edits) {
  for (const MetadataEdit& edit : edits) {
    const Value* existing = metadata.find(edit.key);
    const std::string type = !edit.type.empty() ? edit.type : existing != nullptr ? existing->type_name() : "str";
    try {
      metadata.set(edit.key, edit.value ? *edit.value : Value::parse(type, edit.text));
    } catch (const std::invalid_argument& error) {
      fail<std::invalid_argument>("metadata key {}: {}", quote(edit.key), error.what());
    }
  }
}

bool is_floating(Encoding encoding) { return encoding.spec().kind == Kind::kFloat || encoding.is_quantized(); }

// Picks each tensor's encoding.
class EncodingChoice {
 public:
  EncodingChoice(const Format& format, const ConvertOptions& options, bool model)
      : format_(format),
        options_(options),
        model_(model),
        mix_(options.quantize.empty() ? nullptr : &llama_quantize::find_mix(options.quantize)) {
    if (model && mix_ != nullptr && !mix_->uniform && !options.pure) {
      fail<UnsupportedError>(
          "for a model, {} is a mix of types, some of which have no encoder; add --pure to use {} throughout",
          mix_->name, mix_->base.name());
    }
  }

  Encoding choose(const Tensor& tensor) {
    if (tensor.encoding() == kUnknownEncoding) tensor.data()->open({});  // Throws, and says why.
    const std::optional<Encoding> asked = model_ && !llama_quantize::touches(tensor) ? std::nullopt : requested(tensor);
    if (!asked) return lossless(tensor);
    if (!can_transcode(tensor.encoding(), *asked)) {
      fail<UnsupportedError>("tensor {} is {}, which cannot be converted to {}; leave it out with --exclude",
                             quote(tensor.name()), tensor.encoding().name(), asked->name());
    }
    return *asked;
  }

  // The label for a model's general.file_type, if its matrices were given a type.
  std::optional<uint32_t> file_type() const {
    if (mix_ != nullptr) return mix_->file_type;
    return options_.dtype ? llama_quantize::file_type_of(*options_.dtype) : std::nullopt;
  }

  void report() const {
    if (!unfit_.empty()) {
      warn(options_.on_warning, "not quantized, as {} needs rows that are a multiple of {}: {}", mix_->base.name(),
           mix_->base.block_values(), quote_some(unfit_));
    }
    for (const auto& [change, names] : widened_) {
      warn(options_.on_warning, "{} has no {}, so {} written as {}, exactly: {}", format_.name, change.first,
           names.size() == 1 ? "this is" : "these are", change.second, quote_some(names));
    }
  }

 private:
  std::optional<Encoding> requested(const Tensor& tensor) {
    const Encoding stored = tensor.encoding();
    if (mix_ != nullptr && is_floating(stored) && tensor.shape().size() >= 2) {
      if (!rows_hold_whole_blocks(tensor.shape(), mix_->base)) {
        unfit_.push_back(tensor.name());
      } else if (stored.is_quantized() && stored != mix_->base && !options_.allow_requantize) {
        fail<Error>("tensor {} is already {}, and quantizing it again loses more; add --allow-requantize to do so",
                    quote(tensor.name()), stored.name());
      } else {
        return mix_->base;
      }
    }
    if (options_.dtype && whole_file_dtype_applies(*options_.dtype, stored)) return *options_.dtype;
    return std::nullopt;
  }

  Encoding lossless(const Tensor& tensor) {
    const Encoding stored = tensor.encoding();
    if (format_.holds(stored)) return stored;
    if (stored.is_quantized()) return stored.dtype();
    for (const Encoding wider : exact_widenings(stored.dtype())) {
      if (!format_.holds(wider)) continue;
      widened_[{stored.name(), wider.name()}].push_back(tensor.name());
      return wider;
    }
    const bool narrows = stored == DType::kC128 && format_.holds(DType::kC64);
    fail<UnsupportedError>("tensor {} is {}, which {} cannot hold exactly; {}leave it out with --exclude",
                           quote(tensor.name()), stored.name(), format_.name,
                           narrows ? "round it with --dtype c64, or " : "");
  }

  const Format& format_;
  const ConvertOptions& options_;
  bool model_;
  const llama_quantize::Mix* mix_;
  std::vector<std::string> unfit_;
  std::map<std::pair<std::string_view, std::string_view>, std::vector<std::string>> widened_;
};

}  // namespace

void check_whole_file_dtype(DType dtype) {
  const Encoding wanted = dtype;
  if (wanted.spec().kind == Kind::kComplex || (is_floating(wanted) && can_transcode(DType::kF32, wanted))) return;
  fail<std::invalid_argument>("for a whole file, --dtype takes f64, f32, f16, bf16, an f8 type, c64 or c128, not {}",
                              wanted.name());
}

bool whole_file_dtype_applies(DType dtype, Encoding stored) {
  return is_floating(dtype) ? is_floating(stored) : stored.spec().kind == Kind::kComplex;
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
  if (!options.quantize.empty() && !format.holds(llama_quantize::find_mix(options.quantize).base)) {
    fail<Wrong>("{} cannot hold {}; write a .gguf", format.name, printable(options.quantize));
  }
  if (options.pure && options.quantize.empty()) fail<Wrong>("--pure needs --quantize");
  if (options.max_shard_size != 0 && !format.shards)
    fail<Wrong>("{} has no shards; --max-shard-size is for safetensors and gguf", format.name);
  if (options.compress && !format.compresses) fail<Wrong>("{} has no compression; --compress is for npz", format.name);
  if (std::ranges::count(options.rename, "", &Rename::from) != 0) fail<Wrong>("--rename needs some text to replace");
  if (std::ranges::count(options.metadata, "", &MetadataEdit::key) != 0) fail<Wrong>("--metadata needs a key");
}

Selection select(const Archive& source, const Format& format, const ConvertOptions& options) {
  Selection selection{{}, source.metadata};
  apply_edits(selection.metadata, options.metadata);
  std::vector<Tensor> tensors = filter(source, options);
  rename(tensors, options);

  const bool model = &format == &gguf::kFormat && llama_quantize::is_model(selection.metadata);
  EncodingChoice choice(format, options, model);
  if (model && !as_count(llama_quantize::block_count(selection.metadata))) {
    warn(options.on_warning,
         "the model's keys are text, as in safetensors, where llama.cpp needs numbers; it will not load");
  }
  const std::optional<uint32_t> file_type = choice.file_type();
  if (model && file_type) std::ranges::sort(tensors, llama_quantize::comes_before, &Tensor::name);
  if (&format == &gguf::kFormat && (file_type || options.dtype)) {
    llama_quantize::relabel(selection.metadata, file_type);
    apply_edits(selection.metadata, options.metadata);  // The user's keys win.
  }
  for (Tensor& tensor : tensors) {
    const Encoding encoding = choice.choose(tensor);
    selection.tensors.push_back({std::move(tensor), encoding});
  }
  choice.report();
  if (!options.quantize.empty() &&
      std::ranges::none_of(selection.tensors, &Encoding::is_quantized, &OutputTensor::encoding)) {
    warn(options.on_warning, "--quantize found no tensor to quantize");
  }
  return selection;
}

}  // namespace ferry
