// The third stage of a conversion. A model is read into a models::Model and written out in its new form, as another
// Archive of lazy tensors. The later stages treat that archive like any other.
#include <algorithm>

#include "base/fail.h"
#include "convert/stages.h"
#include "io/config_file.h"
#include "models/gguf_keys.h"
#include "tensor/archive_details.h"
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

Archive from_folder(const Archive& folder, const ModelFormat& format, std::span<const MetadataEdit> edits,
                    const models::Context& context) {
  const models::FolderChoice choice{
      .with_tokenizer =
          std::ranges::count(tokenizers::kNoVocabulary, name_given_for(edits, tokenizers::kModelKey)) == 0,
      .pre_tokenizer = name_given_for(edits, tokenizers::kPreTokenizerKey),
      .for_gemma_cpp = format.for_gemma_cpp,
      .folder_name = model_name(folder)};
  models::Model model = models::read_folder(folder, choice, context);
  Archive file = format.write(std::move(model), folder.attachments, edits, context);

  const auto is_kept = [&](const std::string& key) {
    return key == gguf_keys::kName || (!format.for_gemma_cpp && gguf_keys::is_description(key));
  };
  std::vector<std::string> left_out;
  for (const auto& [key, value] : folder.metadata) {
    if (key != "format" && !key.starts_with("total_") && !is_kept(key)) left_out.push_back(key);
  }
  if (!left_out.empty()) warn(context.on_warning, "the checkpoint's metadata is left out: {}", quote_some(left_out));
  return file;
}

Archive to_folder(const Archive& file, const ModelFormat& format, const models::Context& context) {
  const models::Model model = format.read(file, context);
  Archive folder = models::write_folder(model);
  for (const auto& [key, value] : file.metadata) {
    if (!format.is_model_key(key, model)) folder.metadata.set(key, value);
  }
  for (const Attachment& other : file.attachments) {
    const bool is_rewritten = model.tokenizer && tokenizers::is_tokenizer_file(other.name);
    if (!is_rewritten && !has_attachment(folder.attachments, other.name)) folder.attachments.push_back(other);
  }
  folder.unread_files = file.unread_files;
  return folder;
}

}  // namespace

Contents translate(Contents contents, const Route& route, const TranslateOptions& options) {
  Archive& source = contents.archive;
  if (route.translation == Translation::kNone) {
    contents.edits = typed_for(*route.to.target, source.metadata, options.metadata, options.on_warning);
    return contents;
  }
  if (options.keep_split)
    fail<std::invalid_argument>("a model's tensors change, so it cannot --keep-split; give --max-shard-size");

  const bool is_folder = route.translation == Translation::kFromFolder;
  const std::string where = source.files.empty() ? "the source"
                            : is_folder          ? folder_of_source(source)
                                                 : source.files[0];
  const models::Context context{where, options.limits, options.on_warning, options.allow_inexact};
  Contents result{{}, contents.layers};
  if (is_folder) {
    result.archive = from_folder(source, *route.to.model, options.metadata, context);
    result.edits = typed_for(*route.to.target, result.archive.metadata, options.metadata, options.on_warning);
    fit_to_translated_keys(result.archive.metadata, result.edits);
  } else {
    // When the output is a folder, the edits name keys of the source, so they are applied before the model is read.
    apply_edits(source.metadata, typed_for(*route.from.target, source.metadata, options.metadata, {}));
    result.archive = to_folder(source, *route.from.model, context);
    // A family may repack a runtime's blocks as a checkpoint's quantized layers, which the source did not have.
    if (has_quantized_layers(result.archive))
      result.layers = options.may_keep_parts ? QuantizedLayers::kKept : QuantizedLayers::kDecoded;
  }
  result.archive.files = source.files;
  edit_details(result.archive).stored_size = details_of(source).stored_size;
  return result;
}

}  // namespace ferry
