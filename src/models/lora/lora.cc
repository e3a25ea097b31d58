// Merges an adapter into its base model in five steps:
//
//   1. Group the adapter's tensors by the base weight that they change (changes.cc, experts.cc, mlx.cc).
//   2. Replace each such weight with a lazy view that adds the update (weights.cc).
//   3. Untie the head from the embedding if training made them differ, and follow a resized vocabulary.
//   4. For a classifier, swap the language model's head for the adapter's (task.cc).
//   5. Take over the adapter's tokenizer, and update the configs to match (tokenizer.cc).
#include "models/lora/lora.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "encodings/spec.h"
#include "io/config_file.h"
#include "models/checkpoint_names.h"
#include "models/hf/transformers.h"
#include "models/lora/base_model.h"
#include "models/lora/experts.h"
#include "models/lora/mlx.h"
#include "models/lora/task.h"
#include "models/lora/tokenizer.h"
#include "models/lora/vocabulary.h"
#include "models/lora/weights.h"
#include "tensor/archive_details.h"
#include "tensor/pass.h"
#include "tensor/values.h"

namespace ferry::lora {
namespace {

// The models whose head is not named lm_head. Each row has the start of the model class's name, and the name of the
// head's weight.
constexpr std::pair<std::string_view, std::string_view> kOtherHeads[] = {
    {"BioGpt", "output_projection.weight"},
    {"Flaubert", "pred_layer.proj.weight"},
    {"Git", "output.weight"},
    {"ModernBert", "decoder.weight"},
    {"Rwkv", "head.weight"},
    {"TrOCR", "output_projection.weight"},
    {"Whisper", "proj_out.weight"},
    {"XLMWith", "pred_layer.proj.weight"},
    {"XLNet", "lm_loss.weight"},
};

// A model class whose name has one of these endings has no head that could be tied to the embedding.
constexpr std::string_view kHeadlessEndings[] = {"Classification", "QuestionAnswering", "MultipleChoice", "Model"};

// Gemma 3n and the small Gemma 4 have a second embedding, with a vector for each token and layer.
bool is_per_layer_embedding(std::string_view name) { return name.ends_with("embed_tokens_per_layer.weight"); }

class Merger {
 public:
  Merger(const Archive& base, const Archive& adapter, const MergeOptions& options)
      : base_(base),
        adapter_(adapter),
        options_(options),
        settings_(Config::read(adapter.attachments, kSettingsFile, options.limits)),
        config_(Config::read(base.attachments, kConfigFile, options.limits)),
        class_(class_of(config_)),
        model_(config_.json()),
        names_(base.tensors, text_of(config_.find("model_type"))),
        changes_(changes_in(adapter.tensors, settings_, names_)),
        task_(TaskHead::find(changes_, settings_, config_)),
        new_config_(config_.json()),
        result_(base) {
    const std::string model_type = text_of(config_.find("model_type"));
    if (options.from_gguf) drop_other_towers();
    spread_over_experts(changes_, settings_, names_, model_type);
    if (settings_.is_mlx()) restore_mlx_weights(changes_, base.tensors, model_, settings_, model_type);
    find_embedding();
    find_head();
    if (embedding_ != nullptr) resize_for_trained_tokens();
  }

  Archive merge() {
    refuse_unmatched_tensors();
    result_.tensors = {};
    for (const Tensor& tensor : base_.tensors) result_.tensors.add(apply(tensor));
    const uint64_t vocabulary_size = embedding_ != nullptr ? follow_embedding() : std::numeric_limits<int32_t>::max();
    if (task_) replace_head(*task_);
    write_files(vocabulary_size);
    add_adapter_as_input(result_, adapter_);
    return std::move(result_);
  }

 private:
  void drop_other_towers() {
    const auto is_in_tower = [](const auto& entry) { return is_in_other_tower(entry.first); };
    if (!std::ranges::all_of(changes_, is_in_tower) && std::erase_if(changes_, is_in_tower) != 0)
      warn(options_.on_warning, "the GGUF holds only the text model, so the rest of the adapter is left out");
  }

