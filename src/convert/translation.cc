#include "convert/translation.h"

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "convert/loose_models.h"
#include "convert/model_files.h"
#include "encodings/spec.h"
#include "formats/gguf/gguf.h"
#include "formats/sbs/sbs.h"
#include "io/paths.h"
#include "models/gguf/keys.h"
#include "models/gguf/llama_quantize.h"
#include "models/lora/lora.h"
#include "models/model.h"
#include "targets/metadata_edits.h"
#include "targets/target.h"
#include "tensor/archive_details.h"
#include "tensor/data.h"
#include "tensor/value.h"
#include "tensorferry/detail/frontend.h"
#include "transform/filter.h"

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

// The caller could not know the types of the keys that a translation makes.
void keep_types_of_keys(const Metadata& metadata, std::vector<MetadataEdit>& edits) {
  for (MetadataEdit& edit : edits) {
    const Value* existing = metadata.find(edit.key);
    if (edit.value && existing != nullptr && existing->type_name() != edit.value->type_name() &&
        edit.value->get_if<std::string>() == nullptr)
      edit = {edit.key, edit.value->to_json()};
  }
}

// A new key that we do not know is a string unless it is given a type.
void type_gguf_edits(const Metadata& metadata, ConvertOptions& options) {
  give_gguf_types(metadata, options.metadata);
  const Value* architecture = metadata.find(gguf_keys::kArchitecture);
  if (architecture == nullptr) return;
  const std::string own = as_text(*architecture) + '.';
  for (const MetadataEdit& edit : options.metadata) {
    const bool is_text = !edit.value && edit.type.empty() && metadata.find(edit.key) == nullptr;
    const bool is_number = parse_number<double>(edit.text) || edit.text == "true" || edit.text == "false";
    if (is_text && is_number && (edit.key.starts_with(own) || edit.key.starts_with("tokenizer.ggml.")))
      warn(options.on_warning, "the key {} is unknown, so it is a string; KEY:u32=VALUE gives a type", quote(edit.key));
  }
}

// For a model that generates text. These two keys can be set by the user, so they are checked after the edits.
void check_end_of_text(const Metadata& metadata, const ConvertOptions& options) {
  constexpr std::string_view kEosKey = "tokenizer.ggml.eos_token_id";
  constexpr std::string_view kAddsEosKey = "tokenizer.ggml.add_eos_token";
  const auto is_given = [&](std::string_view key) {
    return std::ranges::count(options.metadata, key, &MetadataEdit::key) != 0;
  };
  if (metadata.find(kEosKey) == nullptr && !is_given(kEosKey)) {
    inexact(options,
            "the model names no eos_token, so llama.cpp will stop at a wrong one; set it with --metadata {}=ID",
            kEosKey);
  }
  if (metadata.get<bool>(kAddsEosKey) == true && !is_given(kAddsEosKey)) {
    warn(options.on_warning,
         "the tokenizer appends its EOS to each text, which llama-completion refuses; --metadata {}=false stops that",
         kAddsEosKey);
  }
}

void check_types(const Archive& model, bool to_sbs, const ConvertOptions& options) {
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
  if ((options.dtype ? options.dtype == DType::kF64 : has_f64) && options.quantize.empty() && !to_sbs)
    inexact(options, "no runtime computes with f64 matrices; give --dtype f32");
}

void warn_of_what_stays_behind(const Archive& source, const ConvertOptions& options) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : source.metadata) {
    if (key != "format" && key != kNameKey && !key.starts_with("total_")) keys.push_back(key);
  }
  if (!keys.empty()) warn(options.on_warning, "the checkpoint's metadata is left out: {}", quote_some(keys));
}

