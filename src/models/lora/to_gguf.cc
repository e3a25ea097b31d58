// Translates PEFT's or MLX's adapter to llama.cpp's, whose form gguf_adapter.cc describes:
//
//   1. Group the adapter's tensors by the base weight that they change, as a merge does.
//   2. Set aside whatever is no low-rank update of a weight in the base's GGUF.
//   3. Follow each update's rows and columns through the weight's transforms (blocks.cc).
//   4. Join the updates that end in one matrix, and fit their scales to the file's one alpha (factor_sum.cc).
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "models/checkpoint_names.h"
#include "models/gguf/llama_quantize.h"
#include "models/gguf_keys.h"
#include "models/hf/reader.h"
#include "models/lora/base_model.h"
#include "models/lora/blocks.h"
#include "models/lora/experts.h"
#include "models/lora/factor_sum.h"
#include "models/lora/gguf.h"
#include "models/lora/llama_cpp_graphs.h"
#include "models/lora/mlx.h"
#include "models/lora/outline.h"
#include "models/lora/translate.h"
#include "models/lora/weights.h"
#include "tensor/low_rank.h"
#include "tensor/transposed.h"
#include "tensor/values.h"
#include "tensorferry/detail/frontend.h"

namespace ferry::lora {
namespace {

// The update of one tensor of the base's GGUF.
struct GgufUpdate {
  Shape shape;
  FactorSums sums;
};

TensorList placeholders_for(const models::Model& model) {
  TensorList slots;
  for (const models::Weight& weight : model.weights) {
    for (const auto& [name, shape] : weight.folder) slots.add(placeholder(name, shape));
  }
  return slots;
}

// Returns the base's values under a folder's names, unless reading them would take a download.
TensorList values_at_hand(const Archive& base, const Outline& outline) {
  if (std::ranges::any_of(base.files, [](const std::string& file) { return is_url(file); })) return {};
  if (!outline.is_gguf()) return base.tensors;
  TensorList values;
  for (const models::Weight& weight : outline.model().weights) {
    for (size_t i = 0; i < weight.tensors.size(); ++i) values.add(weight.tensors[i].renamed(weight.folder[i].name));
  }
  return values;
}

// Training may have loaded the base in another float type than its file has.
bool is_copy_of(const Tensor& copy, const Tensor& original) {
  return same_values(copy, original) || std::ranges::any_of(std::array{DType::kBF16, DType::kF16}, [&](DType dtype) {
           return copy.encoding() != original.encoding() && same_values(cast(copy, dtype), cast(original, dtype));
         });
}

// Whether a pair of factors is still as PEFT initialized it, because no gradient reached it.
bool adds_nothing(const Change& change) {
  return change.a && change.b && (is_all_zero(*change.b) || is_all_zero(*change.a));
}

class GgufWriter {
 public:
  GgufWriter(const Archive& adapter, const Archive& base, const models::Context& context)
      : adapter_(adapter),
        base_(base),
        context_(context),
        settings_(Config::read(adapter.attachments, kSettingsFile, context.limits), AdapterConfig::Use::kApart),
        outline_(base, context.limits),
        model_(outline_.model()),
        model_type_(model_.family->model_type()),
        slots_(placeholders_for(model_)),
        names_(slots_, model_type_),
        changes_(changes_in(adapter.tensors, settings_, names_)) {}

  Archive write(std::string_view name) {
    keep_only_factors();
    spread_over_experts(changes_, settings_, names_, model_type_);
    follow_tie();
    check_unmatched();
    for (const models::Weight& weight : model_.weights) add_updates(weight);
    for (const auto& [reason, names] : refused_)
      inexact(context_, "{} {}; --lora merges those into the base, but a GGUF adapter would lack them", reason,
              quote_some(names));
    if (!idle_.empty()) warn(context_.on_warning, "these updates are zero, and are left out: {}", quote_some(idle_));
    if (updates_.empty()) fail<FormatError>("the adapter has no low-rank update that llama.cpp would apply");

    Archive file;
    const float alpha = common_alpha();
    describe(name, alpha, file.metadata);
    std::vector<std::string> order;
    for (const auto& [tensor, update] : updates_) order.push_back(tensor);
    std::ranges::sort(order, llama_quantize::comes_before);
    for (const std::string& tensor : order) add_factors(tensor, updates_.at(tensor), alpha, file.tensors);
    return file;
  }