  // Finds the token embedding by its name. Failing that, it takes a weight that the adapter treats as an embedding and
  // that has vocab_size rows.
  void find_embedding() {
    const auto is_adapted_embedding = [&](const Tensor& tensor) {
      const auto change = changes_.find(tensor.name());
      return change != changes_.end() && change->second.is_embedding && !tensor.shape().empty() &&
             config_.count("vocab_size") == tensor.shape()[0];
    };
    auto found = std::ranges::find_if(base_.tensors, is_embedding, &Tensor::name);
    if (found == base_.tensors.end()) found = std::ranges::find_if(base_.tensors, is_adapted_embedding);
    if (found != base_.tensors.end() && found->shape().size() == 2) embedding_ = &*found;
  }

  void find_head() {
    head_ = models::kHead;
    for (const auto& [start, name] : kOtherHeads) {
      if (class_.starts_with(start)) head_ = name;
    }
    const auto stored = std::ranges::find_if(base_.tensors, models::is_head, &Tensor::name);
    stored_head_ = stored != base_.tensors.end() ? &*stored : names_.find(head_);
    if (stored_head_ != nullptr) head_ = stored_head_->name();
  }

  // Whether the base's head is its embedding, even if the base stores that a second time.
  bool is_tied() const {
    return stored_head_ == nullptr ||
           ((may_be_tied() || options_.from_gguf) && same_values(*stored_head_, *embedding_));
  }

  // If the vocabulary was resized for trainable tokens, PEFT may not have saved the resized embedding or head. This
  // function then makes those from the base's.
  void resize_for_trained_tokens() {
    const auto own = changes_.find(embedding_->name());
    if (own == changes_.end() || !own->second.tokens) return;
    const uint64_t rows = trained_vocabulary_size(*embedding_, own->second, settings_);
    if (rows == embedding_->shape()[0]) return;
    resize_base(*embedding_, rows, own->second, settings_, options_);
    if (stored_head_ != nullptr && !task_ && (changes_.contains(head_) || !is_tied()))
      resize_base(*stored_head_, rows, changes_[head_], settings_, options_);
  }

  bool is_new_head(const std::string& name, const Change& change) const {
    return task_ && TaskHead::holds(name) && change.whole() != nullptr;
  }

  void refuse_unmatched_tensors() const {
    if (changes_.empty()) fail<FormatError>("the adapter has no tensors");
    std::vector<std::string> names;
    bool has_head = false;
    for (const auto& [name, change] : changes_) {
      if (base_.tensors.find(name) != nullptr || is_new_head(name, change) || (name == head_ && embedding_ != nullptr))
        continue;
      if (change.bias) fail<UnsupportedError>("the adapter has a lora_bias, but the model has no {}", quote(name));
      if (is_copy_of_embedding(name, change)) continue;
      names.push_back(name);
      has_head = has_head || (TaskHead::holds(name) && !task_);
    }
    if (options_.from_gguf && !names.empty()) erase_unused(names);
    if (names.empty()) return;
    fail<FormatError>(
        "the adapter changes tensors that the model lacks: {}; {}", quote_some(names),
        has_head ? "if they are a new head, set task_type in adapter_config.json" : "is this its base model?");
  }

  // A GGUF lacks the weights that its model never uses, so a change to one of them has no effect.
  void erase_unused(std::vector<std::string>& names) const {
    const models::Model model =
        options_.model != nullptr ? *options_.model : read_folder_leniently(base_, options_.limits);
    for (models::LeftOut& rule : unused_weights(model, {.folder = &base_.tensors})) {
      rule.prefix = names_.without_containers(rule.prefix);
      std::erase_if(names, [&](const std::string& name) { return rule.matches(names_.without_containers(name)); });
    }
  }