Archive from_folder(const Archive& source, const Format& format, ConvertOptions& options,
                    const models::Context& context) {
  const bool to_sbs = &format == &sbs::kFormat;
  const models::FolderChoice choice{
      .with_tokenizer =
          std::ranges::count(tokenizers::kNoVocabulary, text_given_for(options, tokenizers::kModelKey)) == 0,
      .pre_tokenizer = text_given_for(options, tokenizers::kPreTokenizerKey),
      .for_gemma_cpp = to_sbs};
  models::Model model = models::read_folder(source, choice, context);
  const Value* name = source.metadata.find(kNameKey);
  model.name =
      name != nullptr && name->get_if<std::string>() != nullptr ? *name->get_if<std::string>() : model_name(source);
  const bool needs_stop = !to_sbs && model.generates && model.tokenizer;
  Archive file =
      to_sbs ? models::write_sbs(model, source.attachments, context) : models::write_gguf(std::move(model), context);
  warn_of_what_stays_behind(source, options);
  check_types(file, to_sbs, options);
  if (needs_stop) check_end_of_text(file.metadata, options);

  if (to_sbs) {
    std::erase_if(options.metadata, [](const MetadataEdit& edit) { return edit.key == tokenizers::kModelKey; });
  } else {
    type_gguf_edits(file.metadata, options);
  }
  keep_types_of_keys(file.metadata, options.metadata);
  options.allow_requantize = true;  // Neither format can hold a checkpoint's own quantization.
  // As in gemma.cpp's own files.
  if (to_sbs && !options.quantize.empty() && !options.pure && options.token_embedding_type.empty() &&
      options.tensor_type.empty() && find_encoding(options.quantize) != Encoding(DType::kF32))
    options.token_embedding_type = "bf16";
  return file;
}

