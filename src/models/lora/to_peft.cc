// Translates llama.cpp's adapter to PEFT's, for the modules that transformers 5 has in memory. A linear layer or an
// embedding is among the target_modules, a router or a stack of experts among the target_parameters, and a trained norm
// among the modules_to_save.
#include <algorithm>
#include <set>

#include "base/fail.h"
#include "models/hf/transformers.h"
#include "models/lora/base_model.h"
#include "models/lora/blocks.h"
#include "models/lora/experts.h"
#include "models/lora/factor_sum.h"
#include "models/lora/gguf.h"
#include "models/lora/outline.h"
#include "models/lora/translate.h"
#include "tensor/low_rank.h"
#include "tensor/values.h"

namespace ferry::lora {
namespace {

constexpr std::string_view kPeftPrefix = "base_model.model.";
// The first release of PEFT that has the factors of experts the way round that they are written here.
constexpr std::string_view kPeftVersion = "0.19.1";

// The update of one tensor in memory.
struct PeftUpdate {
  models::Slot slot;
  FactorSums sums = {};
  bool is_transposed = false;  // Whether `sums` are updates of the transposed matrices.
  bool is_embedding = false;
  bool is_parameter = false;

  std::string module() const { return slot.name.substr(0, slot.name.rfind('.')); }
  // Returns the name by which the config selects this update.
  std::string target() const { return is_parameter ? slot.name : module(); }
};

// Leaves out the runs that lead to a second copy of some rows, whose update would count twice.
IndexMap without_copies(const IndexMap& map) {
  std::set<uint32_t> starts;
  std::vector<IndexRun> runs;
  for (const IndexRun& run : *map) {
    if (starts.insert(run.from).second) runs.push_back(run);
  }
  return runs.size() == map->size() ? map : std::make_shared<const std::vector<IndexRun>>(std::move(runs));
}

class PeftWriter {
 public:
  PeftWriter(const Archive& adapter, const Archive& base, const models::Context& context)
      : adapter_(adapter),
        outline_(base, context.limits),
        family_(*outline_.model().family),
        alpha_(read_alpha(adapter.metadata)),
        pairs_(pairs_in(adapter.tensors)) {
    check_architecture(adapter.metadata, family_.architecture, outline_.model().keys);
  }

  Archive write() {
    TensorList changed;
    for (const auto& [name, pair] : pairs_) changed.add(placeholder(name, {}));
    for (const models::Weight& weight : outline_.weights_in_memory(changed)) read_weight(weight);
    refuse_other_pairs(changed);
    if (updates_.empty()) fail<FormatError>("the adapter has no lora_a and lora_b");

    std::map<uint64_t, uint64_t> counts;
    for (const PeftUpdate& update : updates_) ++counts[rank_of(update.sums)];
    rank_ = std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
    if (alpha_ == 0) alpha_ = static_cast<float>(rank_);
    for (size_t i = 0; i < updates_.size(); ++i) add_factors(updates_[i], wrappers_around(i));
    folder_.attachments = {json_attachment(kSettingsFile, config())};
    return std::move(folder_);
  }

 private:
  void read_weight(const models::Weight& weight) {
    const auto is_changed = [&](const std::string& name) { return pairs_.contains(name); };
    if (std::ranges::none_of(weight.gguf, is_changed)) return;
    const std::vector<Shape> shapes = weight.gguf_shapes();
    std::map<size_t, Products> products;
    for (size_t i = 0; i < shapes.size(); ++i) {
      const auto pair = pairs_.extract(weight.gguf[i]);
      if (!pair) continue;
      const Tensor stored = placeholder(weight.gguf[i], shapes[i]);
      if (pair.mapped().replacement) return add_norm(weight, norm_for(stored, pair.mapped()));
      products[i] = products_of(stored, pair.mapped(), alpha_);
    }
    const std::optional<std::vector<Block>> blocks = blocks_of(weight);
    const bool is_convolution = weight.folder[0].shape.size() > 2 && shapes[0].size() == 2;
    // Mamba's kernels use the weight of out_proj directly, so PEFT refuses to adapt it in this family.
    const bool is_barred = family_.model_type() == "nemotron_h" && weight.gguf[0].ends_with(".ssm_out.weight");
    if (!blocks || is_convolution || is_barred || weight.folder[0].shape.size() < 2)
      fail<UnsupportedError>("PEFT has no place for a low-rank update of {}", quote(weight.gguf[0]));
    add_updates(weight, *blocks, products);
  }