  // Whether the change only repeats the embedding. An encoder and a decoder each have their own name for the embedding
  // that they share, and the base's file has only one of those names.
  bool is_copy_of_embedding(const std::string& name, const Change& change) const {
    if (embedding_ == nullptr || !is_embedding(name) || !change.module.empty()) return false;
    return change.whole() != nullptr && same_values(*change.whole(), apply(*embedding_));
  }

  // Rounds a merged weight to the dtype of the base's tensor `model`, if that is bf16 or f16 and `keeps_types` is set.
  Tensor typed_as(const Tensor& weight, const Tensor& model) const {
    const bool narrows = options_.keeps_types && (model.encoding() == DType::kBF16 || model.encoding() == DType::kF16);
    return narrows && is_floating(weight.encoding()) ? cast(weight, model.dtype()) : weight;
  }

  Tensor apply(const Tensor& old) const {
    const auto found = changes_.find(old.name());
    return found == changes_.end() ? old : apply(old, found->second);
  }

  Tensor apply(const Tensor& old, const Change& change) const {
    const std::string& name = old.name();
    check_conversion(old, DType::kF32);
    const Tensor weight = change.replacement.value_or(change.base.value_or(old)).renamed(name);
    const bool may_grow = (name == head_ || is_embedding(name) || is_per_layer_embedding(name)) &&
                          weight.shape().size() == 2 && old.shape().size() == 2;
    if (!is_new_head(name, change) &&
        (may_grow ? weight.shape()[1] != old.shape()[1] : weight.shape() != old.shape())) {
      fail<FormatError>("the adapter's {} has the shape {}, and the model's {}; is this its base model?", quote(name),
                        format_shape(weight.shape()), format_shape(old.shape()));
    }
    return typed_as(updated(weight, change, settings_, is_conv1d_in_base(name, model_, settings_)), old);
  }

  bool may_be_tied() const { return config_.flag("tie_word_embeddings") != false; }

  // Whether setting tie_word_embeddings to false unties the head and changes nothing else. That key also ties an
  // encoder's embedding to its decoder's, makes T5 scale its output, and ties the bias of a masked language model's
  // head.
  bool can_untie() const {
    if (class_.starts_with("Whisper")) return true;
    if (config_.flag("is_encoder_decoder") == true) return false;
    if (stored_head_ != nullptr || changes_.contains(head_)) return true;
    if (class_.empty()) return config_.flag("tie_word_embeddings") == true;
    const bool has_bert_head = std::ranges::any_of(base_.tensors, [](const Tensor& tensor) {
      return tensor.name().ends_with("predictions.bias") || tensor.name().starts_with("lm_head.dense.");
    });
    return !has_bert_head && (class_.ends_with("ForCausalLM") || class_.ends_with("LMHeadModel") ||
                              class_.ends_with("ForConditionalGeneration"));
  }

  bool is_headless() const {
    const auto ends_so = [&](std::string_view ending) { return class_.ends_with(ending); };
    return stored_head_ == nullptr && !changes_.contains(head_) && !class_.ends_with("LMHeadModel") &&
           std::ranges::any_of(kHeadlessEndings, ends_so);
  }

  void report_broken_tie() const {
    inexact(options_,
            "the adapter changes only some of the weights that are tied to {}, and this model cannot untie them, so it "
            "would not compute what was trained",
            quote(embedding_->name()));
  }

  // Calls `inexact` if the base stores a shared encoder-decoder embedding under several names, and the merge makes
  // those copies differ.
  void check_shared_embeddings(const Tensor& embedding) const {
    if (config_.flag("is_encoder_decoder") != true) return;
    const bool is_changed = changes_.contains(embedding.name());
    for (const Tensor& other : base_.tensors) {
      if (!is_embedding(other.name()) || &other == embedding_ || !(is_changed || changes_.contains(other.name())))
        continue;
      if (same_values(other, *embedding_) && !same_values(result_.at(other.name()), embedding))
        return report_broken_tie();
    }
  }

