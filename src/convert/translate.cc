// The third stage of a conversion. A model or an adapter gets its new form, as another Archive of lazy tensors, which
// the later stages treat like any other. A language model goes through a models::Model on the way.
#include <algorithm>

#include "base/fail.h"
#include "convert/stages.h"
#include "encodings/spec.h"
#include "io/config_file.h"
#include "models/diffusion/diffusion.h"
#include "models/gguf_keys.h"
#include "models/vision/tower.h"
#include "tensor/archive_details.h"
#include "tensor/value.h"
#include "tensor/values.h"
#include "transform/filter.h"
#include "transform/metadata_edits.h"

namespace ferry {
namespace {

// Returns the string that --metadata sets `key` to, or an empty string if it does not set that key.
std::string name_given_for(std::span<const MetadataEdit> edits, std::string_view key) {
  std::string text = text_given_for(edits, key);
  if (text.empty() && is_edited(edits, key)) fail<std::invalid_argument>("metadata key {} needs a name", quote(key));
  return text;
}

// Returns the pooling that --metadata sets, under any architecture's prefix.
std::optional<models::Pooling::Mode> pooling_given_in(std::span<const MetadataEdit> edits) {
  std::optional<models::Pooling::Mode> mode;
  for (const MetadataEdit& edit : edits) {
    if (!edit.key.ends_with(fmt::format(".{}", models::kPoolingKey))) continue;
    const auto number = parse_number<uint8_t>(trimmed(edit.value ? edit.value->to_json() : edit.text));
    if (!number || *number > static_cast<uint8_t>(models::Pooling::Mode::kRank)) {
      fail<std::invalid_argument>(
          "metadata key {} takes 0 (none), 1 (mean), 2 (first token), 3 (last token) or 4 (rank)", quote(edit.key));
    }
    mode = models::Pooling::Mode{*number};
  }
  return mode;
}

std::optional<bool> flag_given_for(std::span<const MetadataEdit> edits, std::string_view key) {
  std::optional<bool> is_true;
  for (const MetadataEdit& edit : edits) {
    if (edit.key != key) continue;
    const std::string word = lower_case(trimmed(edit.value ? as_text(*edit.value) : edit.text));
    is_true = word == "true" || word == "1";
  }
  return is_true;
}

std::vector<MetadataEdit> typed_for(const Target& target, const Metadata& metadata, std::vector<MetadataEdit> edits,
                                    const WarningHandler& on_warning) {
  if (target.type_edits != nullptr) target.type_edits(metadata, edits, on_warning);
  return edits;
}

// Adapts the user's edits to the metadata that a translation made. The caller could not know the types of those keys,
// so a value of another type, unless it is a string, is turned into text, to be parsed as its key's type.
void fit_to_translated_keys(const Metadata& metadata, std::vector<MetadataEdit>& edits) {
  // Setting tokenizer.ggml.model can ask for no tokenizer. If the output has no such key, that was the edit's only use.
  if (metadata.find(tokenizers::kModelKey) == nullptr)
    std::erase_if(edits, [](const MetadataEdit& edit) { return edit.key == tokenizers::kModelKey; });
  for (MetadataEdit& edit : edits) {
    const Value* existing = metadata.find(edit.key);
    if (edit.value && existing != nullptr && existing->type_name() != edit.value->type_name() &&
        edit.value->get_if<std::string>() == nullptr)
      edit = {edit.key, edit.value->to_json()};
  }
}

bool is_for_tower(const MetadataEdit& edit) { return edit.key.starts_with("clip."); }

template <class Predicate>
std::vector<MetadataEdit> edits_where(std::vector<MetadataEdit> edits, Predicate is_wanted) {
  std::erase_if(edits, std::not_fn(is_wanted));
  return edits;
}

// Makes the user's changes to the keys and the chat templates of a job's files.
class OutputEditor {
 public:
  OutputEditor(const Route& route, const TranslateOptions& options)
      : route_(route), options_(options), keys_(options.metadata, options) {}

  // Returns an output that is not translated, with the edits that are still to be applied to it.
  Contents copied(Contents contents) {
    Archive& file = contents.archive;
    const bool is_runtimes = route_.to.model != nullptr;
    // `check_model_still_loads` compares a runtime's keys with the tensors if it runs. Decoded layers need no keys.
    const bool must_fit =
        options_.checks_keys && (is_runtimes ? !options_.checks_model : contents.layers != QuantizedLayers::kDecoded);
    auto edits = typed_for(*route_.to.target, file.metadata, options_.metadata.edits, options_.on_warning);
    contents.edits = keys_.prepare(file.metadata, {.format = route_.to,
                                                   .edits = std::move(edits),
                                                   .tensors = file.tensors,
                                                   .must_fit = must_fit,
                                                   .takes_templates = is_runtimes || !route_.to_folder,
                                                   .later_keys = options_.later_keys});
    if (route_.to_folder) replace_templates(file);
    return contents;
  }

