// A calibration suits only the weights that it was measured on, since error feedback moves each weight by what its
// moments say. So the file has a sample of each weight, which a source must repeat as closely as its type allows.
#include "targets/gguf/calibration.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/fail.h"
#include "encodings/transcode.h"
#include "models/gguf/llama_quantize.h"
#include "models/gguf_keys.h"
#include "targets/gguf/llama_types.h"
#include "tensor/data.h"
#include "tensor/runs.h"
#include "tensor/value.h"

namespace ferry {

// What a calibration says of its model. --include-weights and --exclude-weights take nothing from it.
struct CalibratedModel {
  struct Weight {
    std::vector<float> sample;
    std::shared_ptr<const Moments> moments;  // Null if the rows fit no block.
  };

  std::shared_ptr<const Source> file;
  std::string architecture;
  std::map<std::string, Weight, std::less<>> weights = {};
  bool is_checked = false;
};

namespace gguf {
namespace {

constexpr std::string_view kCalibrationVersionKey = "calibration.tensorferry.version";
constexpr std::string_view kCalibrationArchitectureKey = "calibration.tensorferry.architecture";
constexpr uint64_t kCalibrationVersion = 1;
constexpr uint64_t kMostSampleValues = 256;
constexpr std::string_view kCalibrateThisModel = "run tensorferry-calibrate on this model";

void check_calibration_version(const Source& file, const Archive& archive) {
  const Value* version = archive.metadata.find(kCalibrationVersionKey);
  if (version == nullptr) {
    const auto is_sums = [](const Tensor& tensor) { return tensor.name().ends_with(".in_sum2"); };
    if (std::ranges::none_of(archive.tensors, is_sums)) refuse_as_calibration(file);
    fail_in(file,
            "this is an importance matrix, but not a calibration; give it with --imatrix, or make a calibration with "
            "tensorferry-calibrate");
  }
  if (as_count(version) != kCalibrationVersion) {
    fail_in<UnsupportedError>(file,
                              "the calibration has version {}, and this tensorferry reads version {}; upgrade "
                              "tensorferry, make the calibration again, or give it with --imatrix",
                              printable(first_code_points(version->to_json(), 20)), kCalibrationVersion);
  }
}

[[noreturn]] void refuse_damaged_calibration(const Source& file, const std::string& fault) {
  fail_in(file, "the calibration is damaged: {}; make it again with tensorferry-calibrate", fault);
}

CalibratedModel::Weight read_calibrated_weight(const std::shared_ptr<const Source>& file, const TensorList& tensors,
                                               const std::string& name) {
  const auto find = [&](std::string_view suffix) { return tensors.find(fmt::format("{}.{}", name, suffix)); };
  const Tensor* sample = find("sample");
  if (sample == nullptr)
    refuse_damaged_calibration(*file, fmt::format("tensor {} is missing", quote(name + ".sample")));
  const bool has_form = sample->encoding() == DType::kF32 && sample->shape().size() == 1 && sample->size() != 0 &&
                        sample->size() <= kMostSampleValues;
  CalibratedModel::Weight weight{has_form ? sample->to_vector<float>() : std::vector<float>(), nullptr};
  if (!has_form || !std::ranges::all_of(weight.sample, [](float value) { return std::isfinite(value); })) {
    refuse_damaged_calibration(
        *file, fmt::format("tensor {} is not 1 to {} finite f32 values", quote(sample->name()), kMostSampleValues));
  }
  if (std::ranges::any_of(std::array{"spans", "in_order", "in_moments", "sensitivity"}, find))
    weight.moments = std::make_shared<const Moments>(file, name, find);
  return weight;
}

uint64_t rows_of_matrix(const Shape& shape) { return shape.size() < 2 ? 1 : shape[shape.size() - 2]; }

bool has_calibrated_shape(const Tensor& tensor, const CalibratedModel::Weight& weight) {
  const Shape& shape = tensor.shape();
  if (shape.empty() || tensor.size() == 0) return false;
  if (weight.sample.size() != std::min(shape.back(), kMostSampleValues)) return false;
  const Moments* moments = weight.moments.get();
  return moments == nullptr || (moments->columns() == shape.back() && moments->rows() == rows_of_matrix(shape) &&
                                moments->matrices() == tensor.size() / moments->rows() / moments->columns());
}

// The place of a weight's sample, in a view of the weight that can be read there.
struct SamplePlace {
  explicit SamplePlace(const Tensor& tensor) : data(plain_elements(tensor.data())) {
    const Shape& shape = tensor.shape();
    box = {Shape(shape.size(), 0), Shape(shape.size(), 1)};
    if (shape.size() > 1) box.start[shape.size() - 2] = rows_of_matrix(shape) / 2;
    box.shape.back() = std::min(shape.back(), kMostSampleValues);
  }

  // Unlike Tensor::read, this leaves the checksum to the conversion, since it takes a read of the whole tensor.
  std::vector<float> read() const {
    std::vector<float> values(box.shape.back());
    read_floats(*data->open({.poll = poll_this_thread, .within = box}), data->encoding(), box, values.data());
    return values;
  }