Archive from_gguf(Archive source, ConvertOptions& options, const models::Context& context) {
  give_gguf_types(source.metadata, options.metadata);
  apply_edits(source.metadata, std::exchange(options.metadata, {}));
  const models::Model model = models::read_gguf(source, context);
  Archive folder = models::write_folder(model);
  // What is no part of the model, such as its name and licence.
  for (const auto& [key, value] : source.metadata) {
    const auto starts = [&key = key](std::string_view start) { return key.starts_with(start); };
    constexpr std::string_view kSpent[] = {"tokenizer.",
                                           "split.",
                                           "quantize.",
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

bool is_adapter_file(std::string_view name) {
  return name == lora::kSettingsFile || name.starts_with("adapter_model.");
}

// Whether PEFT saved an adapter beside the model's own weights. transformers applies it when it loads the folder.
bool has_own_adapter(const Archive& source) {
  const auto is_weights = [](std::string_view name) {
    return name == "adapter_model.safetensors" || name == "adapter_model.bin";
  };
  return !source.files.empty() && has_attachment(source.attachments, lora::kSettingsFile) &&
         has_attachment(source.attachments, kConfigFile) &&
         (std::ranges::any_of(source.attachments, is_weights, &Attachment::name) ||
          std::ranges::any_of(source.unread_files, is_weights));
}

// People upload merged weights with the adapter left beside them. That adapter still names the base that it was for.
void check_is_not_merged(const Archive& source, const ConvertOptions& options) {
  const std::string base =
      Config::read(source.attachments, lora::kSettingsFile, options.limits).text("base_model_name_or_path");
  const std::string name = (std::filesystem::path(base) / "").parent_path().filename().string();
  if (base.empty() || name == "." || name == model_name(source) || same_file(base, folder_of_source(source))) return;
  inexact(options,
          "the folder's adapter was made for {}, so the weights beside it may have it merged already, and would get it "
          "twice; give the weights' file to take them as they are, or the folder in --lora to merge it",
          quote(without_secrets(base)));
}

// Makes the folder's own adapter the one to merge. Its files then stay behind, or it would be applied twice.
void adopt_own_adapter(Archive& source, ConvertOptions& options) {
  const std::string folder = folder_of_source(source);
  if (options.lora.empty()) {
    check_is_not_merged(source, options);
    options.lora = folder;
  } else if (options.lora != folder && !same_file(options.lora, folder) &&
             (is_folder(options.lora) || !same_file(folder_of(options.lora), folder))) {
    inexact(options, "the model's folder has an adapter of its own, which --lora would replace; merge that one first");
  }
  std::erase_if(source.attachments, [](const Attachment& file) { return is_adapter_file(file.name); });
  std::erase_if(source.unread_files, is_adapter_file);
}

void merge_adapter(Archive& base, const Format& format, const ConvertOptions& options, bool writes_tokenizer) {
  if (options.lora.empty()) return;
  const Archive adapter = open_adapter(options);
  // A quantized checkpoint records the type that its model had.
  const bool keeps_types = !options.dtype && (options.quantize.empty() || target_of(format).holds_parts());
  base = lora::merged(base, adapter,
                      {keeps_types, options.limits, options.on_warning, options.allow_inexact, writes_tokenizer});
}

// The job's tensors keep their names.
void prepare_plain_job(Translation& job, const Format& format, bool to_folder) {
  if (&format == &gguf::kFormat) {
    if (has_gguf_keys_as_text(job.archive)) restore_gguf(job.archive);
    type_gguf_edits(job.archive.metadata, job.options);
  }
  if (!job.options.lora.empty() && is_gguf_model(job.archive)) {
    fail<UnsupportedError>(
        "an adapter has the names of a Hugging Face model; convert the GGUF to a folder with --lora, and go on from "
        "that");
  }
  merge_adapter(job.archive, format, job.options, to_folder);
}

void translate_model(Translation& job, const Format& format, bool to_runtime) {
  ConvertOptions& options = job.options;
  if (to_runtime) merge_adapter(job.archive, format, options, true);
  if (options.keep_split)
    fail<std::invalid_argument>("a model's tensors change, so it cannot --keep-split; give --max-shard-size");
  job.archive.tensors = take_chosen(job.archive, options);
  const std::vector<std::string> files = job.archive.files;
  const uint64_t stored_size = details_of(job.archive).stored_size;
  const std::string where = files.empty() ? "the source" : to_runtime ? folder_of_source(job.archive) : files[0];
  const models::Context context{where, options.limits, options.on_warning, options.allow_inexact};
  job.archive = to_runtime ? from_folder(job.archive, format, options, context)
                           : from_gguf(std::move(job.archive), options, context);
  job.archive.files = files;
  edit_details(job.archive).stored_size = stored_size;
  if (!to_runtime) merge_adapter(job.archive, format, options, true);
}

}  // namespace

bool is_gguf_model(const Archive& source) {
  return source.format == gguf::kFormat.name && source.metadata.find("general.architecture") != nullptr &&
         (llama_quantize::is_model(source.metadata) || source.tensors.find("token_embd.weight") != nullptr);
}

std::optional<Translation> translate(const Archive& source, const Format& format, const ConvertOptions& options,
                                     bool to_folder) {
  const bool to_gguf = &format == &gguf::kFormat;
  const bool to_runtime = (to_gguf || &format == &sbs::kFormat) && source.format != format.name;
  const bool gguf_to_folder = !to_gguf && !to_runtime && to_folder && is_gguf_model(source);
  // A folder carries the adapter's files along, unless another adapter changes the weights under them.
  const bool adopts_adapter = has_own_adapter(source) &&
                              (!options.lora.empty() || (!options.raw && !options.parts && (to_runtime || !to_folder)));
  const bool edits_gguf = to_gguf && (!options.metadata.empty() || has_gguf_keys_as_text(source));
  if (!to_runtime && !gguf_to_folder && !adopts_adapter && !edits_gguf && options.lora.empty()) return std::nullopt;

  Translation job{source, options};
  if (adopts_adapter) adopt_own_adapter(job.archive, job.options);
  const bool has_config =
      to_runtime && !options.raw &&
      (has_attachment(source.attachments, kConfigFile) || attach_model_folder(job.archive, options));
  if (has_config || (gguf_to_folder && !options.raw)) {
    translate_model(job, format, to_runtime);
  } else {
    if (to_runtime && to_gguf && !options.raw) refuse_loose_model(source, options);
    prepare_plain_job(job, format, to_folder);
  }
  return job;
}

}  // namespace ferry
