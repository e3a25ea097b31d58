#include "recipes/lora.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/names.h"
#include "encodings/spec.h"
#include "recipes/lora_settings.h"
#include "tensor/low_rank.h"
#include "tensor/pass.h"
#include "tensor/runs.h"
#include "tensor/transposed.h"
#include "tensor/views.h"
#include "tokenizers/tokenizer.h"

namespace ferry::lora {
namespace {

constexpr std::string_view kWrapper = "base_model.model.";
constexpr std::string_view kHead = "lm_head.weight";

// All that the adapter has for one tensor of the base.
struct Change {
  std::string module;
  std::optional<Tensor> a;  // [rank, in]
  std::optional<Tensor> b;  // [out, rank]
  std::optional<Tensor> magnitudes;
  std::optional<Tensor> replacement;
  bool is_embedding = false;         // Its product is transposed.
  bool replaces_base_layer = false;  // And not a copy, so whatever is tied to it follows.
};

struct Ending {
  std::string_view text;
  std::optional<Tensor> Change::*part;
};
constexpr Ending kEndings[] = {
    {".lora_A.weight", &Change::a},
    {".lora_B.weight", &Change::b},
    {".lora_embedding_A", &Change::a},
    {".lora_embedding_B", &Change::b},
    {".lora_magnitude_vector", &Change::magnitudes},
    {".lora_magnitude_vector.weight", &Change::magnitudes},
};

bool is_head(std::string_view name) { return name == kHead || name.ends_with(fmt::format(".{}", kHead)); }
bool is_embedding(std::string_view name) {
  return name.ends_with("embed_tokens.weight") || name.ends_with("wte.weight");
}

// An adapter has the names that the model had in memory, which may not be those of its file.
std::string name_in(const TensorList& base, const std::string& name) {
  constexpr std::pair<std::string_view, std::string_view> kStarts[] = {
      {"", ""},
      {"model.", ""},
      {"transformer.", ""},
      {"", "model."},
      {"", "language_model."},
      {"model.language_model.", "language_model.model."},
      {"language_model.model.", "model.language_model."},
      {"model.vision_tower.", "vision_tower.vision_model."},
  };
  for (const auto& [from, to] : kStarts) {
    if (!name.starts_with(from)) continue;
    const std::string other = std::string(to) + name.substr(from.size());
    for (const std::string& spelled : {other, replace_all(other, ".mlp.", ".block_sparse_moe.")}) {
      if (base.find(spelled) != nullptr) return spelled;
    }
  }
  return is_head(name) ? std::string(kHead) : name;
}

std::map<std::string, Change> changes_in(const TensorList& adapter, const TensorList& base) {
  std::map<std::string, Change> changes;
  for (const Tensor& tensor : adapter) {
    check_conversion(tensor, DType::kF32);
    std::string name = tensor.name().substr(tensor.name().starts_with(kWrapper) ? kWrapper.size() : 0);
    const bool is_base_layer = name.find(".base_layer.") != std::string::npos;
    for (const std::string_view word : {".default", ".base_layer", ".modules_to_save"})
      name = replace_all(name, word, "");
    const auto* ending = std::ranges::find_if(kEndings, [&](const Ending& one) { return name.ends_with(one.text); });
    const bool is_whole = ending == std::end(kEndings);
    const std::string module = is_whole ? name : name.substr(0, name.size() - ending->text.size());
    Change& change = changes[name_in(base, is_whole ? name : module + ".weight")];
    std::optional<Tensor>& part = change.*(is_whole ? &Change::replacement : ending->part);
    if (part && !same_values(*part, tensor))
      fail<FormatError>("the adapter's {} and {} stand for the same weight", quote(part->name()), quote(tensor.name()));
    part = tensor;
    if (!is_whole) change.module = module;
    change.is_embedding = change.is_embedding || name.find(".lora_embedding_") != std::string::npos;
    change.replaces_base_layer = change.replaces_base_layer || is_base_layer;
  }
  return changes;
}

LowRankUpdate update_of(const Tensor& weight, const Change& change, const Settings& settings) {
  if (!change.a || !change.b) fail<FormatError>("the adapter lacks lora_A or lora_B for {}", quote(change.module));
  // A quantized layer is always [out, in].
  const bool swaps =
      change.is_embedding || (settings.is_transposed() && !weight.data()->folded() && !is_head(weight.name()));
  const Shape& a = change.a->shape();
  const Shape& b = change.b->shape();
  const bool fits = a.size() == 2 && b.size() == 2 && a[0] == b[1] && a[0] != 0 && weight.size() != 0 &&
                    weight.shape() == (swaps ? Shape{a[1], b[0]} : Shape{b[0], a[1]}) &&
                    (!change.magnitudes || change.magnitudes->size() == b[0]) && is_floating(weight.encoding());
  if (!fits) {
    fail<FormatError>("the adapter's {} and {} do not fit tensor {}, which is {} {}; is this its base model?",
                      format_shape(a), format_shape(b), quote(weight.name()), weight.encoding().name(),
                      format_shape(weight.shape()));
  }
  if (swaps && change.magnitudes)
    fail<UnsupportedError>("tensorferry merges DoRA only into linear layers, and not {}; merge it with PEFT",
                           quote(weight.name()));
  const float scale = settings.scale_of(change.module, a[0]);
  return swaps ? LowRankUpdate{transposed(*change.a), transposed(*change.b), scale}
               : LowRankUpdate{*change.b, *change.a, scale, change.magnitudes};
}

Tensor changed(const Tensor& base, const Change& change, const Settings& settings, bool keeps_types) {
  check_conversion(base, DType::kF32);
  const Tensor weight = change.replacement ? change.replacement->renamed(base.name()) : base;
  const bool may_grow =
      (is_head(base.name()) || is_embedding(base.name())) && weight.shape().size() == 2 && base.shape().size() == 2;
  if (may_grow ? weight.shape()[1] != base.shape()[1] : weight.shape() != base.shape()) {
    fail<FormatError>("the adapter's {} has the shape {}, and the model's {}; is this its base model?",
                      quote(base.name()), format_shape(weight.shape()), format_shape(base.shape()));
  }
  if (!change.a && !change.b && !change.magnitudes) return weight;
  const TensorDataPtr sum = low_rank_view(weight, update_of(weight, change, settings));
  if (const std::optional<Folded> folded = weight.data()->folded()) return {base.name(), folded_view(sum, *folded)};
  const bool narrows = keeps_types && weight.encoding().block_bytes() == 2 && !weight.encoding().is_quantized();
  return {base.name(), narrows ? cast_view(sum, weight.dtype()) : sum};
}

// Sets the key wherever the config has it, and else at the top.
void set_in_config(Json& config, std::string_view key, const Json& value) {
  const auto text = std::ranges::find(config.items, "text_config", &Json::key);
  const bool has_part = text != config.items.end() && text->kind == Json::Kind::kObject;
  if (has_part) text->set(key, value);
  if (!has_part || config.find(key) != nullptr || value.kind == Json::Kind::kBool) config.set(key, value);
}

class Merger {
 public:
  Merger(const Archive& base, const Archive& adapter, const MergeOptions& options)
      : base_(base),
        adapter_(adapter),
        options_(options),
        settings_(Config::read(adapter.attachments, kSettingsFile, options.limits)),
        changes_(changes_in(adapter.tensors, base.tensors)),
        result_(base) {}