  void add_norm(models::Weight weight, const Tensor& norm) {
    if (weight.gguf.size() != 1) fail<UnsupportedError>("PEFT has no place for {}", quote(norm.name()));
    weight.from_gguf({cast(norm, DType::kF32)});
    const std::string& name = weight.folder[0].name;
    folder_.tensors.add(weight.tensors[0].renamed(std::string(kPeftPrefix) + name));
    saved_modules_.push_back(json_text(name.substr(0, name.rfind('.'))));
  }

  // The sums stay the way round that GGUF has them, if they can, since it is `a` that the parts of a matrix share.
  void add_updates(const models::Weight& weight, std::span<const Block> blocks,
                   const std::map<size_t, Products>& products) {
    const bool is_transposed = std::ranges::all_of(blocks, &Block::is_transposed);
    std::map<size_t, FactorSums> sums;
    for (const Block& block : blocks) {
      const auto found = products.find(block.gguf.tensor);
      if (found == products.end()) continue;
      const auto& [a, b, scale] = found->second.at(block.gguf.matrix)[0];
      Term term{{b, 0, without_copies(block.rows), true}, {a, 1, block.columns, true}, scale};
      if (block.is_transposed != is_transposed) std::swap(term.left, term.right);
      sums[block.folder.tensor][block.folder.matrix].add(weight.gguf[block.gguf.tensor], std::move(term));
    }
    const std::string& name = weight.gguf[0];
    for (auto& [index, own] : sums) {
      const models::Slot& slot = weight.folder[index];
      updates_.push_back({slot, std::move(own), is_transposed, name == models::kGgufEmbedding,
                          slot.shape.size() == 3 || name.ends_with(kRouter)});
    }
  }

  void refuse_other_pairs(const TensorList& changed) {
    for (const models::LeftOut& rule : unused_weights(outline_.model(), {.gguf = &changed}))
      std::erase_if(pairs_, [&](const auto& pair) { return rule.matches(pair.first); });
    std::vector<std::string> names;
    for (const auto& [name, pair] : pairs_) names.push_back(name);
    if (!names.empty()) refuse_lacking(names);
  }

  // PEFT wraps a module once for each of its parameters, in their order, so the last one has the outermost wrapper.
  size_t wrappers_around(size_t index) const {
    size_t count = 0;
    while (index + count + 1 < updates_.size() && updates_[index + count + 1].module() == updates_[index].module())
      ++count;
    return count;
  }

  bool is_conv1d(const PeftUpdate& update) const {
    return transformers::Model(json_object({{"model_type", json_text(family_.model_type())}}))
        .is_conv1d(update.slot.name);
  }