 private:
  void refuse(std::string_view reason, const std::string& name) { refused_[std::string(reason)].push_back(name); }

  void keep_only_factors() {
    const TensorList values = values_at_hand(base_, outline_);
    const BaseNames originals(values, model_type_);
    std::vector<std::string> unchecked;
    for (auto& [name, change] : changes_) {
      if (change.magnitudes) refuse("a GGUF adapter cannot hold DoRA's magnitudes, as for", name);
      if (change.tokens) refuse("a GGUF adapter cannot hold trainable tokens, as in", name);
      if (change.bias && !is_all_zero(*change.bias)) refuse("a GGUF adapter cannot hold a lora_bias, as for", name);
      if (change.whole() != nullptr && !check_whole_weight(name, change, originals)) unchecked.push_back(name);
      change.magnitudes = change.tokens = change.bias = change.base = change.replacement = std::nullopt;
    }
    std::erase_if(changes_, [](const auto& entry) { return !entry.second.has_factors(); });
    if (!unchecked.empty()) {
      warn(context_.on_warning, "PEFT's copies of these frozen weights are taken to be the base's, and left out: {}",
           quote_some(unchecked));
    }
  }

  // Refuses a whole weight unless it is the base's own. PEFT saves such a copy of an embedding or a head that it
  // adapts. Returns false if the copy is accepted without comparing its values.
  bool check_whole_weight(const std::string& name, const Change& change, const BaseNames& originals) {
    const Tensor& whole = *change.whole();
    const std::string& embedding = model_.weights[0].folder[0].name;
    const bool has_tokens = name == embedding || models::is_head(name);
    const bool is_frozen = has_tokens && !change.replacement;
    const std::string& own = has_tokens && slots_.find(name) == nullptr ? embedding : name;
    const Tensor* original = originals.find(own);
    if (has_tokens && whole.shape() != slots_.find(own)->shape()) {
      refuse("a GGUF adapter cannot resize the vocabulary, and this one has another shape than its base for", name);
    } else if (original != nullptr && !original->encoding().is_quantized()) {
      if (!is_copy_of(whole, *original)) refuse(is_frozen ? kOtherBase : kWholeWeights, name);
    } else if (is_frozen) {
      return false;
    } else {
      refuse(has_tokens ? kWholeEmbeddings : kWholeWeights, name);
    }
    return true;
  }

  // Where the embedding and the head were one module in training, a head that the GGUF stores needs the update too.
  void follow_tie() {
    const auto embedding = changes_.find(model_.weights[0].folder[0].name);
    const std::string head(models::kHead);
    if (embedding == changes_.end() || !settings_.keeps_tying() || !model_.has_head() || changes_.contains(head))
      return;
    if (outline_.is_gguf()) {
      inexact(context_,
              "the embedding's update reaches a tied head too, and a GGUF does not tell whether its head was tied; "
              "give the base's {} in --base",
              kConfigFile);
    } else if (model_.config.flag("tie_word_embeddings")) {
      const Change& change = embedding->second;
      changes_[head].products[0] = {factors_of(*slots_.find(embedding->first), change, settings_, false)};
    }
  }

  void check_unmatched() {
    std::vector<models::LeftOut> unused = unused_weights(model_, {.folder = &slots_});
    for (models::LeftOut& rule : unused) rule.prefix = names_.without_containers(rule.prefix);
    std::vector<std::string> lacking;
    std::vector<std::string> tower;
    for (const auto& [name, change] : changes_) {
      if (slots_.find(name) != nullptr) continue;
      const std::string inner = names_.without_containers(name);
      if (std::ranges::any_of(unused, [&](const models::LeftOut& rule) { return rule.matches(inner); })) continue;
      if (name != models::kHead && !is_in_other_tower(name)) {
        lacking.push_back(name);
      } else if (adds_nothing(change)) {
        idle_.push_back(name);
      } else if (name == models::kHead) {
        refuse("the base's head is tied to its embedding, so llama.cpp has no tensor for an update of", name);
      } else {
        tower.push_back(name);
      }
    }
    if (!lacking.empty()) refuse_lacking(lacking);
    if (tower.empty()) return;
    inexact(context_,
            "llama.cpp applies an adapter only to the text model, and this one also changes {}; merge it into its base "
            "with --lora instead, or if you run only text, leave those tensors out with --exclude",
            quote_some(tower));
  }

