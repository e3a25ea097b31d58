// Reads an adapter's tensors for experts as updates of single matrices, which ExpertLayout then places in the base.
// An adapter has them in one of four forms:
//
// - PEFT's target_parameters adapts stacks such as experts.gate_up_proj. Its lora_A is [experts x rank, in], with the
//   expert as the slower index, and its lora_B is [out, rank x experts], with the expert as the faster index. The names
//   do not say which parameter a pair belongs to, and "in" and "out" may be swapped.
// - MLX adapts a stack for each projection, with [experts, rank, in] and [experts, out, rank].
// - transformers 4 has a linear layer for each expert and projection, which PEFT adapts like any other.
// - Full fine-tuning saves whole stacks.
#include "models/lora/experts.h"

#include <algorithm>

#include "base/fail.h"
#include "models/lora/expert_layout.h"
#include "models/lora/weights.h"
#include "tensor/dealt_columns.h"
#include "tensor/transposed.h"

namespace ferry::lora {
namespace {

// These models hold each expert's matrix as [in, out], and say so with the attribute is_transposed, which PEFT reads.
constexpr std::string_view kMarkedAsTransposed[] = {"gpt_oss", "aria", "aria_text", "ergo", "openai_privacy_filter"};
// These models hold their matrices in the same way, and do not say so.
constexpr std::string_view kUnmarkedAsTransposed[] = {"llama4", "llama4_text"};

// Whether PEFT's lora_A acts on an expert's input, as it does for a linear layer. Otherwise lora_B does.
bool a_takes_input(const AdapterConfig& settings, std::string_view model_type) {
  const bool is_older = settings.is_older_than("0.19.1");
  // PEFT 0.19.0 read the attribute the wrong way round.
  if (is_marked_as_transposed(model_type)) return !is_older || settings.is_older_than("0.19");
  // Until 0.19.1, PEFT took every other stack to be [experts, in, out], and since then to be [experts, out, in].
  return is_older == (std::ranges::count(kUnmarkedAsTransposed, model_type) != 0);
}

// The parsed name of a weight that belongs to experts.
struct ExpertName {
  std::string module;                         // The module that holds the experts.
  std::optional<Projection> projection = {};  // Empty for target_parameters.
  std::optional<uint64_t> expert = {};        // Empty for a stack.
  size_t depth = 0;                           // The number of PEFT's wrappers around the wrapper of this parameter.
};

std::optional<Projection> projection_named(std::string_view word) {
  if (word.ends_with("_projs")) word.remove_suffix(1);  // Unsloth's gpt-oss has lists such as "down_projs.0".
  const auto* found = std::ranges::find(kProjectionNames, word);
  if (found == std::end(kProjectionNames)) return std::nullopt;
  return static_cast<Projection>(found - std::begin(kProjectionNames));
}

// `name` comes from BaseNames::without_containers.
std::optional<ExpertName> parse_expert_name(std::string_view name) {
  std::vector<std::string_view> words = words_of(name);
  if (words.back() == "weight") words.pop_back();
  ExpertName parsed;
  for (; !words.empty() && words.back() != "experts"; words.pop_back()) {
    const std::string_view word = words.back();
    if (word == "mlp" && parsed.projection && !parsed.expert) {
      // MLX splits the fused dense MLP of Granite, and renames it.
      words.back() = "shared_mlp";
      return ExpertName{joined(words), parsed.projection, 0};
    }
    if (word == "base_layer") {
      ++parsed.depth;
    } else if (!parsed.projection && projection_named(word)) {
      parsed.projection = projection_named(word);
    } else if (parsed.expert || !(parsed.expert = parse_number<uint64_t>(word))) {
      return std::nullopt;
    }
  }
  if (words.empty() || (parsed.expert && !parsed.projection)) return std::nullopt;
  parsed.module = joined(words);
  return parsed;
}

// One of the adapter's changes, with the base's experts that it is for.
struct ExpertChange {
  Change change;
  ExpertName name;
  const ExpertLayout* layout;

  [[noreturn]] void fail_to_fit() const {
    const std::string shapes = change.a && change.b ? fmt::format("{} and {}", format_shape(change.a->shape()),
                                                                  format_shape(change.b->shape()))
                                                    : format_shape(change.whole()->shape());
    fail<FormatError>("the adapter's {} cannot be for {}, which has {} with a down_proj of {}; is this its base model?",
                      shapes, quote(name.module), count_of(layout->count(), "expert"),
                      format_shape(layout->shape_of(kDown)));
  }

