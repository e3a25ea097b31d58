// Puts the config, the tensors and the tokenizer of a native source together as a Hugging Face folder.
#include <algorithm>

#include "models/native/params.h"
#include "models/native/tensors.h"
#include "models/native/vision.h"
#include "tensor/archive_details.h"
#include "tensor/values.h"

namespace ferry::models::native {
namespace {

void replace_file(std::vector<Attachment>& files, Attachment file) {
  std::erase_if(files, [&](const Attachment& old) { return old.name == file.name; });
  files.push_back(std::move(file));
}

// Meta's params.json does not say whether the head is tied, and its files store the head in any case.
bool head_repeats_embedding(const TensorList& tensors) {
  const Tensor* head = tensors.find("output.weight");
  return head != nullptr && same_values(*head, *tensors.find(kEmbedding));
}

}  // namespace

bool is_native(const Archive& source) {
  return has_attachment(source.attachments, kParamsFile) && source.tensors.find(kEmbedding) != nullptr;
}

Archive as_folder(const Archive& source, const Context& context) {
  const Config params = read_params(*open_attachment(source.attachments, kParamsFile), context.limits);
  check_no_slice_is_missing(source.tensors, params, 1, context.where);
  const bool repeats_embedding = head_repeats_embedding(source.tensors);
  const bool is_tied = repeats_embedding || params.flag("tied_embeddings") == true;
  Json config = config_from_params(params, source.tensors, is_tied, Leniency::of(context));
  const DType dtype = source.tensors.find(kEmbedding)->dtype();
  for (const std::string_view key : kDtypeKeys) config.set(key, json_text(torch_name(dtype)));

  Archive folder = source;
  folder.tensors = folder_tensors(source.tensors, params, !repeats_embedding, context);
  if (params.find("vision_encoder") != nullptr) config = with_tower_config(std::move(config), params);
  replace_file(folder.attachments, json_attachment(kConfigFile, config));
  // Transformer Engine saves the state of its FP8 training with each layer of Llama 4.
  std::erase_if(folder.skipped, [](const Skipped& entry) { return entry.name.ends_with("._extra_state"); });
  ArchiveDetails& details = edit_details(folder);
  details.companions.clear();
  details.shard_starts.clear();
  return folder;
}

}  // namespace ferry::models::native