  // A reranker has the config of a chat model, so the other files of the base or of the adapter must tell it.
  bool has_reranker_as_base() const {
    if (outline_.is_gguf()) return false;
    const Config settings = Config::read(adapter_.attachments, kSettingsFile, context_.limits);
    return models::describes_reranker(base_, base_.metadata.get<std::string>(gguf_keys::kName).value_or(""), model_,
                                      context_.limits) ||
           models::describes_reranker(adapter_, text_of(settings.find("base_model_name_or_path")), model_,
                                      context_.limits);
  }

  // Returns why llama.cpp would not apply an update of the weight, or "".
  std::string_view obstacle_to(const models::Weight& weight) const {
    for (const std::string& name : weight.gguf) {
      if (const std::string_view obstacle = obstacle_in_llama_cpp(model_, name); !obstacle.empty()) return obstacle;
      if (name == models::kGgufHead && has_reranker_as_base())
        return "the base is a reranker (if it is not, give its GGUF in --base), so llama.cpp ignores an update of";
      if (outline_.is_gguf() && has_separate_scale(base_.tensors, name, model_.family->architecture))
        return "the base has a separate scale, by which llama.cpp would also multiply the update of";
    }
    return "";
  }

  // Returns the updates of each of the weight's tensors in the folder that has any.
  std::map<size_t, Products> products_for(const models::Weight& weight) {
    std::map<size_t, Products> products;
    for (size_t i = 0; i < weight.folder.size(); ++i) {
      const std::string& name = weight.folder[i].name;
      const auto found = changes_.find(name);
      if (found == changes_.end()) continue;
      const Change& change = found->second;
      if (const std::string_view obstacle = obstacle_to(weight); !obstacle.empty()) {
        adds_nothing(change) ? idle_.push_back(name) : refuse(obstacle, name);
        continue;
      }
      products[i] = change.products;
      if (!change.has_factors()) continue;
      const Tensor& slot = *slots_.find(name);
      if (slot.shape().size() != 2) fail_to_fit(slot, change.a.value_or(slot), change.b.value_or(slot));
      products[i][0].push_back(factors_of(slot, change, settings_, is_conv1d_in_base(name, layers_, settings_)));
    }
    return products;
  }

  void add_updates(const models::Weight& weight) {
    const std::map<size_t, Products> products = products_for(weight);
    if (products.empty()) return;
    const std::optional<std::vector<Block>> blocks = blocks_of(weight);
    if (!blocks)
      return refuse("GGUF stores other values than the folder, so no update can follow", weight.folder[0].name);
    const std::vector<Shape> shapes = weight.gguf_shapes();
    for (const Block& block : *blocks) {
      const auto of_tensor = products.find(block.folder.tensor);
      if (of_tensor == products.end() || !of_tensor->second.contains(block.folder.matrix)) continue;
      const std::string& name = weight.gguf[block.gguf.tensor];
      GgufUpdate& update = updates_[name];
      update.shape = shapes[block.gguf.tensor];
      for (const auto& [a, b, scale] : of_tensor->second.at(block.folder.matrix)) {
        update.sums[block.gguf.matrix].add(name, block.is_transposed
                                                     ? Term{{a, 1, block.rows}, {b, 0, block.columns}, scale}
                                                     : Term{{b, 0, block.rows}, {a, 1, block.columns}, scale});
        ++alphas_[scale * static_cast<float>(a.shape()[0])];
      }
    }
  }

