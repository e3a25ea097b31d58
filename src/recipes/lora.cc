#include "recipes/lora.h"

#include <algorithm>

#include "base/fail.h"
#include "encodings/spec.h"
#include "recipes/checkpoint_names.h"
#include "recipes/lora_changes.h"
#include "recipes/lora_settings.h"
#include "recipes/transformers.h"
#include "tensor/archive_details.h"
#include "tensor/low_rank.h"
#include "tensor/pass.h"
#include "tensor/transposed.h"
#include "tensor/values.h"
#include "tensor/views.h"
#include "tokenizers/tokenizer.h"

namespace ferry::lora {
namespace {

using recipes::is_head;
using recipes::kHead;

constexpr uint64_t kMostHeldValues = 1 << 27;  // Of the one matrix that a reader holds whole.
constexpr uint64_t kHighestRank = 1 << 14;

// Of tokens.
bool is_embedding(std::string_view name) {
  constexpr std::string_view kEndings[] = {"embed_tokens.weight", "wte.weight", "word_embeddings.weight",
                                           "embed_in.weight", "shared.weight"};
  return std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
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
        config_(Config::read(base.attachments, kConfigFile, options.limits)),
        model_(config_.json()),
        changes_(changes_in(adapter.tensors, base.tensors)),
        result_(base) {}

  Archive merge() {
    const auto embedding = std::ranges::find_if(base_.tensors, is_embedding, &Tensor::name);
    refuse_strangers(embedding != base_.tensors.end());
    result_.tensors = {};
    for (const Tensor& tensor : base_.tensors) result_.tensors.add(apply(tensor));
    if (embedding != base_.tensors.end()) follow_embedding(*embedding);
    take_tokenizer();
    std::erase_if(result_.attachments, [](const Attachment& file) { return file.name == kSettingsFile; });
    result_.files.insert(result_.files.end(), adapter_.files.begin(), adapter_.files.end());
    if (uint64_t& size = edit_details(result_).stored_size; size != 0) size += details_of(adapter_).stored_size;
    return std::move(result_);
  }

 private:
  void refuse_strangers(bool may_add_head) const {
    if (changes_.empty()) fail<FormatError>("the adapter has no tensors");
    std::vector<std::string> names;
    for (const auto& [name, change] : changes_) {
      if (base_.tensors.find(name) == nullptr && !(name == kHead && may_add_head)) names.push_back(name);
    }
    if (!names.empty())
      fail<FormatError>("the adapter changes tensors that the model lacks: {}; is this its base model?",
                        quote_some(names));
  }

  // Whether the weight is [in, out]. PEFT saves fan_in_fan_out as it was for the last layer, so that decides last.
  bool is_transposed(const Tensor& weight, const Change& change) const {
    if (change.is_embedding) return true;
    if (weight.data()->folded() || is_head(weight.name())) return false;
    if (change.a->shape()[1] != change.b->shape()[0]) return weight.shape()[0] == change.a->shape()[1];
    return model_.is_conv1d(weight.name()) || settings_.is_transposed();
  }

  LowRankUpdate update_of(const Tensor& weight, const Change& change) const {
    if (!change.a || !change.b) fail<FormatError>("the adapter lacks lora_A or lora_B for {}", quote(change.module));
    const Shape& a = change.a->shape();
    const Shape& b = change.b->shape();
    const bool are_matrices = a.size() == 2 && b.size() == 2 && weight.shape().size() == 2;
    const bool swaps = are_matrices && is_transposed(weight, change);
    if (!are_matrices || a[0] != b[1] || a[0] == 0 || weight.size() == 0 || !is_floating(weight.encoding()) ||
        weight.shape() != (swaps ? Shape{a[1], b[0]} : Shape{b[0], a[1]}) ||
        (change.magnitudes && change.magnitudes->size() != b[0])) {
      fail<FormatError>("the adapter's {} and {} do not fit tensor {}, which is {} {}; is this its base model?",
                        format_shape(a), format_shape(b), quote(weight.name()), weight.encoding().name(),
                        format_shape(weight.shape()));
    }
    if (a[0] > kHighestRank || (swaps ? change.b : change.a)->size() > kMostHeldValues)
      fail<UnsupportedError>("the adapter's rank for {}, {}, is too high to merge", quote(weight.name()),
                             with_commas(a[0]));
    if (swaps && change.magnitudes)
      fail<UnsupportedError>("tensorferry merges DoRA only into linear layers, and not {}; merge it with PEFT",
                             quote(weight.name()));
    const float scale = settings_.scale_of(change.module, a[0]);
    return swaps ? LowRankUpdate{transposed(*change.a), transposed(*change.b), scale}
                 : LowRankUpdate{*change.b, *change.a, scale, change.magnitudes};
  }

  Tensor apply(const Tensor& old) const {
    const auto found = changes_.find(old.name());
    if (found == changes_.end()) return old;
    const Change& change = found->second;
    check_conversion(old, DType::kF32);
    Tensor weight = change.replacement.value_or(change.base.value_or(old)).renamed(old.name());
    const bool may_grow =
        (is_head(old.name()) || is_embedding(old.name())) && weight.shape().size() == 2 && old.shape().size() == 2;
    if (may_grow ? weight.shape()[1] != old.shape()[1] : weight.shape() != old.shape()) {
      fail<FormatError>("the adapter's {} has the shape {}, and the model's {}; is this its base model?",
                        quote(old.name()), format_shape(weight.shape()), format_shape(old.shape()));
    }
    if (change.a || change.b || change.magnitudes) {
      const TensorDataPtr sum = low_rank_view(weight, update_of(weight, change));
      const std::optional<Folded> folded = weight.data()->folded();
      weight = {old.name(), folded ? folded_view(sum, *folded) : sum};
    }
    const bool narrows = options_.keeps_types && (old.encoding() == DType::kBF16 || old.encoding() == DType::kF16);
    return narrows && is_floating(weight.encoding()) ? cast(weight, old.dtype()) : weight;
  }

  // Whether the model has an lm_head that its file leaves out, as that is the embedding.
  bool has_unstored_head() const {
    if (changes_.contains(std::string(kHead))) return true;
    const std::span<const Json> classes = config_.list("architectures");
    const std::string name = classes.empty() ? "" : classes[0].text;
    const bool is_causal = name.ends_with("ForCausalLM") || name.ends_with("LMHeadModel") ||
                           name.starts_with("Gemma3For") ||
                           (name.empty() && config_.flag("tie_word_embeddings") == true);
    return is_causal && config_.flag("is_encoder_decoder") != true && config_.flag("tie_word_embeddings") != false;
  }

  // An adapter on only one of a tied head and embedding leaves the other as it was, so they part. Returns whether so.
  bool part_head(const Tensor& old_embedding, const Tensor& embedding) {
    const auto own = changes_.find(embedding.name());
    const auto stored = std::ranges::find_if(base_.tensors, is_head, &Tensor::name);
    const std::string name = stored != base_.tensors.end() ? stored->name() : std::string(kHead);
    if (!changes_.contains(name) && (own == changes_.end() || settings_.keeps_tying())) return false;
    if (stored == base_.tensors.end() && !has_unstored_head()) {
      if (config_.flag("tie_word_embeddings") != false)
        warn(options_.on_warning,
             "the adapter changes {}; whatever is tied to it now changes too, as it did not in training",
             quote(embedding.name()));
      return false;
    }
    const Tensor& shared = own != changes_.end() && own->second.base ? *own->second.base : old_embedding;
    const Tensor head = stored != base_.tensors.end() ? result_.at(name) : apply(shared.renamed(name));
    if (head.shape() != embedding.shape() && embedding.shape() != old_embedding.shape()) {
      fail<FormatError>("the adapter leaves the embedding with the shape {}, and the head with {}",
                        format_shape(embedding.shape()), format_shape(head.shape()));
    }
    if (same_values(head, embedding)) return false;
    if (stored == base_.tensors.end()) result_.tensors.add(head);
    return true;
  }

  void follow_embedding(const Tensor& old_embedding) {
    const Tensor embedding = result_.at(old_embedding.name());
    const bool parts = part_head(old_embedding, embedding);
    const bool is_resized = embedding.shape() != old_embedding.shape();
    if (is_resized && !tokenizers::has_tokenizer(adapter_.attachments))
      warn(options_.on_warning,
           "the adapter resizes the vocabulary, but its folder has no tokenizer, so the base's is kept");
    const auto file = std::ranges::find(result_.attachments, kConfigFile, &Attachment::name);
    if (file == result_.attachments.end() || !(parts || is_resized)) return;
    Json config = config_.json();
    if (parts) set_in_config(config, "tie_word_embeddings", json_flag(false));
    if (is_resized) set_in_config(config, "vocab_size", json_integer(static_cast<int64_t>(embedding.shape()[0])));
    *file = json_attachment(kConfigFile, config);
  }

  // Training may have added tokens, or only set a chat template.
  void take_tokenizer() {
    const bool is_whole = tokenizers::has_tokenizer(adapter_.attachments);
    std::erase_if(result_.attachments, [&](const Attachment& file) {
      return tokenizers::is_tokenizer_file(file.name) && (is_whole || has_attachment(adapter_.attachments, file.name));
    });
    for (const Attachment& file : adapter_.attachments) {
      if (tokenizers::is_tokenizer_file(file.name)) result_.attachments.push_back(file);
    }
  }

  const Archive& base_;
  const Archive& adapter_;
  const MergeOptions& options_;
  Settings settings_;
  Config config_;
  transformers::Model model_;
  std::map<std::string, Change> changes_;
  Archive result_;
};

}  // namespace

Archive merged(const Archive& base, const Archive& adapter, const MergeOptions& options) {
  return Merger(base, adapter, options).merge();
}

}  // namespace ferry::lora
