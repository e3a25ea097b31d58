#include "api/translation.h"

#include <algorithm>

#include "api/filter.h"
#include "api/metadata_edits.h"
#include "api/model_files.h"
#include "api/targets.h"
#include "base/fail.h"
#include "encodings/spec.h"
#include "formats/gguf/gguf.h"
#include "formats/sbs/sbs.h"
#include "recipes/llama_quantize.h"
#include "recipes/lora.h"
#include "recipes/model.h"
#include "tensor/archive_details.h"
#include "tensor/data.h"

namespace ferry {
namespace {

constexpr std::string_view kNameKey = "general.name";

std::string text_given_for(const ConvertOptions& options, std::string_view key) {
  std::string text;
  for (const MetadataEdit& edit : options.metadata) {
    if (edit.key != key) continue;
    const std::string* typed = edit.value ? edit.value->get_if<std::string>() : nullptr;
    text = typed != nullptr ? *typed : edit.text;
    if (text.empty()) fail<std::invalid_argument>("metadata key {} needs a name", quote(key));
  }
  return text;
}

// The caller could not know the types of keys that did not exist yet, and llama.cpp refuses any other.
void keep_types_of_keys(const Metadata& metadata, std::vector<MetadataEdit>& edits) {
  for (MetadataEdit& edit : edits) {
    const Value* existing = metadata.find(edit.key);
    if (edit.value && existing != nullptr && existing->type_name() != edit.value->type_name() &&
        edit.value->get_if<std::string>() == nullptr)
      edit = {edit.key, edit.value->to_json()};
  }
}

// A new key is a string unless it is given a type.
void warn_of_untyped_keys(const Metadata& metadata, const ConvertOptions& options) {
  const std::string own = metadata.require<std::string>("general.architecture") + '.';
  for (const MetadataEdit& edit : options.metadata) {
    const bool is_text = !edit.value && edit.type.empty() && metadata.find(edit.key) == nullptr;
    const bool is_number = parse_number<double>(edit.text) || edit.text == "true" || edit.text == "false";
    if (is_text && is_number && (edit.key.starts_with(own) || edit.key.starts_with("tokenizer.ggml.")))
      warn(options.on_warning,
           "the new key {} is a string, which llama.cpp may refuse; give its type, as in KEY:u32=VALUE",
           quote(edit.key));
  }
}

void warn_of_types(const Archive& model, const ConvertOptions& options) {
  std::set<std::string> schemes;
  bool has_f64 = false;
  for (const Tensor& tensor : model.tensors) {
    if (tensor.data()->folded()) schemes.emplace(tensor.encoding().name());
    has_f64 = has_f64 || tensor.encoding() == DType::kF64;
  }
  if (!schemes.empty() && !options.quantize.empty() && !options.allow_requantize && options.lora.empty()) {
    warn(options.on_warning, "the source is already quantized, as {}, so this loses more than it would of the original",
         quote_some({schemes.begin(), schemes.end()}));
  }
  if ((options.dtype ? options.dtype == DType::kF64 : has_f64) && options.quantize.empty())
    warn(options.on_warning, "no runtime computes with f64 matrices; give --dtype f32");
}

void warn_of_what_stays_behind(const Archive& source, const ConvertOptions& options) {
  if (has_attachment(source.attachments, lora::kSettingsFile))
    warn(options.on_warning, "the folder has an adapter too, which is left out; --lora merges it");
  std::vector<std::string> keys;
  for (const auto& [key, value] : source.metadata) {
    if (key != "format" && key != kNameKey && !key.starts_with("total_")) keys.push_back(key);
  }
  if (!keys.empty()) warn(options.on_warning, "the checkpoint's metadata is left out: {}", quote_some(keys));
}

Archive from_folder(const Archive& source, const Format& format, ConvertOptions& options,
                    const recipes::Context& context) {
  const bool to_sbs = &format == &sbs::kFormat;
  const recipes::FolderChoice choice{
      .with_tokenizer =
          std::ranges::count(tokenizers::kNoVocabulary, text_given_for(options, tokenizers::kModelKey)) == 0,
      .splitter = text_given_for(options, tokenizers::kSplitterKey),
      .for_gemma_cpp = to_sbs};
  recipes::Model model = recipes::read_folder(source, choice, context);
  const Value* name = source.metadata.find(kNameKey);
  model.name =
      name != nullptr && name->get_if<std::string>() != nullptr ? *name->get_if<std::string>() : model_name(source);
  Archive file =
      to_sbs ? recipes::write_sbs(model, source.attachments, context) : recipes::write_gguf(std::move(model), context);
  warn_of_what_stays_behind(source, options);
  warn_of_types(file, options);

  if (to_sbs) {
    std::erase_if(options.metadata, [](const MetadataEdit& edit) { return edit.key == tokenizers::kModelKey; });
  } else {
    warn_of_untyped_keys(file.metadata, options);
  }
  keep_types_of_keys(file.metadata, options.metadata);
  options.allow_requantize = true;  // Neither format can hold a checkpoint's own quantization.
  // As in gemma.cpp's own files.
  if (to_sbs && !options.quantize.empty() && !options.pure && options.token_embedding_type.empty() &&
      options.tensor_type.empty() && find_encoding(options.quantize) != Encoding(DType::kF32))
    options.token_embedding_type = "bf16";
  return file;
}

Archive from_gguf(Archive source, ConvertOptions& options, const recipes::Context& context) {
  apply_edits(source.metadata, std::exchange(options.metadata, {}));
  const recipes::Model model = recipes::read_gguf(source, context);
  Archive folder = recipes::write_folder(model);
  // What is no part of the model, such as its name and licence.
  for (const auto& [key, value] : source.metadata) {
    const auto starts = [&key = key](std::string_view start) { return key.starts_with(start); };
    constexpr std::string_view kSpent[] = {"tokenizer.",
                                           "split.",
                                           "general.architecture",
                                           "general.type",
                                           "general.alignment",
                                           "general.file_type",
                                           "general.quantization_version",
                                           "general.tensorferry.",
                                           "general.sampling."};
    if (!starts(fmt::format("{}.", model.recipe->architecture)) && std::ranges::none_of(kSpent, starts))
      folder.metadata.set(key, value);
  }
  for (const Attachment& file : source.attachments) {
    if (!has_attachment(folder.attachments, file.name) &&
        !(model.tokenizer && tokenizers::is_tokenizer_file(file.name)))
      folder.attachments.push_back(file);
  }
  folder.unread_files = source.unread_files;
  return folder;
}

void warn_if_it_looks_like_a_model(const Archive& source, const ConvertOptions& options) {
  if (has_attachment(source.attachments, lora::kSettingsFile)) {
    warn(options.on_warning,
         "the source is an adapter, so the output is no model; convert its base, and name this with --lora");
  } else if (tokenizers::has_tokenizer(source.attachments) && source.metadata.find("sbs.model") == nullptr) {
    warn(options.on_warning, "the folder has no {}, so the output is loose tensors and no model", kConfigFile);
  }
}

void merge_adapter(Archive& base, const Format& format, const ConvertOptions& options, bool for_runtime) {
  if (options.lora.empty()) return;
  Archive adapter = open_adapter(options);
  if (for_runtime) attach_further_templates(adapter);
  // A quantized checkpoint records the type that its model had.
  const bool keeps_types = !options.dtype && (options.quantize.empty() || target_of(format).holds_parts());
  base = lora::merged(base, adapter, {keeps_types, options.limits, options.on_warning, options.allow_inexact});
}

}  // namespace

bool is_gguf_model(const Archive& source) {
  return source.format == gguf::kFormat.name && source.metadata.find("general.architecture") != nullptr &&
         (llama_quantize::is_model(source.metadata) || source.tensors.find("token_embd.weight") != nullptr);
}

std::optional<Translation> translate(const Archive& source, const Format& format, const ConvertOptions& options,
                                     bool to_folder) {
  const bool to_runtime = (&format == &gguf::kFormat || &format == &sbs::kFormat) && source.format != format.name;
  const bool translates =
      !options.raw && (to_runtime ? has_attachment(source.attachments, kConfigFile)
                                  : is_gguf_model(source) && to_folder && &format != &gguf::kFormat);
  if (to_runtime && !translates && !options.raw) warn_if_it_looks_like_a_model(source, options);
  if (!translates && options.lora.empty()) return std::nullopt;

  Translation job{source, options};
  if (!translates) {
    if (is_gguf_model(source))
      fail<UnsupportedError>(
          "an adapter has the names of a Hugging Face model; convert the GGUF to a folder with --lora, and go on from "
          "that");
    merge_adapter(job.archive, format, options, false);
    return job;
  }
  if (to_runtime) {
    attach_further_templates(job.archive);
    merge_adapter(job.archive, format, options, true);
  }
  if (options.keep_split)
    fail<std::invalid_argument>("a model's tensors change, so it cannot --keep-split; give --max-shard-size");
  job.archive.tensors = take_chosen(job.archive, job.options);
  const std::vector<std::string> files = job.archive.files;
  const uint64_t stored_size = details_of(job.archive).stored_size;
  const std::string where = files.empty() ? "the source" : to_runtime ? folder_of_source(source) : files[0];
  const recipes::Context context{where, options.limits, options.on_warning, options.allow_inexact};
  job.archive = to_runtime ? from_folder(job.archive, format, job.options, context)
                           : from_gguf(std::move(job.archive), job.options, context);
  job.archive.files = files;
  edit_details(job.archive).stored_size = stored_size;
  if (!to_runtime) merge_adapter(job.archive, format, options, false);
  return job;
}

}  // namespace ferry