  // Returns the alpha that leaves the most factors as they are. llama.cpp takes an alpha of 0 to mean a scale of 1.
  float common_alpha() const {
    const float alpha = std::ranges::max_element(alphas_, {}, [](const auto& entry) { return entry.second; })->first;
    if (!std::isnormal(alpha)) return 1;
    return std::abs(std::round(alpha) / alpha - 1) < 2e-7F ? std::round(alpha) : alpha;
  }

  static void add_factors(const std::string& name, const GgufUpdate& update, double alpha, TensorList& tensors) {
    const StackShape shape(update.shape);
    const uint64_t rank = rank_of(update.sums);
    const FactorSum none;
    std::vector<Tensor> as;
    std::vector<Tensor> bs;
    for (uint64_t i = 0; i < shape.count; ++i) {
      const FactorSum& sum = update.sums.contains(i) ? update.sums.at(i) : none;
      as.push_back(factor_from(name, {rank, shape.columns}, 1, sum.right()));
      bs.push_back(factor_from(name, {shape.rows, rank}, 0, sum.left(alpha / static_cast<double>(rank))));
    }
    const bool is_stack = update.shape.size() == 3;
    Tensor a = is_stack ? Tensor(name, stack_view(std::move(as))) : as[0];
    Tensor b = is_stack ? Tensor(name, stack_view(std::move(bs))) : bs[0];
    if (name == models::kGgufEmbedding) a = std::exchange(b, transposed(a));
    tensors.add(a.renamed(name + ".lora_a"));
    tensors.add(b.renamed(name + ".lora_b"));
  }

  void describe(std::string_view name, float alpha, Metadata& metadata) const {
    models::Model described(*model_.family, Config(json_object(), context_.where));
    models::read_description(adapter_, name, described, context_);
    metadata.set(std::string(gguf_keys::kArchitecture), std::string(model_.family->architecture));
    metadata.set("general.type", std::string("adapter"));
    metadata.set("adapter.type", std::string("lora"));
    if (!described.name.empty()) metadata.set(std::string(gguf_keys::kName), described.name);
    for (const auto& [key, value] : described.about) metadata.set(key, value);
    metadata.set(std::string(kAlphaKey), alpha);
    if (const Value* mark = model_.keys.find(gguf_keys::kTypeLayer))
      metadata.set(std::string(gguf_keys::kTypeLayer), *mark);
    if (std::vector<uint32_t> tokens = settings_.invocation_tokens(model_.config.size("vocab_size")); !tokens.empty()) {
      metadata.set(std::string(kInvocationKey), std::move(tokens));
      warn(context_.on_warning,
           "run this aLoRA adapter with llama-server, which applies it from its invocation tokens on; llama-completion "
           "applies it to all tokens");
    }
    metadata.set("general.file_type", uint32_t{llama_quantize::kAllF32});
    llama_quantize::relabel(metadata, llama_quantize::kAllF32);
  }

  static constexpr std::string_view kOtherBase = "the adapter was trained on a base with other values in";
  static constexpr std::string_view kWholeWeights =
      "a GGUF adapter cannot hold trained weights or biases, as from modules_to_save, and this one has";
  static constexpr std::string_view kWholeEmbeddings =
      "a GGUF adapter cannot hold whole weights, as from modules_to_save (--exclude leaves out any that were not "
      "trained), and this one has";

  const Archive& adapter_;
  const Archive& base_;
  const models::Context& context_;
  AdapterConfig settings_;
  Outline outline_;
  const models::Model& model_;
  std::string_view model_type_;
  transformers::Model layers_{json_object({{"model_type", json_text(model_type_)}})};
  TensorList slots_;
  BaseNames names_;
  Changes changes_;

  std::map<std::string, GgufUpdate> updates_;
  std::map<float, uint64_t> alphas_;  // How many pairs of factors have each value of scale * rank.
  std::map<std::string, std::vector<std::string>> refused_;  // The names of weights, by the reason.
  std::vector<std::string> idle_;
};

}  // namespace

Archive as_gguf_adapter(const Archive& adapter, const Archive& base, std::string_view name,
                        const models::Context& context) {
  return GgufWriter(adapter, base, context).write(name);
}

}  // namespace ferry::lora
