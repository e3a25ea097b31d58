#include "targets/target.h"

#include "formats/gguf/gguf.h"
#include "formats/safetensors/safetensors.h"
#include "formats/sbs/sbs.h"
#include "formats/tiff/tiff.h"
#include "models/gemma_cpp/gemma_cpp.h"
#include "models/gguf/llama_quantize.h"
#include "targets/gguf/models.h"
#include "targets/gguf/quantization.h"
#include "targets/metadata_edits.h"
#include "targets/safetensors/quantization.h"
#include "targets/sbs/models.h"
#include "targets/sbs/quantization.h"
#include "targets/tiff/raster_output.h"

namespace ferry {
namespace {

class SafetensorsTarget final : public Target {
  bool holds_parts() const override { return true; }

  std::unique_ptr<Quantization> quantization(const ConvertOptions& options, const Metadata* /*model*/,
                                             const TravellingConfig& config,
                                             std::span<const Tensor> tensors) const override {
    return std::make_unique<CheckpointQuantization>(options, config, tensors);
  }

  void finish(Selection& selection, const Quantization* quantization, const ConvertOptions& options) const override {
    Target::finish(selection, quantization, options);
    if (quantization == nullptr) return;
    quantization->label(selection.metadata);
    apply_edits(selection.metadata, options.metadata);  // The user's keys win.
  }
};

class GgufTarget final : public Target {
  bool prepare(std::vector<Tensor>& tensors, Metadata& metadata, const ConvertOptions& options) const override {
    if (!llama_quantize::is_model(metadata)) return false;
    arrange_gguf_model(tensors, metadata, options);
    return true;
  }

  std::unique_ptr<Quantization> quantization(const ConvertOptions& options, const Metadata* model,
                                             const TravellingConfig& /*config*/,
                                             std::span<const Tensor> tensors) const override {
    return std::make_unique<GgufQuantization>(options, model, tensors);
  }

  // In a model that is being quantized, what is left is to stay as it is.
  bool may_cast(const Tensor& tensor, const ConvertOptions& options) const override {
    return options.quantize.empty() && llama_quantize::is_quantizable(tensor);
  }

  void finish(Selection& selection, const Quantization* quantization, const ConvertOptions& options) const override {
    Target::finish(selection, quantization, options);
    label_gguf(selection.metadata, quantization, options);
  }
};

class SbsTarget final : public Target {
  bool prepare(std::vector<Tensor>& tensors, Metadata& metadata, const ConvertOptions& options) const override {
    complete_sbs_model(tensors, metadata, options.on_warning);
    return is_sbs_model(metadata);
  }

  std::unique_ptr<Quantization> quantization(const ConvertOptions& options, const Metadata* model,
                                             const TravellingConfig& /*config*/,
                                             std::span<const Tensor> /*tensors*/) const override {
    return std::make_unique<SbsQuantization>(options, model != nullptr);
  }

  bool may_cast(const Tensor& tensor, const ConvertOptions& options) const override {
    return !gemma_cpp::must_be_f32(tensor.name()) || options.dtype == DType::kF32;
  }

  void finish(Selection& selection, const Quantization* /*quantization*/,
              const ConvertOptions& options) const override {
    check_sbs_model(selection.tensors, selection.metadata, Leniency::of(options));
  }
};

class TiffTarget final : public Target {
  std::optional<Encoding> usual_encoding(const Tensor& tensor) const override {
    if (tensor.encoding() == DType::kBool && tiff::is_mask_name(tensor.name())) return DType::kU8;
    return std::nullopt;
  }

  void finish(Selection& selection, const Quantization* /*quantization*/,
              const ConvertOptions& options) const override {
    describe_chosen_image(selection, true, options);
    keep_nodata_apart(selection, options);
  }
};

template <class Kind>
const Target& instance() {
  static const Kind target;
  return target;
}

}  // namespace

void Target::finish(Selection& selection, const Quantization* /*quantization*/, const ConvertOptions& options) const {
  describe_chosen_image(selection, false, options);
  keep_nodata_apart(selection, options);
}

const Target& target_of(const Format& format) {
  if (&format == &safetensors::kFormat) return instance<SafetensorsTarget>();
  if (&format == &gguf::kFormat) return instance<GgufTarget>();
  if (&format == &sbs::kFormat) return instance<SbsTarget>();
  if (&format == &tiff::kFormat) return instance<TiffTarget>();
  return instance<Target>();
}

}  // namespace ferry
