// Reads and writes the subfolder of a Dense module, which has a config.json and a weights file of its own.
#include <algorithm>

#include "formats/pytorch/pytorch.h"
#include "formats/safetensors/safetensors.h"
#include "io/sources.h"
#include "models/hf/modules.h"
#include "models/weight_checker.h"
#include "tensor/values.h"

namespace ferry::models {
namespace {

constexpr const char* kDenseWeight = "linear.weight";
constexpr const char* kDenseBias = "linear.bias";
constexpr const char* kDenseFile = "model.safetensors";
constexpr uint64_t kMostFeatures = 1 << 20;  // A GGUF may need a label for each.
constexpr std::string_view kTanhClass = "torch.nn.modules.activation.Tanh";
constexpr std::string_view kIdentityClass = "torch.nn.modules.linear.Identity";

TensorList open_module_weights(const std::shared_ptr<const Source>& file, const Context& context) {
  const OpenOptions options{.limits = context.limits, .on_warning = context.on_warning};
  const OpenContext opening{file, options, "", nullptr};
  const std::string head = read_string(*file, 0, std::min<uint64_t>(file->size(), kProbeBytes));
  refuse_lfs_pointer(*file, head);
  if (safetensors::kFormat.probe(head)) return safetensors::kFormat.open(opening).tensors;
  if (zip::starts_archive(head)) return pytorch::open_zip(opening, zip::list_members(file, options)).tensors;
  if (pytorch::kLegacy.probe(head)) return pytorch::kLegacy.open(opening).tensors;
  fail_in(*file, "the file is neither safetensors nor a PyTorch checkpoint");
}

// Returns whether the module's activation is Tanh, which is the default. Returns nothing for one that llama.cpp lacks.
std::optional<bool> dense_has_tanh(const Config& config, const Context& context) {
  const std::string name = config.text("activation_function");
  const auto is = [&](std::string_view ending) { return name.starts_with("torch.nn.") && name.ends_with(ending); };
  if (config.flag("use_residual") == true) {
    inexact(context, "llama.cpp has no Dense module with use_residual");
  } else if (name.empty() || is(".Tanh") || is(".Identity")) {
    return !is(".Identity");
  } else {
    inexact(context, "llama.cpp has no Dense module with the activation_function {}", quote(name));
  }
  return std::nullopt;
}

std::optional<Dense> read_dense_module(std::span<const Attachment> files, const DenseModule& module,
                                       uint64_t in_features, const Context& context) {
  const Config& config = module.config;
  const std::optional<bool> has_tanh = dense_has_tanh(config, context);
  if (!has_tanh) return std::nullopt;
  std::shared_ptr<const Source> file = open_attachment(files, module.folder + kDenseFile);
  if (!file) file = open_attachment(files, module.folder + "pytorch_model.bin");
  if (!file) {
    inexact(context, "the folder lacks {}, the weights of a Dense module", quote(module.folder + kDenseFile));
    return std::nullopt;
  }
  const uint64_t out_features = config.count("out_features").value_or(0);
  if (out_features == 0 || out_features > kMostFeatures)
    config.refuse("out_features", fmt::format("from 1 to {}", kMostFeatures));
  if (config.count("in_features") != in_features)
    config.refuse("in_features", fmt::format("{}, the size of the module's input", in_features));
  const TensorList tensors = open_module_weights(file, context);
  const Context strict{file->name(), context.limits, context.on_warning};
  WeightChecker checker(tensors, "Dense", strict);
  const std::optional<Tensor> weight = checker.take(kDenseWeight, {out_features, in_features});
  const auto bias = config.flag("bias") != false ? checker.take(kDenseBias, {out_features}) : std::nullopt;
  checker.finish();
  return Dense{*weight, bias, *has_tanh};
}

// The bytes of a matrix that has a plain dtype. They are computed as they are read.
class MatrixBytes final : public Source {
 public:
  explicit MatrixBytes(Tensor matrix)
      : matrix_(std::move(matrix)), row_size_(matrix_.encoding().nbytes(matrix_.shape()[1])) {}

  std::string name() const override { return matrix_.name(); }
  uint64_t size() const override { return row_size_ * matrix_.shape()[0]; }
  void read(uint64_t offset, std::span<std::byte> out) const override {
    if (out.empty()) return;
    const uint64_t first = offset / row_size_;
    const uint64_t count = (offset + out.size() - 1) / row_size_ + 1 - first;
    std::vector<std::byte> rows(count * row_size_);
    matrix_.slice({{first, count}}).read(matrix_.encoding(), rows);
    std::ranges::copy(std::span(rows).subspan(offset % row_size_, out.size()), out.begin());
  }