  // Whether the pair is PEFT's for a stack of this projection, with lora_A on the input side or on the output side.
  bool fits_stack(Projection projection, bool a_is_input) const {
    const Shape& a = change.a->shape();
    const Shape& b = change.b->shape();
    return a.size() == 2 && b.size() == 2 && a[0] == b[1] && a[0] != 0 && a[0] % layout->count() == 0 &&
           layout->shape_of(projection) == (a_is_input ? Shape{b[0], a[1]} : Shape{a[1], b[0]});
  }
};

class Spreader {
 public:
  Spreader(Changes& changes, const AdapterConfig& settings, const BaseNames& base, std::string_view model_type)
      : changes_(changes), settings_(settings), base_(base), model_type_(model_type) {}

  void spread() {
    std::vector<ExpertChange> parameters;
    std::map<const ExpertLayout*, TrainedStacks> stacks;
    for (ExpertChange& one : take_changes()) {
      if (!one.change.has_factors()) {
        stacks[one.layout][*one.name.projection] = whole_stack(one);
      } else if (one.name.expert) {
        add_matrix(one, *one.name.expert, *one.change.a, *one.change.b);
      } else if (settings_.is_mlx()) {
        add_mlx_stack(one);
      } else {
        one.name.projection = parameter_of(one);
        parameters.push_back(std::move(one));
      }
    }
    for (const auto& [layout, trained] : stacks) layout->replace(changes_, trained);
    const bool a_is_input = orientation_of(parameters);
    for (const ExpertChange& one : parameters) add_peft_stack(one, a_is_input);
  }

 private:
  const ExpertLayout* layout_of(const std::string& module) {
    const auto [entry, is_new] = layouts_.try_emplace(module);
    if (is_new) entry->second = ExpertLayout::find(base_, module, model_type_ == "gpt_oss");
    return entry->second ? &*entry->second : nullptr;
  }

  // Removes from `changes_` what has to be spread, and returns it.
  std::vector<ExpertChange> take_changes() {
    std::vector<ExpertChange> taken;
    std::erase_if(changes_, [&](const auto& entry) {
      const auto& [weight, change] = entry;
      const std::optional<ExpertName> name = parse_expert_name(base_.without_containers(weight));
      if (!name || change.tokens || change.bias || (!change.has_factors() && !name->projection)) return false;
      const bool fits_as_it_is = base_.find(weight) != nullptr && (name->expert || !change.has_factors());
      const ExpertLayout* layout = fits_as_it_is ? nullptr : layout_of(name->module);
      if (layout == nullptr) return false;
      if (change.has_factors()) check_is_plain_lora(change);
      taken.push_back({change, *name, layout});
      return true;
    });
    return taken;
  }

  static void check_is_plain_lora(const Change& change) {
    if (!change.a || !change.b) fail<FormatError>("the adapter lacks lora_A or lora_B for {}", quote(change.module));
    if (change.magnitudes || change.whole() != nullptr) {
      fail<UnsupportedError>("the adapter has {} for {}, which merges only into a base that stores each expert alone",
                             change.magnitudes ? "DoRA" : "both a weight and its update", quote(change.module));
    }
  }

  static Tensor whole_stack(const ExpertChange& one) {
    const Tensor& whole = *one.change.whole();
    Shape shape = one.layout->shape_of(*one.name.projection);
    const bool is_only_matrix = one.layout->count() == 1 && whole.shape() == shape;
    shape.insert(shape.begin(), one.layout->count());
    if (shape.size() != 3 || (whole.shape() != shape && !is_only_matrix)) one.fail_to_fit();
    return whole.reshape(shape);
  }

  void add_matrix(const ExpertChange& one, uint64_t expert, const Tensor& a, const Tensor& b) {
    const Shape shape = one.layout->shape_of(*one.name.projection);
    const uint64_t rank = a.size() != 0 && a.shape().size() == 2 ? a.shape()[0] : 0;
    if (expert >= one.layout->count() || shape.empty() || rank == 0 || a.shape() != Shape{rank, shape[1]} ||
        b.shape() != Shape{shape[0], rank})
      one.fail_to_fit();
    one.layout->add(changes_, *one.name.projection, expert, {a, b, settings_.scale_of(one.change.module, rank)});
  }