  TensorDataPtr data;
  Box box;
};

// Returns the root mean square of the errors that storing `sample` in the tensor's encoding may explain.
double explained_error(const Tensor& tensor, std::span<const float> sample) {
  double squares = 0;
  double peak = 0;
  for (const double value : sample) {
    squares += value * value;
    peak = std::max(peak, std::abs(value));
  }
  // Either side may have passed through bf16 or f16 on its way, whatever type it has now.
  constexpr double kBf16Error = 0x1p-8;
  constexpr double kLeastF16 = 0x1p-24;
  const double from_floats = kBf16Error * std::sqrt(squares / static_cast<double>(sample.size())) + kLeastF16;
  double bits = 8 * static_cast<double>(tensor.nbytes()) / static_cast<double>(tensor.size());
  if (bits >= 16) return from_floats;
  // An 8-bit float, or an integer with one scale for a whole row, is as coarse as fewer bits in small blocks.
  constexpr double kBitsOfCoarseTypes = 6;
  if (!tensor.encoding().is_quantized() || is_folded(tensor.encoding())) bits = std::min(bits, kBitsOfCoarseTypes);
  // Blocks have about 2^bits steps from -peak to peak, and their errors are a third of a step. The margin is for
  // encoders that give up closeness to the weights for closeness to the outputs.
  constexpr double kMargin = 3;
  return from_floats + kMargin * peak * std::exp2(-bits);
}

// The tensor must have the calibrated shape. A NaN passes, since the conversion has a better message for it.
bool repeats_sample(const Tensor& tensor, const CalibratedModel::Weight& weight) {
  const std::vector<float> own = SamplePlace(tensor).read();
  double squares = 0;
  for (size_t i = 0; i < own.size(); ++i) squares += std::pow(double{own[i]} - double{weight.sample[i]}, 2);
  const double error = std::sqrt(squares / static_cast<double>(own.size()));
  return !std::isfinite(error) || error <= explained_error(tensor, weight.sample);
}

// Returns the name of the tensor's weight in the calibration. One GGUF of a model with a tied head may hold a copy of
// the embedding as its head, and another not, so either name stands in for the other if the values are the same.
std::string_view calibrated_name(const Tensor& tensor, const TypeRequest& request) {
  constexpr std::string_view kHead = "output.weight";
  constexpr std::string_view kEmbedding = "token_embd.weight";
  const auto& weights = request.imatrix.calibrated_model->weights;
  const auto is_copy_of = [&](std::string_view name) {
    const auto found = weights.find(name);
    return found != weights.end() && has_calibrated_shape(tensor, found->second) &&
           can_transcode(tensor.data()->encoding(), DType::kF32) && repeats_sample(tensor, found->second);
  };
  if (tensor.name() == kHead && !weights.contains(kHead) && is_copy_of(kEmbedding)) return kEmbedding;
  if (tensor.name() == kEmbedding && llama_quantize::has_tied_head(request.tensors) && is_copy_of(kHead)) return kHead;
  return request.pruning.former_name(tensor.name());
}

[[noreturn]] void refuse_other_model(const CalibratedModel& calibrated, const std::string& difference,
                                     std::string_view cure = kCalibrateThisModel) {
  fail_in<Error>(*calibrated.file, "the calibration was made for another model: {}; {}", difference, cure);
}

void check_calibrated_layers(const CalibratedModel& calibrated, const Metadata& model) {
  const std::optional<uint64_t> layers = as_count(llama_quantize::block_count(model));
  if (!layers) return;
  int64_t last = -1;
  for (const auto& [name, weight] : calibrated.weights) last = std::max<int64_t>(last, llama_quantize::block_of(name));
  const auto own = static_cast<uint64_t>(last + 1);
  // The layers that draft further tokens come last, and calibration does not run them.
  const uint64_t drafts = as_count(model.find(calibrated.architecture + ".nextn_predict_layers")).value_or(0);
  if (own <= *layers && *layers - own <= drafts) return;
  const std::string difference = fmt::format("it has {}, and this model has {}", count_of(own, "layer"), *layers);
  if (own < *layers) refuse_other_model(calibrated, difference);
  refuse_other_model(calibrated, difference,
                     fmt::format("{}, or give the whole model and --prune-layers", kCalibrateThisModel));
}

using CalibratedTensors = std::vector<std::pair<const Tensor*, const CalibratedModel::Weight*>>;

// Returns the request's tensors that the calibration has, after checking their shapes.
CalibratedTensors calibrated_tensors(const CalibratedModel& calibrated, const TypeRequest& request) {
  CalibratedTensors found;
  for (const Tensor& tensor : request.tensors) {
    const auto weight = calibrated.weights.find(request.pruning.former_name(tensor.name()));
    if (weight == calibrated.weights.end() || !is_floating(tensor.encoding())) continue;
    if (!has_calibrated_shape(tensor, weight->second)) {
      const Moments* moments = weight->second.moments.get();
      Shape shape = moments != nullptr ? Shape{moments->matrices(), moments->rows(), moments->columns()} : Shape();
      if (!shape.empty() && shape[0] == 1) shape.erase(shape.begin());
      refuse_other_model(calibrated,
                         fmt::format("tensor {} has the shape {} here, and {} there", quote(tensor.name()),
                                     format_shape(tensor.shape()), shape.empty() ? "another" : format_shape(shape)));
    }
    check_decodable(tensor);
    found.emplace_back(&tensor, &weight->second);
  }
  if (found.empty()) refuse_other_model(calibrated, "it has none of this model's tensors");
  return found;
}

void check_calibrated_values(const CalibratedModel& calibrated, const TypeRequest& request) {
  const CalibratedTensors tensors = calibrated_tensors(calibrated, request);
  ReadList reads;
  for (const auto& [tensor, weight] : tensors) {
    const SamplePlace place(*tensor);
    place.data->list_reads(place.box, reads);
  }
  const ReadAhead ahead(reads);
  std::vector<std::string> changed;
  for (const auto& [tensor, weight] : tensors) {
    poll_this_thread();
    if (!repeats_sample(*tensor, *weight)) changed.push_back(tensor->name());
  }
  if (changed.empty()) return;
  inexact(request.options,
          "{}: the calibration was made for another model: {} of {} {} other values, as after fine-tuning or merging "
          "an adapter ({}); {}",
          calibrated.file->name(), with_commas(changed.size()), count_of(tensors.size(), "weight"),
          changed.size() == 1 ? "has" : "have", quote_some(changed), kCalibrateThisModel);
}

}  // namespace

void refuse_as_calibration(const Source& file) {
  fail_in(file,
          "this is not a calibration; tensorferry-calibrate makes one, and an importance matrix is given with "
          "--imatrix");
}

void read_calibration(const std::shared_ptr<const Source>& file, const Archive& archive, Imatrix& imatrix) {
  check_calibration_version(*file, archive);
  const Value* architecture = archive.metadata.find(kCalibrationArchitectureKey);
  if (architecture == nullptr || architecture->get_if<std::string>() == nullptr)
    refuse_damaged_calibration(*file, fmt::format("it lacks the string {}", kCalibrationArchitectureKey));
  CalibratedModel calibrated{file, as_text(*architecture)};

  ReadList reads;
  for (const Tensor& tensor : archive.tensors) {
    if (tensor.name().ends_with(".sample") || tensor.name().ends_with(".spans")) list_all_reads(*tensor.data(), reads);
  }
  const ReadAhead ahead(reads);
  for (const Tensor& tensor : archive.tensors) {
    const std::string name = tensor.name().substr(0, tensor.name().rfind('.'));
    if (calibrated.weights.contains(name)) continue;
    const CalibratedModel::Weight& weight = calibrated.weights[name] =
        read_calibrated_weight(file, archive.tensors, name);
    if (weight.moments) imatrix.moments[name] = weight.moments;
  }
  if (calibrated.weights.empty()) refuse_damaged_calibration(*file, "it has no tensors");
  imatrix.calibrated_model = std::make_shared<CalibratedModel>(std::move(calibrated));
}

void check_calibration(const TypeRequest& request) {
  CalibratedModel* calibrated = request.imatrix.calibrated_model.get();
  if (calibrated == nullptr || calibrated->is_checked) return;
  if (request.model == nullptr) {
    fail_in<Error>(*calibrated->file,
                   "a calibration is for a language model, and the source is not one; give the model's folder or its "
                   "GGUF");
  }
  const auto architecture = request.model->require<std::string>(gguf_keys::kArchitecture);
  if (architecture != calibrated->architecture) {
    refuse_other_model(*calibrated, fmt::format("its architecture is {}, and this model's is {}",
                                                quote(calibrated->architecture), quote(architecture)));
  }
  check_calibrated_layers(*calibrated, *request.model);
  check_calibrated_values(*calibrated, request);
  calibrated->is_checked = true;
}

std::shared_ptr<const Moments> moments_of(const Tensor& tensor, const TypeRequest& request) {
  const auto& moments = request.imatrix.moments;
  if (moments.empty()) return nullptr;
  const auto found = moments.find(calibrated_name(tensor, request));
  return found != moments.end() ? found->second : nullptr;
}

Weighting weighting_for(const Tensor& tensor, Encoding type, const TypeRequest& request) {
  check_calibration(request);
  const auto& entries = request.imatrix.entries;
  std::shared_ptr<const Moments> moments = takes_feedback(type) ? moments_of(tensor, request) : nullptr;
  if (moments) return {.moments = std::move(moments)};
  const auto found = entries.find(request.pruning.former_name(tensor.name()));
  if (found == entries.end()) return {};
  // llama-quantize ignores an embedding's entry of the wrong length, which older files have.
  const bool may_ignore = request.model != nullptr && !needs_importance(type) &&
                          llama_quantize::role_of(tensor.name()) == llama_quantize::Role::kEmbedding;
  if (may_ignore && !found->second->fits(tensor.shape())) return {};
  found->second->check(tensor);
  return {.importance = type.spec().encode_weighted != nullptr ? found->second : nullptr};
}

}  // namespace gguf
}  // namespace ferry
