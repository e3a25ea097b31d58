#include "models/weights.h"

#include "base/arithmetic.h"
#include "base/fail.h"
#include "models/checkpoint_names.h"
#include "tensor/data.h"

namespace ferry::models {
namespace {

std::vector<Shape> shapes_of(const Tensors& tensors) {
  std::vector<Shape> shapes;
  for (const Tensor& tensor : tensors) shapes.push_back(tensor.shape());
  return shapes;
}

// Returns the shapes before each transform, and after the last. They come from running the transforms on placeholders.
std::vector<std::vector<Shape>> shapes_at_each_step(const Weight& weight) {
  constexpr uint64_t kMostValues = uint64_t{1} << 48;
  Tensors tensors;
  uint64_t values = 0;
  for (const auto& [name, shape] : weight.folder) {
    values = saturating_add(values, checked_nbytes(shape, DType::kU8).value_or(kSaturated));
    if (values > kMostValues)
      fail<FormatError>("the model's sizes give {} the impossible shape {}", quote(name), format_shape(shape));
    const auto open = [](const ReadContext& /*context*/) -> std::unique_ptr<TensorReader> {
      throw std::logic_error("a transform read a placeholder's values");
    };
    tensors.emplace_back(name, computed_data(shape, DType::kF32, open));
  }
  std::vector<std::vector<Shape>> steps = {shapes_of(tensors)};
  for (const Transform& transform : weight.transforms) {
    tensors = transform.apply(std::move(tensors));
    steps.push_back(shapes_of(tensors));
  }
  return steps;
}

}  // namespace

Tensors Weight::to_gguf() const {
  Tensors stored = tensors;
  for (const Transform& transform : transforms) stored = transform.apply(std::move(stored));
  for (size_t i = 0; i < stored.size(); ++i) stored[i] = stored[i].renamed(gguf.at(i));
  return stored;
}

std::vector<Shape> Weight::gguf_shapes() const { return shapes_at_each_step(*this).back(); }

void Weight::from_gguf(Tensors stored) {
  const std::vector<std::vector<Shape>> steps = shapes_at_each_step(*this);
  for (size_t i = transforms.size(); i-- > 0;) stored = transforms[i].undo(std::move(stored), steps[i]);
  tensors = std::move(stored);
}

bool LeftOut::matches(std::string_view name) const {
  return name.starts_with(prefix) && (name.starts_with(part) || name.find('.' + part) != std::string_view::npos);
}

std::optional<std::string> prefix_before(std::string_view landmark, const TensorList& tensors) {
  constexpr size_t kLongest = 256;  // Bounds the prefix, which is copied into every name that is looked up.
  std::optional<std::string> shortest;
  for (const Tensor& tensor : tensors) {
    const std::string& name = tensor.name();
    const size_t at = name.find(landmark);
    if (at <= kLongest && (at == 0 || name[at - 1] == '.') && !name.starts_with("mtp.") &&
        (!shortest || at < shortest->size()))
      shortest = name.substr(0, at);
  }
  return shortest;
}

struct Module::Listing {
  std::string_view embedding;
  const Hyperparameters& config;
  Sources sources;
  std::string root;  // The prefix of the module that holds the body and the head.
  WeightList list = {};
  uint64_t slots = 0;
};

WeightList list_weights(const Family& family, const Hyperparameters& config, Sources sources, std::string_view body) {
  const bool is_wrapped = body.ends_with(fmt::format(".{}", family.body));
  const std::string_view root = is_wrapped ? body.substr(0, body.size() - family.body.size()) : "";
  Module::Listing listing{family.embedding, config, sources, std::string(root)};
  const Module model(listing, std::string(body), "");
  family.weights(model);
  // LLaVA and its successors put these two modules beside a text model of any family.
  for (const std::string_view part : {"vision_tower.", "multi_modal_projector."})
    model.leave_out_all(part, kVisionLeftOut);
  return std::move(listing.list);
}

WeightList list_weights(const Hyperparameters& config, Sources sources,
                        const std::function<void(const Module&)>& list) {
  Module::Listing listing{"", config, sources, ""};
  list(Module(listing, "", ""));
  return std::move(listing.list);
}

const Hyperparameters& Module::config() const { return listing_->config; }

Module Module::child(std::string_view folder, std::string_view gguf) const {
  return {*listing_, folder_ + std::string(folder), gguf_ + std::string(gguf), index_};
}

Module Module::layer(std::string_view folder, uint64_t index) const {
  return {*listing_, fmt::format("{}{}{}.", folder_, folder, index), fmt::format("{}blk.{}.", gguf_, index), index};
}

std::vector<Module> Module::layers(std::string_view folder, std::optional<uint64_t> count) const {
  std::vector<Module> layers;
  const uint64_t end = count ? *count : config().layers();
  for (uint64_t index = 0; index < end; ++index) layers.push_back(layer(folder, index));
  return layers;
}

Module Module::sibling(std::string_view folder) const {
  const std::string parent = folder_.substr(0, folder_.rfind('.', folder_.size() - 2) + 1);
  return {*listing_, parent + std::string(folder), gguf_, index_};
}

Module Module::root() const { return {*listing_, listing_->root, ""}; }

Module Module::holder_of(std::string_view landmark, std::string_view usual, std::string_view gguf) const {
  const TensorList* tensors = listing_->sources.folder;
  const std::optional<std::string> found = tensors != nullptr ? prefix_before(landmark, *tensors) : std::nullopt;
  return {*listing_, found.value_or(std::string(usual)), gguf_ + std::string(gguf), index_};
}

const Tensor* Module::folder_tensor(std::string_view name) const {
  const TensorList* tensors = listing_->sources.folder;
  return tensors != nullptr ? tensors->find(folder_ + std::string(name)) : nullptr;
}

const Tensor* Module::gguf_tensor(std::string_view name) const {
  const TensorList* tensors = listing_->sources.gguf;
  return tensors != nullptr ? tensors->find(gguf_ + std::string(name)) : nullptr;
}

void Module::add(std::string_view folder, std::string_view gguf, Shape shape, Transforms transforms) const {
  add_group({{std::string(folder), std::move(shape)}}, {std::string(gguf)}, std::move(transforms));
}

void Module::add_group(std::vector<Slot> folder, std::vector<std::string> gguf, Transforms transforms) const {
  constexpr uint64_t kMostTensors = 1 << 20;
  listing_->slots += folder.size();
  config().require(listing_->slots <= kMostTensors, "too many layers and experts, with over a million tensors in all");
  for (Slot& slot : folder) slot.name.insert(0, folder_);
  for (std::string& name : gguf) name.insert(0, gguf_);
  listing_->list.weights.push_back({std::move(folder), std::move(gguf), std::move(transforms)});
}

void Module::linear(std::string_view folder, std::string_view gguf, uint64_t out_features, uint64_t in_features,
                    bool has_bias, const Transforms& transforms) const {
  add(fmt::format("{}.weight", folder), fmt::format("{}.weight", gguf), {out_features, in_features}, transforms);
  if (has_bias) add(fmt::format("{}.bias", folder), fmt::format("{}.bias", gguf), {out_features}, transforms);
}

void Module::norm(std::string_view folder, std::string_view gguf, uint64_t size, Transforms transforms) const {
  add(fmt::format("{}.weight", folder), fmt::format("{}.weight", gguf), {size}, std::move(transforms));
}

void Module::layer_norm(std::string_view folder, std::string_view gguf, uint64_t size,
                        const Transforms& transforms) const {
  const bool is_old = in_folder(fmt::format("{}.gamma", folder));
  add(fmt::format("{}.{}", folder, is_old ? "gamma" : "weight"), fmt::format("{}.weight", gguf), {size}, transforms);
  add(fmt::format("{}.{}", folder, is_old ? "beta" : "bias"), fmt::format("{}.bias", gguf), {size}, transforms);
}

void Module::embedding() const {
  add(listing_->embedding, kGgufEmbedding, {config().size("vocab_size"), config().size("hidden_size")});
}

void Module::head(Tying tying) const {
  root().add(kHead, kGgufHead, {config().size("vocab_size"), config().size("hidden_size")});
  listing_->list.needs_head = tying == Tying::kUnsupported;
}

void Module::leave_out(std::string_view warning) const {
  const std::string& prefix = listing_->sources.folder != nullptr ? folder_ : gguf_;
  if (!prefix.empty()) listing_->list.left_out.push_back({prefix, "", std::string(warning)});
}

void Module::leave_out_all(std::string_view part, std::string_view warning) const {
  listing_->list.left_out.push_back({"", std::string(part), std::string(warning)});
}

}  // namespace ferry::models