  void add_mlx_stack(const ExpertChange& one) {
    const uint64_t count = one.layout->count();
    Tensor a = *one.change.a;
    const Tensor& b = *one.change.b;
    // Early versions of mlx-lm saved [experts x rank, in], which `changes_in` has taken for a linear layer's factor.
    if (a.shape().size() == 2 && a.shape()[1] % count == 0)
      a = transposed(a).reshape({count, a.shape()[1] / count, a.shape()[0]});
    const auto is_stack = [&](const Tensor& factor) {
      return factor.shape().size() == 3 && factor.shape()[0] == count;
    };
    if (!one.name.projection || !is_stack(a) || !is_stack(b)) one.fail_to_fit();
    for (uint64_t expert = 0; expert < count; ++expert)
      add_matrix(one, expert, matrix_of(a, expert), matrix_of(b, expert));
  }

  // Tells which parameter one of PEFT's pairs is for. The shapes decide, except that an up_proj and a down_proj have
  // the same two sizes. PEFT wraps a module's parameters in order, so the outermost wrapper is for the last one.
  Projection parameter_of(const ExpertChange& one) const {
    std::vector<Projection> targets;
    for (const Projection projection : {kGateUp, kGate, kUp, kDown}) {
      if (one.name.projection ? projection == one.name.projection
                              : settings_.targets_parameter(one.change.module, kProjectionNames[projection]))
        targets.push_back(projection);
    }
    if (targets.empty() && one.layout->has_gate()) targets = {kGateUp, kDown};
    std::vector<Projection> fitting = targets;
    std::erase_if(fitting,
                  [&](Projection target) { return !one.fits_stack(target, true) && !one.fits_stack(target, false); });
    if (fitting.size() == 1) return fitting[0];
    if (one.name.depth >= targets.size()) one.fail_to_fit();
    const Projection wrapped = targets[targets.size() - 1 - one.name.depth];
    if (std::ranges::count(fitting, wrapped) == 0) one.fail_to_fit();
    return wrapped;
  }

  // All pairs of an adapter have the same orientation, so any matrix that is not square shows it.
  bool orientation_of(std::span<const ExpertChange> parameters) const {
    for (const ExpertChange& one : parameters) {
      const bool fits = one.fits_stack(*one.name.projection, true);
      if (fits != one.fits_stack(*one.name.projection, false)) return fits;
    }
    return a_takes_input(settings_, model_type_);
  }

  void add_peft_stack(const ExpertChange& one, bool a_is_input) {
    const Projection projection = *one.name.projection;
    if (!one.fits_stack(projection, a_is_input)) one.fail_to_fit();
    const uint64_t count = one.layout->count();
    const uint64_t rank = one.change.a->shape()[0] / count;
    const std::string& module = one.change.module;
    const float scale = settings_.scale_of(
        module.ends_with("experts") ? fmt::format("{}.{}", module, kProjectionNames[projection]) : module, rank);
    if (one.change.b->size() / count > kMostHeldValues)
      fail<UnsupportedError>("the adapter's rank for {}, {}, is too high", quote(module), with_commas(rank));
    const std::vector<Tensor> bs = dealer_.deal(*one.change.b, count);
    for (uint64_t expert = 0; expert < count; ++expert) {
      const Tensor a = one.change.a->slice({{expert * rank, rank}});
      const Tensor& b = bs[expert];
      one.layout->add(changes_, projection, expert,
                      a_is_input ? Factors{a, b, scale} : Factors{transposed(b), transposed(a), scale});
    }
  }

  Changes& changes_;
  const AdapterConfig& settings_;
  const BaseNames& base_;
  std::string_view model_type_;
  std::map<std::string, std::optional<ExpertLayout>> layouts_;
  ColumnDealer dealer_;
};

}  // namespace

bool is_marked_as_transposed(std::string_view model_type) {
  return std::ranges::count(kMarkedAsTransposed, model_type) != 0;
}

void spread_over_experts(Changes& changes, const AdapterConfig& settings, const BaseNames& base,
                         std::string_view model_type) {
  Spreader(changes, settings, base, model_type).spread();
}

}  // namespace ferry::lora