  // Returns the head as it was at the end of training. A tied head starts from the embedding before its update.
  Tensor trained_head(const Change* of_embedding, const Tensor& embedding) const {
    const auto own = changes_.find(head_);
    const bool is_changed = own != changes_.end();
    // Trainable tokens reach a tied head even if it has an update of its own, unless it has its own tokens.
    const bool is_shared = of_embedding != nullptr && (of_embedding->tokens ? !is_changed || !own->second.tokens
                                                                            : !is_changed && settings_.keeps_tying());
    if (!is_tied()) {
      if (is_shared && options_.from_gguf) check_was_not_tied(*stored_head_, *embedding_, options_);
      return result_.at(head_);
    }
    if (is_shared) return apply(embedding.renamed(head_));
    if (is_changed && stored_head_ != nullptr) return result_.at(head_);
    if (of_embedding == nullptr) return apply(embedding_->renamed(head_));
    return apply(typed_as(of_embedding->base.value_or(*embedding_), *embedding_).renamed(head_));
  }

  // Adds the trained head to the result, unless the embedding can still serve as the head. If the head was tied to the
  // embedding and the adapter changes only one of the two, the merged model must untie them.
  void settle_head(const Tensor& embedding) {
    const auto own = changes_.find(embedding.name());
    const bool is_changed = changes_.contains(head_);
    if (own == changes_.end() && !is_changed) return;
    if (task_ || is_headless() || (stored_head_ == nullptr && !is_changed && !may_be_tied())) return;
    const Tensor head = trained_head(own != changes_.end() ? &own->second : nullptr, embedding);
    // A base's head may have another size than its embedding, but neither can then be resized.
    const bool is_resized = embedding.shape() != embedding_->shape() ||
                            head.shape() != (stored_head_ != nullptr ? stored_head_ : embedding_)->shape();
    if (is_resized && head.shape() != embedding.shape()) {
      fail<FormatError>("the adapter leaves the embedding with the shape {}, and the head with {}",
                        format_shape(embedding.shape()), format_shape(head.shape()));
    }
    const bool differs = !same_values(head, embedding);
    const bool unties = differs && may_be_tied();
    if (unties && !can_untie()) return report_broken_tie();
    if (unties) set_in_config(new_config_, "tie_word_embeddings", json_flag(false));
    if (differs || stored_head_ != nullptr || !may_be_tied()) put(head);
  }

  // Replaces the result's tensor of the same name, or appends the tensor.
  void put(const Tensor& tensor) {
    TensorList tensors;
    for (const Tensor& old : result_.tensors) tensors.add(old.name() == tensor.name() ? tensor : old);
    if (tensors.find(tensor.name()) == nullptr) tensors.add(tensor);
    result_.tensors = std::move(tensors);
  }

  // An embedding for each layer that had a row for every token needs one for each new token too.
  void follow_per_layer_embedding(uint64_t tokens) {
    const auto old = std::ranges::find_if(base_.tensors, is_per_layer_embedding, &Tensor::name);
    if (old == base_.tensors.end() || old->shape().size() != 2) return;
    const uint64_t rows = result_.at(old->name()).shape()[0];
    if (rows != old->shape()[0])
      set_in_config(new_config_, "vocab_size_per_layer_input", json_integer(static_cast<int64_t>(rows)));
    if (rows < tokens && old->shape()[0] == embedding_->shape()[0]) {
      inexact(options_,
              "the adapter leaves the model with {}, and {} with only {}; train it with that among modules_to_save",
              count_of(tokens, "token"), quote(old->name()), count_of(rows, "row"));
    }
  }

  // Brings the head and vocab_size into line with the merged embedding, and returns the embedding's number of rows.
  uint64_t follow_embedding() {
    const Tensor embedding = result_.at(embedding_->name());
    check_shared_embeddings(embedding);
    settle_head(embedding);
    const uint64_t rows = embedding.shape()[0];
    if (rows != embedding_->shape()[0])
      set_in_config(new_config_, "vocab_size", json_integer(static_cast<int64_t>(rows)));
    follow_per_layer_embedding(rows);
    if (rows > embedding_->shape()[0] && options_.writes_tokenizer)
      check_has_tokens(base_.attachments, adapter_.attachments, rows, options_);
    return rows;
  }

