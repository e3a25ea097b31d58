// Each tensor's name suggests the weights that it could be a part of: "x.qweight" suggests "x.weight". We offer each
// such weight to the schemes in turn, and the first scheme that recognises it takes ownership of its parts. A second
// sweep finds codes that no scheme took, and a third finds plain weights whose inputs are scaled. Finally the archive's
// list is rebuilt, with the layers in place of their parts.
#include "schemes/fold.h"

#include <algorithm>
#include <unordered_set>

#include "encodings/folded.h"
#include "schemes/input_scales.h"
#include "schemes/layer.h"
#include "schemes/part_names.h"
#include "tensor/archive_details.h"
#include "tensor/values.h"
#include "tensor/views.h"

namespace ferry::schemes {
namespace {

constexpr std::optional<Decoded> (*kSchemes[])(Layer&) = {
    fold_unknown_layout, fold_bitsandbytes, fold_gptq_or_awq, fold_compressed_tensors,
    fold_gpt_oss,        fold_mlx,          fold_scaled,
};

// Whether the tensor is an ordinary floating weight. bitsandbytes may label its packed codes as floats too.
bool is_plain_weight(const Tensor* tensor, const TensorList& tensors) {
  return tensor != nullptr && is_floating(tensor->encoding()) && tensor->encoding().block_bytes() > 1 &&
         !holds_packed_codes(tensors, tensor->name());
}

// Returns the names of the weights of which the tensor may be a part. An integer or FP8 tensor may hold codes under the
// weight's own name, so its own name is added last, as the least likely.
std::vector<std::string> weights_named_by(const Tensor& tensor) {
  std::vector<std::string> names;
  const auto consider = [&](PartName part) {
    if (std::string name = name_of_weight(tensor.name(), part); !name.empty()) names.push_back(std::move(name));
  };
  std::ranges::for_each(kWeightParts, consider);
  for (const UnknownLayout& layout : kUnknownLayouts) {
    if (layout.parts[0] != "*") consider(layout.parts[0]);
  }
  if (is_integer(tensor.encoding()) || is_float8(tensor.encoding())) names.push_back(tensor.name());
  return names;
}

bool is_bitsandbytes(Encoding encoding) { return encoding == kNf4 || encoding == kFp4 || encoding == kBnbInt8; }

// Whether `part` really is a quantization scale for activations, which has one value for the layer or for each expert.
// A model may also have a learned vector of the same name.
bool scales_activations(const Layer& layer, Encoding encoding, const Tensor* part) {
  if (part == nullptr || is_bitsandbytes(encoding)) return false;
  return part->size() == 1 || layer.shape().size() != 2 || layer.settings().method() == "compressed-tensors";
}

// Whether the config refers to the layer by name, so that the layer would be read differently after a rename.
bool is_named_in_settings(const Layer& layer) {
  const bool tells_its_type = layer.has("*") && is_float8(layer.find("*")->encoding()) && layer.layout() == "FP8";
  return layer.settings().find(layer.module()) != nullptr ||
         (layer.settings().comfy_layer(layer.module()) != nullptr && !tells_its_type);
}

// Folds a weight that AWQ left unquantized, but whose input it scaled.
std::optional<Decoded> fold_plain_weight(Layer& layer) {
  layer.recognize("a plain weight with scaled inputs");
  const Tensor& weight = layer.require_floats("*");
  check_rank(weight, 2, 2);
  layer.set_shape(weight.shape());
  const uint32_t bits = 8 * weight.encoding().block_bytes();
  return Decoded{kAwq,
                 cast(weight, DType::kF32).data(),
                 {bits, weight.shape()[1], fmt::format("{}-bit, with scaled inputs", bits)}};
}

// Refuses AWQ's activation divisors (see input_scales.h) if no weight has absorbed them, because an unquantized model
// would ignore them.
std::optional<Decoded> fold_stray_divisors(Layer& layer) {
  layer.recognize("AWQ's divisors of an activation");
  layer.set_shape(layer.require("*").shape());
  throw UnsupportedError("the layer that follows was not found; if this is one shard of several, give their folder");
}

class Folding {
 public:
  Folding(const Archive& archive, const OpenBeside& open, std::string_view where, const OpenOptions& options)
      : archive_(archive), checkpoint_(archive, open, options), where_(where), options_(options) {}

  // Returns false if the archive has no quantized layers.
  bool find_layers() {
    std::unordered_set<std::string> tried;
    for (const Tensor& tensor : archive_.tensors) {
      if (options_.poll) options_.poll();
      for (const std::string& name : weights_named_by(tensor)) {
        if (!owners_.contains(&tensor) && tried.insert(name).second && !is_plain(name)) try_layer(name, kSchemes);
      }
    }
    for (const Tensor& tensor : archive_.tensors) {
      if (!owners_.contains(&tensor) && tried.contains(tensor.name()) && !is_plain(tensor.name()))
        try_layer(tensor.name(), std::array{fold_unclaimed_codes});
    }
    if (layers_.empty()) return false;
    claim_input_scales();
    return true;
  }

  void rebuild(Archive& archive) {
    TensorList tensors;
    size_t index = 0;
    ArchiveDetails& details = edit_details(archive);
    auto next_shard = details.shard_starts.begin();
    for (const Tensor& tensor : archive.tensors) {
      for (; next_shard != details.shard_starts.end() && *next_shard == index; ++next_shard)
        *next_shard = tensors.size();
      ++index;
      const auto owner = owners_.find(&tensor);
      if (owner == owners_.end()) {
        is_companion(tensor) ? details.companions.push_back(tensor) : tensors.add(tensor);
      } else if (const Tensor& layer = layers_[owner->second]; tensors.find(layer.name()) == nullptr) {
        tensors.add(layer);
      }
    }
    std::fill(next_shard, details.shard_starts.end(), tensors.size());
    archive.tensors = std::move(tensors);
  }

