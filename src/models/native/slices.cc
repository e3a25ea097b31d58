// Meta saves a large model as the ranks of a model-parallel run hold it. Each file has every tensor's name, with a
// slice of each matrix and a copy of each norm. The axes are those of fairscale's layers in Meta's reference code.
#include <algorithm>
#include <array>
#include <numeric>

#include "base/names.h"
#include "models/native/params.h"
#include "tensor/rearranged.h"
#include "tensor/values.h"

namespace ferry::models::native {
namespace {

enum class Slicing : uint8_t {
  kCopies,
  kStatistics,  // Each slice has its own, and the model does not use them.
  kRows,
  kColumns,
  kEmbeddingAxis,  // Llama 1 and 2 slice the embedding's columns, and later models its rows.
  kKvRows,         // If there are more slices than key-value heads, neighbouring slices repeat a head.
  kQkvRows,        // Each slice has its queries, then its keys, then its values.
  kGateAndUpRows,  // Each slice has its gate above its up.
  kExpertRows,     // Each slice has its rows of the first expert, then those of the second, and so on.
};

struct SlicingRule {
  std::string_view glob;
  Slicing slicing;
};

constexpr SlicingRule kSlicings[] = {
    {"*norm[._]weight", Slicing::kCopies},
    {"*rope.freqs", Slicing::kCopies},
    {kEmbedding, Slicing::kEmbeddingAxis},
    {"*tok_embeddings.weight", Slicing::kRows},
    {"*output.weight", Slicing::kRows},
    {"layers.*.attention.w[kv].weight", Slicing::kKvRows},
    {"*.w[qkv13].weight", Slicing::kRows},
    {"*.w[qkv].bias", Slicing::kRows},
    {"*.w[o2].weight", Slicing::kColumns},
    // Llama 4.
    {"*.wqkv.weight", Slicing::kQkvRows},
    {"*.fc1_weight", Slicing::kGateAndUpRows},
    {"*.fc2_weight", Slicing::kColumns},
    {"*.w_in_shared_FD.weight", Slicing::kRows},
    {"*.w_swiglu_FD.weight", Slicing::kRows},
    {"*.w_out_shared_DF.weight", Slicing::kColumns},
    {"*.moe_w_*_eD_F", Slicing::kColumns},
    {"*.moe_w_out_eF_D", Slicing::kExpertRows},
    {"*.router_DE", Slicing::kCopies},
    {"*_gate_stats_3E", Slicing::kStatistics},
    {"*.expert_activation_DE", Slicing::kStatistics},
    // Llama 4's vision encoder.
    {"*.c_fc.*", Slicing::kRows},
    {"*.c_proj.weight", Slicing::kColumns},
    {"*.conv1._linear.weight", Slicing::kRows},
    {"vision_projection.weight", Slicing::kRows},
};

class Joiner {
 public:
  Joiner(Tensors slices, const Config& params, std::string_view where)
      : slices_(std::move(slices)), shape_(slices_[0].shape()), params_(params), where_(where) {}

  Tensor join() const {
    const auto* rule = std::ranges::find_if(
        kSlicings, [&](const SlicingRule& one) { return glob_matches(one.glob, slices_[0].name()); });
    if (rule == std::end(kSlicings)) return common_value("and it is unknown along which axis to join it");
    if (rule->slicing == Slicing::kCopies) return common_value("so they are not those of one model");
    if (rule->slicing == Slicing::kStatistics) return slices_[0];
    require(slices_[0].size() != 0 && (shape_.size() == 2 || (shape_.size() == 1 && rule->slicing == Slicing::kRows)));
    switch (rule->slicing) {
      case Slicing::kColumns: return concatenated(slices_, 1);
      case Slicing::kEmbeddingAxis: return concatenated(slices_, shape_[1] == size_in(params_, "dim") ? 0 : 1);
      case Slicing::kKvRows: return without_repeated_heads();
      case Slicing::kQkvRows: {
        const uint64_t kv_heads = kv_heads_of(params_);
        return by_sections({size_in(params_, "n_heads"), kv_heads, kv_heads});
      }
      case Slicing::kGateAndUpRows: return by_groups(2);
      case Slicing::kExpertRows: return by_groups(size_in(params_.part("moe_args"), "num_experts"));
      default: return concatenated(slices_, 0);
    }
  }