  Archive merge() {
    if (changes_.empty()) fail<FormatError>("the adapter has no tensors");
    refuse_strangers();
    result_.tensors = {};
    for (const Tensor& tensor : base_.tensors) result_.tensors.add(apply(tensor));
    const auto embedding = std::ranges::find_if(base_.tensors, is_embedding, &Tensor::name);
    if (embedding != base_.tensors.end()) settle_head(*embedding);
    take_tokenizer();
    std::erase_if(result_.attachments, [](const Attachment& file) { return file.name == kSettingsFile; });
    result_.files.insert(result_.files.end(), adapter_.files.begin(), adapter_.files.end());
    if (result_.stored_size != 0) result_.stored_size += adapter_.stored_size;
    return std::move(result_);
  }

 private:
  void refuse_strangers() const {
    const bool has_embedding = std::ranges::any_of(base_.tensors, is_embedding, &Tensor::name);
    std::vector<std::string> names;
    for (const auto& [name, change] : changes_) {
      if (base_.tensors.find(name) == nullptr && !(name == kHead && has_embedding)) names.push_back(name);
    }
    if (!names.empty())
      fail<FormatError>("the adapter changes tensors that the model lacks: {}; is this its base model?",
                        quote_some(names));
  }

  Tensor apply(const Tensor& tensor) const {
    const auto change = changes_.find(tensor.name());
    return change == changes_.end() ? tensor : changed(tensor, change->second, settings_, options_.keeps_types);
  }

  // An adapter on only one of a tied head and embedding leaves the other as it was, so they part.
  void settle_head(const Tensor& old_embedding) {
    const Tensor embedding = result_.at(old_embedding.name());
    const auto own = changes_.find(embedding.name());
    const auto stored = std::ranges::find_if(base_.tensors, is_head, &Tensor::name);
    const std::string head_name = stored != base_.tensors.end() ? stored->name() : std::string(kHead);
    const bool changes_head = changes_.contains(head_name);
    if (own == changes_.end() && !changes_head) return;

    const bool follows = !changes_head && settings_.keeps_tying();
    const Tensor& shared =
        own != changes_.end() && own->second.replaces_base_layer ? *own->second.replacement : old_embedding;
    const Tensor head = stored != base_.tensors.end() ? result_.at(head_name)
                        : follows                     ? embedding
                                                      : apply(shared.renamed(head_name));
    if (head.shape() != embedding.shape()) {
      fail<FormatError>("the adapter leaves the embedding with the shape {}, and the head with {}",
                        format_shape(embedding.shape()), format_shape(head.shape()));
    }
    const bool parts = !follows && !same_values(head, embedding);
    if (parts && stored == base_.tensors.end()) result_.tensors.add(head);

    const auto file = std::ranges::find(result_.attachments, kConfigFile, &Attachment::name);
    if (file == result_.attachments.end()) return;
    Json config = read_config(*file->open(), options_.limits);
    if (parts) set_in_config(config, "tie_word_embeddings", json_flag(false));
    if (embedding.shape() != old_embedding.shape())
      set_in_config(config, "vocab_size", json_integer(static_cast<int64_t>(embedding.shape()[0])));
    *file = json_attachment(kConfigFile, config);
  }

  // Training may have added tokens, or set a chat template.
  void take_tokenizer() {
    if (!tokenizers::has_tokenizer(adapter_.attachments)) return;
    std::erase_if(result_.attachments, [](const Attachment& file) { return tokenizers::is_tokenizer_file(file.name); });
    for (const Attachment& file : adapter_.attachments) {
      if (tokenizers::is_tokenizer_file(file.name)) result_.attachments.push_back(file);
    }
  }

  const Archive& base_;
  const Archive& adapter_;
  const MergeOptions& options_;
  Settings settings_;
  std::map<std::string, Change> changes_;
  Archive result_;
};

}  // namespace

Archive merged(const Archive& base, const Archive& adapter, const MergeOptions& options) {
  return Merger(base, adapter, options).merge();
}

}  // namespace ferry::lora