 private:
  bool is_plain(const std::string& name) const {
    return is_plain_weight(archive_.tensors.find(name), archive_.tensors);
  }

  // Handles the input scales that no quantized layer has taken.
  void claim_input_scales() {
    const bool is_awq = std::ranges::count(layers_, Encoding(kAwq), &Tensor::encoding) != 0;
    if (!is_awq && !checkpoint_.settings().method().starts_with("modelopt")) return;
    for (const Tensor& tensor : archive_.tensors) {
      for (const std::string& name : weights_scaled_by(tensor)) {
        if (!owners_.contains(&tensor) && is_plain(name)) try_layer(name, std::array{fold_plain_weight});
      }
      if (is_awq && is_activation_divisor(tensor)) try_layer(tensor.name(), std::array{fold_stray_divisors});
    }
  }

  void try_layer(const std::string& name, std::span<std::optional<Decoded> (*const)(Layer&)> schemes) {
    const Tensor* own = archive_.tensors.find(name);
    if (owners_.contains(own)) return;
    Layer layer(checkpoint_, name);
    try {
      for (const auto scheme : schemes) {
        std::optional<Decoded> decoded = scheme(layer);
        if (!decoded) continue;
        if (!checked_nbytes(decoded->values->shape(), DType::kF32)) fail<FormatError>("its shape is impossible");
        return add(layer, decoded->encoding, with_input_scales(layer, decoded->values), decoded->scheme);
      }
    } catch (const RemoteError&) {
      throw;
    } catch (const Error& error) {
      // If there is no quantization config, and `name` is no tensor's name and does not end in ".weight", the match may
      // be chance: any arrays may be called "B" and "s", or "mask_packed" and "mask_shape". Such tensors stay unfolded.
      const bool has_config = !checkpoint_.settings().empty() || !checkpoint_.settings_error().empty();
      if (own == nullptr && !name.ends_with(".weight") && !has_config) return;
      const bool damaged = dynamic_cast<const UnsupportedError*>(&error) == nullptr;
      const std::string message =
          fmt::format("{}: layer {} ({}) cannot be read: {}; --parts shows what is stored", printable(where_),
                      quote(name), printable(first_code_points(layer.layout(), 80)), error.what());
      const Shape shape = checked_nbytes(layer.shape(), DType::kF32) ? layer.shape() : Shape{0};
      add(layer, kUnknownEncoding, unreadable_data(shape, message, damaged), std::nullopt);
    }
  }

  void add(const Layer& layer, Encoding encoding, const TensorDataPtr& values, const std::optional<Scheme>& scheme) {
    std::vector<const Tensor*> parts = layer.taken();
    parts.push_back(layer.find("*"));
    for (const PartName part : kActivationParts) {
      if (scales_activations(layer, encoding, layer.find(part))) parts.push_back(layer.find(part));
    }
    scales_activations_ = scales_activations_ || !is_bitsandbytes(encoding);
    for (const PartName part : kWeightParts) {
      if (!scheme || part == "*_shape") parts.push_back(layer.find(part));
    }

    StoredLayer stored{
        .name = layer.name(),
        .parts = {},
        .scheme = scheme,
        .settings = layer.settings().json(),
        .needs_settings = layer.relies_on_settings() || (!scheme && !layer.settings().empty()),
        .named_in_settings = is_named_in_settings(layer),
        .settings_overridden = !options_.quantization_config.empty(),
    };
    uint64_t nbytes = 0;
    for (const Tensor* part : parts) {
      if (part == nullptr || !owners_.emplace(part, layers_.size()).second) continue;
      stored.parts.push_back(*part);
      nbytes += part->nbytes();
    }
    layers_.emplace_back(
        layer.name(), folded_view(values, {encoding, nbytes, std::make_shared<const StoredLayer>(std::move(stored))}));
  }

  // Whether the tensor is a quantization parameter of no single layer, such as the KV cache's scale. Some models have a
  // learned vector of the same name, so a vector counts only if the config has compressed-tensors' kv_cache_scheme.
  bool is_companion(const Tensor& tensor) {
    const auto is_named = [&](PartName part) { return !name_of_weight(tensor.name(), part).empty(); };
    return scales_activations_ && std::ranges::any_of(kCompanions, is_named) &&
           (tensor.size() <= 2 || checkpoint_.settings().find("kv_cache_scheme") != nullptr);
  }

  const Archive& archive_;
  Checkpoint checkpoint_;
  std::string_view where_;
  const OpenOptions& options_;
  std::vector<Tensor> layers_;
  bool scales_activations_ = false;  // Whether any layer is from a library that may store scales for activations.
  std::unordered_map<const Tensor*, size_t> owners_;
};

}  // namespace

void fold(Archive& archive, const OpenBeside& open, std::string_view where, const OpenOptions& options) {
  // Prefetch the small tensors that describe layers, since the schemes read them while the file is being opened.
  ReadList reads;
  for (const Tensor& tensor : archive.tensors) {
    const std::string& name = tensor.name();
    if (name.ends_with("_shape") || name.ends_with("comfy_quant") || name.find(".quant_state.") != std::string::npos)
      list_all_reads(*tensor.data(), reads);
  }
  const ReadAhead ahead(reads);
  Folding folding(archive, open, where, options);
  if (folding.find_layers()) folding.rebuild(archive);
}

bool holds_packed_codes(const TensorList& parts, const std::string& name) {
  return parts.find(name + ".quant_map") != nullptr || parts.find(name + ".quant_state.bitsandbytes__nf4") != nullptr ||
         parts.find(name + ".quant_state.bitsandbytes__fp4") != nullptr;
}

}  // namespace ferry::schemes