 private:
  void require(bool fits) const {
    if (!fits) {
      fail<FormatError>("{}: the slices of tensor {} have the shape {}, which does not fit {}", printable(where_),
                        quote(slices_[0].name()), format_shape(shape_), kParamsFile);
    }
  }

  // Returns a tensor that each slice has whole. If the slices differ in it, `conclusion` ends the error's message.
  Tensor common_value(std::string_view conclusion) const {
    const auto agrees = [&](const Tensor& other) { return same_values(slices_[0], other); };
    if (!std::all_of(slices_.begin() + 1, slices_.end(), agrees)) {
      fail<UnsupportedError>("{}: the slices differ in tensor {}, {}", printable(where_), quote(slices_[0].name()),
                             conclusion);
    }
    return slices_[0];
  }

  Tensor without_repeated_heads() const {
    const uint64_t heads = kv_heads_of(params_);
    const bool repeats = slices_.size() % heads == 0 && shape_[0] == head_dim_of(params_);
    Tensors kept;
    for (size_t i = 0; i < slices_.size(); i += repeats ? slices_.size() / heads : 1) kept.push_back(slices_[i]);
    return concatenated(std::move(kept), 0);
  }

  // Joins slices whose rows form `groups` equal groups.
  Tensor by_groups(uint64_t groups) const {
    require(shape_[0] % groups == 0);
    return interleaved(slices_[0].name(), slices_, slices_[0].size() / groups, {shape_[0] * slices_.size(), shape_[1]});
  }

  // Joins slices whose rows form sections with lengths in these proportions.
  Tensor by_sections(const std::array<uint64_t, 3>& shares) const {
    const uint64_t total = shares[0] + shares[1] + shares[2];
    const uint64_t common = std::gcd(std::gcd(shares[0], shares[1]), shares[2]);
    require(shape_[0] % (total / common) == 0);
    Tensors parts;
    uint64_t start = 0;
    for (const uint64_t share : shares) {
      const uint64_t rows = shape_[0] / (total / common) * (share / common);
      for (const Tensor& slice : slices_) parts.push_back(slice.slice({{start, rows}}));
      start += rows;
    }
    return concatenated(std::move(parts), 0);
  }

  Tensors slices_;
  Shape shape_;
  const Config& params_;
  std::string_view where_;
};

}  // namespace

void check_no_slice_is_missing(const TensorList& tensors, const Config& params, size_t slices, std::string_view where) {
  const Tensor* output = tensors.find("layers.0.attention.wo.weight");
  if (output == nullptr || output->shape().size() != 2 || output->size() == 0) return;
  const uint64_t whole = size_in(params, "n_heads") * head_dim_of(params);
  const uint64_t per_slice = output->shape()[1] / slices;
  if (slices > 1 && output->shape()[1] > whole) {
    fail<FormatError>(
        "{}: the consolidated.* files hold more than {} describes, so they are not the slices of one model",
        printable(where), kParamsFile);
  }
  if (output->shape()[1] >= whole || per_slice == 0 || whole % per_slice != 0) return;
  fail<FormatError>("{}: the source has only {} of the model's {} slices; give a folder with all consolidated.* files",
                    printable(where), slices, whole / per_slice);
}

TensorList joined_slices(std::span<const TensorList> slices, const Config& params, std::string_view where) {
  const auto refuse = [&](size_t rank, const std::string& what) {
    fail<FormatError>("{}: slices 0 and {} differ in {}, so they are not those of one model-parallel run",
                      printable(where), rank, what);
  };
  for (size_t rank = 1; rank < slices.size(); ++rank) {
    if (slices[rank].size() != slices[0].size()) refuse(rank, "their number of tensors");
  }
  TensorList joined;
  for (const Tensor& first : slices[0]) {
    Tensors parts;
    for (const TensorList& slice : slices) {
      const Tensor* part = slice.find(first.name());
      if (part == nullptr || part->shape() != first.shape() || part->encoding() != first.encoding())
        refuse(parts.size(), fmt::format("tensor {}", quote(first.name())));
      parts.push_back(*part);
    }
    joined.add(Joiner(std::move(parts), params, where).join());
  }
  check_no_slice_is_missing(joined, params, slices.size(), where);
  return joined;
}

}  // namespace ferry::models::native
