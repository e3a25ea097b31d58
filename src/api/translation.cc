#include "api/translation.h"

#include <algorithm>
#include <filesystem>

#include "api/folder.h"
#include "api/metadata_edits.h"
#include "api/select.h"
#include "base/fail.h"
#include "encodings/spec.h"
#include "formats/gguf/gguf.h"
#include "formats/sbs/sbs.h"
#include "io/paths.h"
#include "recipes/llama_quantize.h"
#include "recipes/lora.h"
#include "recipes/model.h"
#include "tensor/data.h"

namespace ferry {
namespace {

namespace fs = std::filesystem;

bool has_file(const Archive& archive, std::string_view name) {
  return std::ranges::count(archive.attachments, name, &Attachment::name) != 0;
}

fs::path folder_of_source(const Archive& source) {
  return source.files.empty() ? fs::path() : fs::path(source.files[0]).lexically_normal().parent_path();
}

// The folder's, or for a snapshot in the hub's cache, which is "models--owner--name/snapshots/hash", the repository's.
std::string model_name(const Archive& source) {
  const fs::path folder = folder_of_source(source);
  const std::string cached = folder.parent_path().parent_path().filename().string();
  const std::string name = folder.parent_path().filename() == "snapshots" && cached.starts_with("models--")
                               ? cached.substr(cached.rfind("--") + 2)
                               : folder.filename().string();
  return is_utf8(name) ? name : "";
}

Archive open_adapter(const ConvertOptions& options) {
  const fs::path given = options.lora;
  const fs::path folder = is_folder(given) || !path_exists(given) ? given : folder_of(given);
  if (!path_exists(folder / lora::kSettingsFile)) {
    fail<FormatError>("{}: there is no {}; --lora takes a folder in which PEFT saved an adapter",
                      printable(folder.string()), lora::kSettingsFile);
  }
  const fs::path older = folder / "adapter_model.bin";
  const fs::path usual = folder / "adapter_model.safetensors";
  const fs::path weights = folder != given ? given : path_exists(older) && !path_exists(usual) ? older : usual;
  Archive adapter = open(weights.string(), {.limits = options.limits, .on_warning = options.on_warning, .parts = true});
  add_other_files(folder.string(), adapter);
  adapter.files.push_back((folder / lora::kSettingsFile).string());
  return adapter;
}

std::vector<Attachment> further_templates(const Archive& source) {
  std::vector<Attachment> files;
  if (std::ranges::count(source.unread_files, tokenizers::kTemplatesFolder) == 0) return files;
  const fs::path folder = folder_of_source(source) / tokenizers::kTemplatesFolder;
  for (const std::string& name : list_folder(folder)) {
    if (name.starts_with('.')) continue;
    files.push_back({std::string(tokenizers::kTemplatesFolder) + name,
                     [path = folder / name] { return file_source(path.string()); }});
  }
  return files;
}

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

void warn_of_types(const Archive& model, const ConvertOptions& options) {
  std::set<std::string> schemes;
  bool has_f64 = false;
  for (const Tensor& tensor : model.tensors) {
    if (tensor.data()->folded()) schemes.emplace(tensor.encoding().name());
    has_f64 = has_f64 || tensor.encoding() == DType::kF64;
  }
  if (!schemes.empty() && !options.quantize.empty() && !options.allow_requantize) {
    warn(options.on_warning, "the source is already quantized, as {}, so this loses more than it would of the original",
         quote_some({schemes.begin(), schemes.end()}));
  }
  if (has_f64 && !options.dtype && options.quantize.empty())
    warn(options.on_warning, "no runtime computes with f64 matrices; add --dtype f32");
}

void warn_of_what_stays_behind(const Archive& source, const ConvertOptions& options) {
  if (has_file(source, lora::kSettingsFile))
    warn(options.on_warning, "the folder has an adapter too, which is left out; --lora merges it");
  std::vector<std::string> keys;
  for (const auto& [key, value] : source.metadata) {
    if (key != "format" && !key.starts_with("total_")) keys.push_back(key);
  }
  if (!keys.empty()) warn(options.on_warning, "the checkpoint's metadata is left out: {}", quote_some(keys));
}

Archive from_folder(Archive source, const Format& format, ConvertOptions& options, const recipes::Context& context) {
  const bool to_sbs = &format == &sbs::kFormat;
  const recipes::FolderChoice choice{
      .with_tokenizer =
          std::ranges::count(tokenizers::kNoVocabulary, text_given_for(options, tokenizers::kModelKey)) == 0,
      .splitter = text_given_for(options, tokenizers::kSplitterKey),
      .for_gemma_cpp = to_sbs};
  std::ranges::copy(further_templates(source), std::back_inserter(source.attachments));
  recipes::Model model = recipes::read_folder(source, choice, context);
  model.name = model_name(source);
  Archive file =
      to_sbs ? recipes::write_sbs(model, source.attachments, context) : recipes::write_gguf(std::move(model), context);
  warn_of_what_stays_behind(source, options);
  warn_of_types(file, options);

  if (to_sbs)
    std::erase_if(options.metadata, [](const MetadataEdit& edit) { return edit.key == tokenizers::kModelKey; });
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
                                           "general.sampling."};
    if (!starts(fmt::format("{}.", model.recipe->architecture)) && std::ranges::none_of(kSpent, starts))
      folder.metadata.set(key, value);
  }
  for (const Attachment& file : source.attachments) {
    if (!has_file(folder, file.name) && !(model.tokenizer && tokenizers::is_tokenizer_file(file.name)))
      folder.attachments.push_back(file);
  }
  folder.unread_files = source.unread_files;
  return folder;
}

}  // namespace

std::optional<Translation> translate(const Archive& source, const Format& format, const ConvertOptions& options,
                                     bool to_folder) {
  const bool to_runtime = (&format == &gguf::kFormat || &format == &sbs::kFormat) && source.format != format.name;
  const bool is_gguf_model = source.format == gguf::kFormat.name && llama_quantize::is_model(source.metadata);
  const bool translates = !options.raw && (to_runtime ? has_file(source, kConfigFile)
                                                      : is_gguf_model && to_folder && &format != &gguf::kFormat);
  if (!translates && options.lora.empty()) return std::nullopt;

  Translation job{source, options};
  const auto merge = [&] {
    if (options.lora.empty()) return;
    const bool keeps_types = !options.dtype && options.quantize.empty();
    job.archive = lora::merged(job.archive, open_adapter(options), {keeps_types, options.limits, options.on_warning});
  };
  if (to_runtime || !translates) merge();  // An adapter has the names of a folder.
  if (!translates) return job;

  if (options.keep_split)
    fail<std::invalid_argument>("a model's tensors change, so it cannot --keep-split; give --max-shard-size");
  job.archive.tensors = take_chosen(job.archive, job.options);
  const std::vector<std::string> files = job.archive.files;
  const uint64_t stored_size = job.archive.stored_size;
  const std::string where = files.empty() ? "the source" : to_runtime ? folder_of_source(source).string() : files[0];
  const recipes::Context context{where, options.limits, options.on_warning};
  job.archive = to_runtime ? from_folder(std::move(job.archive), format, job.options, context)
                           : from_gguf(std::move(job.archive), job.options, context);
  job.archive.files = files;
  job.archive.stored_size = stored_size;
  if (!to_runtime) merge();
  return job;
}

}  // namespace ferry