 private:
  Tensor matrix_;
  uint64_t row_size_;
};

// Returns a safetensors file that holds the module's weights. Quantized weights become f32.
std::shared_ptr<const Source> dense_weights_file(const Dense& module) {
  const DType dtype = module.weight.dtype();
  std::vector<OutputTensor> tensors = {{cast(module.weight, dtype).renamed(kDenseWeight), dtype}};
  if (module.bias) {
    const Tensor bias = narrowed_if_exact(cast(*module.bias, DType::kF32), dtype);
    tensors.push_back({bias.renamed(kDenseBias), bias.dtype()});
  }
  Metadata metadata;
  metadata.set("format", std::string("pt"));
  const PlanOptions options;
  const Layout layout = safetensors::plan({std::move(tensors), metadata, "model", options})[0].layout;
  const std::vector<Placed> places = layout.place();
  std::string header = layout.gap_bytes(0, places);
  header.resize(places[0].offset);
  std::vector<std::shared_ptr<const Source>> parts = {text_attachment(kDenseFile, std::move(header)).open()};
  for (const OutputTensor& tensor : layout.tensors) {
    const Tensor& values = tensor.source;
    parts.push_back(
        std::make_shared<MatrixBytes>(values.shape().size() == 2 ? values : values.reshape({1, values.size()})));
  }
  return ferry::concatenate(std::move(parts));
}

bool have_same_form(const Dense& a, const Dense& b) {
  return a.weight.shape() == b.weight.shape() && a.bias.has_value() == b.bias.has_value() && a.has_tanh == b.has_tanh;
}

}  // namespace

std::vector<Dense> read_dense_modules(std::span<const Attachment> files, const Modules& modules, const Model& model,
                                      const Context& context) {
  std::vector<Dense> dense;
  for (const DenseModule& module : modules.dense) {
    const uint64_t size = dense.empty() ? model.config.size("hidden_size") : dense.back().out_features();
    std::optional<Dense> next = read_dense_module(files, module, size, context);
    if (!next) return {};
    dense.push_back(std::move(*next));
  }
  return dense;
}

Tensors dense_tensors_trained_with(std::span<const Attachment> adapter, const Model& base, const Context& context) {
  const Modules modules = read_modules(adapter, context);
  if (!modules.are_listed) return {};
  const std::vector<Dense> trained = read_dense_modules(adapter, modules, base, context);
  // A base without a pooling leaves it to llama.cpp's option --pooling.
  const bool pools_alike =
      !modules.pooling.gives_vector() || !base.pooling.gives_vector() || modules.pooling.mode == base.pooling.mode;
  if (!pools_alike || !std::ranges::equal(trained, base.dense, have_same_form)) {
    inexact(context, "the adapter's {} has {} than the base; merge the adapter into the base's folder with --lora",
            kModulesFile, pools_alike ? "other Dense modules" : "another pooling");
    return {};
  }
  Tensors changed;
  const auto compare = [&](const Tensor& own, const Tensor& old) {
    if (!same_values(own, old)) changed.push_back(own.renamed(old.name()));
  };
  for (size_t i = 0; i < trained.size(); ++i) {
    compare(trained[i].weight, base.dense[i].weight);
    if (trained[i].bias) compare(*trained[i].bias, *base.dense[i].bias);
  }
  return changed;
}

std::vector<Attachment> write_dense_module(const Dense& module, const std::string& folder, std::string_view feature) {
  Json config = json_object({{"in_features", json_integer(static_cast<int64_t>(module.in_features()))},
                             {"out_features", json_integer(static_cast<int64_t>(module.out_features()))},
                             {"bias", json_flag(module.bias.has_value())},
                             {"activation_function", json_text(module.has_tanh ? kTanhClass : kIdentityClass)}});
  // Older versions of sentence-transformers refuse this key, so it is written only if it is needed.
  if (feature != kPooledFeature) config.set("module_input_name", json_text(feature));
  return {json_attachment(fmt::format("{}/{}", folder, kConfigFile), config),
          {fmt::format("{}/{}", folder, kDenseFile), [module] { return dense_weights_file(module); }}};
}

}  // namespace ferry::models