  // Does the same for a runtime's file that a translation made. An mmproj takes no chat template.
  Contents translated(Archive file, std::vector<MetadataEdit> edits, QuantizedLayers layers, bool is_mmproj = false) {
    edits = typed_for(*route_.to.target, file.metadata, std::move(edits), options_.on_warning);
    fit_to_translated_keys(file.metadata, edits);
    edits = keys_.prepare(file.metadata, {.format = route_.to,
                                          .edits = std::move(edits),
                                          .tensors = file.tensors,
                                          .takes_templates = !is_mmproj,
                                          .later_keys = options_.later_keys});
    return {.archive = std::move(file), .layers = layers, .edits = std::move(edits)};
  }

  // On the way to a folder, the options name keys of the source. Reading the model then judges the new values.
  void apply_to_source(Archive& file, std::vector<MetadataEdit> edits, bool takes_templates) {
    if (route_.from.target != nullptr) edits = typed_for(*route_.from.target, file.metadata, std::move(edits), {});
    apply_edits(file.metadata, edits);
    edits = keys_.prepare(file.metadata, {.format = route_.from,
                                          .edits = std::move(edits),
                                          .tensors = file.tensors,
                                          .takes_templates = takes_templates});
    apply_edits(file.metadata, edits);
  }

  void replace_templates(Archive& folder) const {
    const ChatTemplates& templates = options_.metadata.templates;
    if (!templates.empty()) replace_template_files(templates, folder.attachments, options_.limits);
  }

  void warn_of_unmatched() const { keys_.warn_of_unmatched(); }