  // Returns the prefix, such as "bert.", that a headless base's tensors need once the model has a head.
  std::string missing_prefix() const {
    for (const auto& [name, change] : changes_) {
      const std::string loaded = change.module + ".weight";
      if (!change.a || !loaded.ends_with('.' + name)) continue;
      const std::string prefix = loaded.substr(0, loaded.size() - name.size());
      const auto has_prefix = [&](const Tensor& tensor) { return tensor.name().starts_with(prefix); };
      return std::ranges::any_of(base_.tensors, has_prefix) ? "" : prefix;
    }
    return "";
  }

  void replace_head(const TaskHead& task) {
    const std::string prefix = missing_prefix();
    TensorList tensors;
    const auto add = [&](const Tensor& tensor) {
      if (tensors.find(tensor.name()) != nullptr) fail<FormatError>("the adapter has {} twice", quote(tensor.name()));
      tensors.add(tensor);
    };
    std::vector<size_t> new_places;
    for (const Tensor& tensor : result_.tensors) {
      new_places.push_back(tensors.size());
      if (!task.drops(names_.without_containers(tensor.name()))) add(tensor.renamed(prefix + tensor.name()));
    }
    new_places.push_back(tensors.size());
    for (size_t& start : edit_details(result_).shard_starts) start = new_places[std::min(start, new_places.size() - 1)];
    for (const auto& [name, change] : changes_) {
      if (base_.tensors.find(name) != nullptr || !is_new_head(name, change)) continue;
      const Tensor head = apply(change.whole()->renamed(name));
      add(embedding_ != nullptr ? typed_as(head, *embedding_) : head);
    }
    const auto is_pooler = [&](const Tensor& tensor) {
      return names_.without_containers(tensor.name()).starts_with("pooler.");
    };
    if (task.needs_pooler() && std::ranges::none_of(tensors, is_pooler)) {
      inexact(options_,
              "the classifier was trained on a random pooler, which neither the model nor the adapter has; train it "
              "with \"pooler\" among modules_to_save");
    }
    result_.tensors = std::move(tensors);
    task.describe(new_config_, Config::read(adapter_.attachments, kConfigFile, options_.limits));
  }

  void write_files(uint64_t vocabulary_size) {
    std::vector<Attachment>& files = result_.attachments;
    files = merge_tokenizers({base_.attachments, adapter_.attachments, vocabulary_size, task_.has_value()}, new_config_,
                             options_);
    std::erase_if(files, [&](const Attachment& file) {
      return is_adapter_file(file.name) || (task_ && file.name == kGenerationFile);
    });
    std::erase_if(result_.unread_files, is_adapter_file);
    const auto config = std::ranges::find(files, kConfigFile, &Attachment::name);
    if (config != files.end() && new_config_.dump() != config_.json().dump())
      *config = json_attachment(kConfigFile, new_config_);
  }

  const Archive& base_;
  const Archive& adapter_;
  const MergeOptions& options_;
  AdapterConfig settings_;
  Config config_;
  std::string class_;
  transformers::Model model_;
  BaseNames names_;
  Changes changes_;
  std::optional<TaskHead> task_;
  const Tensor* embedding_ = nullptr;
  std::string head_;  // The name of the language model's head, even if the base does not store it.
  const Tensor* stored_head_ = nullptr;
  Json new_config_;
  Archive result_;
};

}  // namespace

void add_adapter_as_input(Archive& merged, const Archive& adapter) {
  merged.files.insert(merged.files.end(), adapter.files.begin(), adapter.files.end());
  if (uint64_t& size = edit_details(merged).stored_size; size != 0) size += details_of(adapter).stored_size;
}

Archive merged(const Archive& base, const Archive& adapter, const MergeOptions& options) {
  return Merger(base, adapter, options).merge();
}

}  // namespace ferry::lora