  // lora_A is [experts x rank, in], with the expert as the slower index, and lora_B is [out, rank x experts].
  void add_factors(const PeftUpdate& update, size_t depth) {
    const StackShape shape(update.slot.shape);
    const bool is_in_by_out = update.is_embedding || is_conv1d(update) ||
                              (update.slot.shape.size() == 3 && is_marked_as_transposed(family_.model_type()));
    const uint64_t rank = rank_of(update.sums);
    std::string start = std::string(kPeftPrefix) + update.module();
    for (size_t i = 0; i < depth; ++i) start += ".base_layer";
    const auto name_of = [&](char factor) {
      return update.is_embedding ? fmt::format("{}.lora_embedding_{}", start, factor)
                                 : fmt::format("{}.lora_{}.weight", start, factor);
    };
    const Shape of_a = {rank, is_in_by_out ? shape.rows : shape.columns};
    std::vector<Tensor> as(shape.count, factor_from(name_of('A'), of_a, 1, {}));
    std::vector<Scattered> bs;
    for (const auto& [expert, sum] : update.sums) {
      std::vector<Scattered> a = sum.right();
      std::vector<Scattered> b = sum.left(alpha_ / static_cast<double>(rank));
      if (is_in_by_out != update.is_transposed) std::swap(a, b);
      as[expert] = factor_from(name_of('A'), of_a, 1, std::move(a));
      for (Scattered& piece : b) {
        piece.first = piece.first * shape.count + expert;
        piece.step = shape.count;
        bs.push_back(std::move(piece));
      }
    }
    folder_.tensors.add(Tensor(name_of('A'), stack_view(std::move(as))).reshape({shape.count * rank, of_a[1]}));
    folder_.tensors.add(
        factor_from(name_of('B'), {is_in_by_out ? shape.columns : shape.rows, rank * shape.count}, 0, std::move(bs)));
  }

  // Returns the base's repository, if the adapter records one. The path in --base may be private, and is not written.
  Json base_name() const {
    constexpr std::string_view kHub = "https://huggingface.co/";
    const Value* value = adapter_.metadata.find("general.base_model.0.repo_url");
    const std::string* url = value != nullptr ? value->get_if<std::string>() : nullptr;
    return url != nullptr && url->starts_with(kHub) && is_utf8(*url) ? json_text(url->substr(kHub.size())) : Json();
  }

  Json config() const {
    Json modules = json_array();
    Json parameters = json_array();
    Json ranks = json_object();
    for (const PeftUpdate& update : updates_) {
      (update.is_parameter ? parameters : modules).items.push_back(json_text(update.target()));
      if (const uint64_t rank = rank_of(update.sums); rank != rank_)
        ranks.set(update.target(), json_integer(static_cast<int64_t>(rank)));
    }
    const bool is_causal = family_.generates && outline_.model_class().ends_with("ForCausalLM");
    const auto has_conv1d = std::ranges::any_of(updates_, [&](const PeftUpdate& update) { return is_conv1d(update); });
    Json config = json_object({{"peft_type", json_text("LORA")},
                               {"peft_version", json_text(kPeftVersion)},
                               {"task_type", is_causal ? json_text("CAUSAL_LM") : Json()},
                               {"base_model_name_or_path", base_name()},
                               {"inference_mode", json_flag(true)},
                               {"r", json_integer(static_cast<int64_t>(rank_))},
                               {"lora_alpha", json_real(alpha_)},
                               {"rank_pattern", std::move(ranks)},
                               {"fan_in_fan_out", json_flag(has_conv1d)},
                               {"target_modules", std::move(modules)}});
    if (!parameters.items.empty()) config.set("target_parameters", std::move(parameters));
    if (!saved_modules_.empty()) config.set("modules_to_save", json_array(saved_modules_));
    if (const auto tokens = adapter_.metadata.get<std::vector<uint32_t>>(kInvocationKey); tokens && !tokens->empty()) {
      Json ids = json_array();
      for (const uint32_t token : *tokens) ids.items.push_back(json_integer(token));
      config.set("alora_invocation_tokens", std::move(ids));
      config.set("task_type", json_text("CAUSAL_LM"));
    }
    return config;
  }

  const Archive& adapter_;
  Outline outline_;
  const models::Family& family_;
  float alpha_;
  Changes pairs_;  // Those that no weight has taken yet.
  std::vector<PeftUpdate> updates_;
  std::vector<Json> saved_modules_;
  uint64_t rank_ = 0;  // The most common rank.
  Archive folder_;
};

}  // namespace

Archive as_peft_adapter(const Archive& adapter, const Archive& base, const models::Context& context) {
  check_is_lora(adapter.metadata);
  return PeftWriter(adapter, base, context).write();
}

}  // namespace ferry::lora