 private:
  const Route& route_;
  const TranslateOptions& options_;
  KeyEditor keys_;
};

void warn_of_tower(const Archive& folder, const models::Model& model, const ModelFormat& format,
                   const models::Context& context) {
  const bool can_convert = !format.for_gemma_cpp && models::has_known_tower(folder, model, context.limits);
  warn(context.on_warning, "{}{}{}", models::kVisionLeftOut, model.has_audio_tower ? " or the audio tower" : "",
       can_convert ? "; --mmproj FILE writes that too" : "");
}

void warn_of_metadata(const Archive& folder, const ModelFormat& format, const models::Context& context) {
  const auto is_kept = [&](const std::string& key) {
    return key == gguf_keys::kName || (!format.for_gemma_cpp && gguf_keys::is_description(key));
  };
  std::vector<std::string> left_out;
  for (const auto& [key, value] : folder.metadata) {
    if (key != "format" && !key.starts_with("total_") && !is_kept(key)) left_out.push_back(key);
  }
  if (!left_out.empty()) warn(context.on_warning, "the checkpoint's metadata is left out: {}", quote_some(left_out));
}

Translated from_folder(const Contents& contents, const FormatRow& to, const TranslateOptions& options,
                       OutputEditor& editor, const models::Context& context) {
  Archive folder = contents.archive;
  editor.replace_templates(folder);  // The template decides some of the tokenizer's keys too.
  const ModelFormat& format = *to.model;
  std::vector<MetadataEdit> edits = options.metadata.edits;
  const models::FolderChoice choice{
      .with_tokenizer =
          std::ranges::count(tokenizers::kNoVocabulary, name_given_for(edits, tokenizers::kModelKey)) == 0,
      .pre_tokenizer = name_given_for(edits, tokenizers::kPreTokenizerKey),
      .for_gemma_cpp = format.for_gemma_cpp,
      .folder_name = model_name(folder),
      .pooling = pooling_given_in(edits),
      .type_layer = {.single_texts = flag_given_for(edits, models::kSingleTextsKey)}};
  models::Model model = models::read_folder(folder, choice, context);
  std::optional<Contents> mmproj;
  if (options.writes_mmproj) {
    const auto is_shared = [](const MetadataEdit& edit) { return gguf_keys::is_description(edit.key); };
    mmproj =
        editor.translated(models::write_mmproj(models::read_tower(folder, model, context), model),
                          edits_where(edits, [&](const auto& edit) { return is_for_tower(edit) || is_shared(edit); }),
                          contents.layers, true);
    std::erase_if(edits, is_for_tower);
  } else if (!model.tower_tensors.empty()) {
    warn_of_tower(folder, model, format, context);
  }
  Archive file = format.write(std::move(model), folder.attachments, edits, context);
  warn_of_metadata(folder, format, context);
  return {editor.translated(std::move(file), std::move(edits), contents.layers), std::move(mmproj)};
}

void cast_dense_modules(models::Model& model, DType dtype) {
  for (models::Dense& module : model.dense) {
    module.weight = cast(module.weight, dtype);
    if (module.bias) module.bias = cast(*module.bias, dtype);
  }
}

Archive to_folder(Archive file, std::optional<Archive> mmproj, const FormatRow& from, const TranslateOptions& options,
                  OutputEditor& editor, const models::Context& context) {
  const ModelFormat& format = *from.model;
  std::vector<MetadataEdit> edits = options.metadata.edits;
  if (mmproj) {
    editor.apply_to_source(*mmproj, edits_where(edits, is_for_tower), false);
    std::erase_if(edits, is_for_tower);
  }
  editor.apply_to_source(file, std::move(edits), true);
  models::Model model = format.read(file, context);
  if (options.dtype && is_floating(*options.dtype)) cast_dense_modules(model, *options.dtype);
  Archive folder = mmproj ? models::write_folder(models::read_mmproj(*mmproj, model, context), model, context.limits)
                          : models::write_folder(model);
  for (const auto& [key, value] : file.metadata) {
    if (!format.is_model_key(key, model)) folder.metadata.set(key, value);
  }
  for (const Attachment& other : file.attachments) {
    const bool is_rewritten = model.tokenizer && tokenizers::is_tokenizer_file(other.name);
    if (!is_rewritten && !has_attachment(folder.attachments, other.name)) folder.attachments.push_back(other);
  }
  if (!model.tokenizer) editor.replace_templates(folder);
  folder.unread_files = file.unread_files;
  return folder;
}

Translated translated(const Contents& contents, const Inputs& inputs, const TranslateOptions& options,
                      OutputEditor& editor, const models::Context& context) {
  const Route& route = inputs.route;
  const Archive& source = contents.archive;
  switch (route.translation) {
    case Translation::kFromFolder: return from_folder(contents, route.to, options, editor, context);
    case Translation::kToFolder: {
      Contents folder{to_folder(source, inputs.mmproj, route.from, options, editor, context), contents.layers};
      // A family may repack a runtime's blocks as a checkpoint's quantized layers, which the source did not have.
      if (has_quantized_layers(folder.archive))
        folder.layers = options.may_keep_parts ? QuantizedLayers::kKept : QuantizedLayers::kDecoded;
      return {std::move(folder)};
    }
    default: break;
  }
  const auto translation_of = [&](const Archive& archive) {
    if (route.translation == Translation::kAdapter) return translate_adapter(archive, *inputs.base, options);
    const bool is_back = route.translation == Translation::kToDiffusersFolder;
    return is_back ? diffusion::write_folder(archive, context) : diffusion::write_gguf(archive, context);
  };
  const std::vector<MetadataEdit>& edits = options.metadata.edits;
  if (route.to.model != nullptr) return {editor.translated(translation_of(source), edits, contents.layers)};
  Archive edited = source;
  editor.apply_to_source(edited, edits, false);
  Archive folder = translation_of(edited);
  editor.replace_templates(folder);
  return {{std::move(folder), contents.layers}};
}

// Records that the tensors of `result` are read from the files of `input`.
void add_as_input(Archive& result, const Archive& input) {
  result.files.insert(result.files.end(), input.files.begin(), input.files.end());
  edit_details(result).stored_size += details_of(input).stored_size;
}

}  // namespace

Translated translate(Contents contents, const Inputs& inputs, const TranslateOptions& options) {
  const Route& route = inputs.route;
  const Archive& source = contents.archive;
  OutputEditor editor(route, options);
  if (route.translation == Translation::kNone) {
    Contents copied = editor.copied(std::move(contents));
    editor.warn_of_unmatched();
    return {std::move(copied)};
  }
  if (options.keep_split)
    fail<std::invalid_argument>("a model's tensors change, so it cannot --keep-split; give --max-shard-size");

  const bool is_folder = route.translation == Translation::kFromFolder;
  const std::string where = source.files.empty() ? "the source"
                            : is_folder          ? folder_of_source(source)
                                                 : source.files[0];
  Translated result =
      translated(contents, inputs, options, editor, {where, options.limits, options.on_warning, options.allow_inexact});
  editor.warn_of_unmatched();
  add_as_input(result.model.archive, source);
  if (inputs.mmproj) add_as_input(result.model.archive, *inputs.mmproj);
  if (result.mmproj) add_as_input(result.mmproj->archive, source);
  return result;
}

}  // namespace ferry
