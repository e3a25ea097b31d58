// The search knows only the sizes of tensors. What else the files hold is found by planning them, and every choice is
// planned before it is accepted, since the number of shards depends on it.
#include "convert/fit.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "models/gguf/llama_quantize.h"
#include "targets/gguf/fit_labels.h"
#include "targets/gguf/fit_search.h"
#include "targets/gguf/imatrix.h"

namespace ferry {
namespace {

using gguf::FitSearch;

// The share of a job's progress that the measuring stands for.
constexpr double kMeasuringShare = 0.25;

uint64_t size_of_files(const Report& report) {
  uint64_t size = 0;
  for (const Report::File& file : report.files) size = saturating_add(size, file.size);
  return size;
}

// Rounds up to the three figures that `format_size` shows.
uint64_t rounded_up_for_show(uint64_t size) {
  uint64_t unit = 1;
  while (size / unit >= 1000) unit *= 10;
  return round_up(size, unit);
}

class Fitter {
 public:
  Fitter(const TypeRequest& request, const Job& job, uint64_t mmproj_size, const PlanTrial& plan_trial)
      : request_(request),
        job_(job),
        plan_trial_(plan_trial),
        mmproj_size_(mmproj_size),
        search_(gguf::tensors_to_fit(request), job.types.threads) {
    for (const Tensor& tensor : request.tensors) weights_ = saturating_add(weights_, tensor.size());
    const FitSize& size = job.types.quantize.value().fit.value();
    limit_ = size.is_per_weight ? saturating_add(size.bytes_for(weights_), mmproj_size) : size.amount;
  }

  FitChoice choose() {
    FitSearch::Picks picks = search_.smallest();
    const uint64_t least_budget = search_.size_of(picks);
    const uint64_t least = size_of(plan(picks));
    if (least > limit_) refuse(least);
    for (uint64_t budget = least_budget + (limit_ - least);;) {
      picks = search_.best_within(budget, on_share_for(budget));
      const Report report = plan(picks);
      if (size_of(report) <= limit_) return choice_of(picks, report);
      const uint64_t spare = search_.size_of(picks) - least_budget;
      if (spare == 0) refuse(size_of(report));
      budget = least_budget + spare - std::min(spare, size_of(report) - limit_);
    }
  }

 private:
  uint64_t size_of(const Report& report) const { return saturating_add(size_of_files(report), mmproj_size_); }

  TypeOptions options_for(const FitSearch::Picks& picks) const {
    TypeOptions options = job_.types;
    for (size_t i = 0; i < picks.size(); ++i) {
      const gguf::FitTensor& tensor = search_.tensors()[i];
      options.quantize.value().patterns.add_name(tensor.subject.tensor.name(), tensor.candidates[picks[i]].trial.type);
    }
    return options;
  }

  Report plan(const FitSearch::Picks& picks) const { return plan_trial_(options_for(picks)); }

  // The total is a guess, which the writing corrects.
  FitSearch::OnShare on_share_for(uint64_t budget) {
    if (!job_.types.on_progress) return {};
    const bool is_all = job_.write.dry_run && !job_.write.report;
    return [this, budget, part = is_all ? 1 : kMeasuringShare](double share) {
      progress_ = std::max(progress_, static_cast<uint64_t>(share * part * static_cast<double>(budget)));
      job_.types.on_progress({progress_, std::max(budget, progress_)});
    };
  }

  FitChoice choice_of(const FitSearch::Picks& picks, const Report& report) const {
    const Imatrix& imatrix = request_.imatrix;
    const char* basis = !imatrix.moments.empty() ? "calibration" : !imatrix.empty() ? "imatrix" : "weights";
    FitChoice choice{options_for(picks), {limit_, basis, gguf::type_rules(request_, report.tensors)}, {}, progress_};
    choice.types.quantize.value().fitted_mix = gguf::nearest_mix(request_, report.tensors);
    for (size_t i = 0; i < picks.size(); ++i)
      choice.expected_losses[search_.tensors()[i].subject.tensor.name()] = search_.expected_loss(i, picks[i]);
    return choice;
  }

  [[noreturn]] void refuse(uint64_t least) const {
    const uint64_t hundredths = ceil_div(saturating_mul(least - mmproj_size_, 800), std::max<uint64_t>(weights_, 1));
    fail<Error>("--fit allows {}, but the least that this model{} can take is {} bytes ({}, or {}.{:02}bpw){}",
                count_of(limit_, "byte"), mmproj_size_ != 0 ? " and its mmproj" : "", least,
                format_size(rounded_up_for_show(least)), hundredths / 100, hundredths % 100, way_to_less());
  }

  std::string_view way_to_less() const {
    const auto is_typed = [&](const Tensor& tensor) { return gguf::is_typed_by_mix(tensor, request_); };
    const auto is_held = [&](const gguf::FitTensor& tensor) {
      return gguf::is_held_by_its_blocks(tensor.subject.tensor, request_);
    };
    const auto has_long_rows = [](const gguf::FitTensor& tensor) {
      return tensor.subject.tensor.shape().back() % 256 == 0;
    };
    if (std::ranges::any_of(search_.tensors(), is_held))
      return "; tensors that are already quantized keep their types, unless you add --allow-requantize";
    if (std::cmp_greater(std::ranges::count_if(request_.tensors, is_typed), search_.tensors().size()))
      return ", with the types that the other options set";
    if (request_.imatrix.empty() && std::ranges::any_of(search_.tensors(), has_long_rows))
      return "; the smallest types need --calibration or --imatrix";
    return "";
  }

  const TypeRequest& request_;
  const Job& job_;
  const PlanTrial& plan_trial_;
  uint64_t mmproj_size_;
  FitSearch search_;
  uint64_t weights_ = 0;
  uint64_t limit_ = 0;
  uint64_t progress_ = 0;
};

}  // namespace

void FitChoice::enter_in(Report& report) const {
  report.quantize = types.quantize.value().fitted_mix;
  report.fit = summary;
  for (Report::Entry& entry : report.tensors) {
    if (const auto found = expected_losses.find(entry.name); found != expected_losses.end())
      entry.expected_loss = found->second;
  }
}

std::function<void(const Progress&)> FitChoice::later_progress() const {
  if (!types.on_progress) return {};
  return [show = types.on_progress, measured = progress](const Progress& written) {
    const uint64_t start = std::min(measured, written.total);
    const double left = static_cast<double>(written.total - written.done) / static_cast<double>(written.total + 1);
    show({written.total - static_cast<uint64_t>(left * static_cast<double>(written.total - start)), written.total});
  };
}

FitChoice choose_fit(const Contents& model, const Route& route, const Imatrix& imatrix, const Job& job,
                     uint64_t mmproj_size, const PlanTrial& plan_trial) {
  TypeOptions quiet = job.types;
  quiet.on_warning = {};
  std::optional<FitChoice> choice;
  with_type_request(model, route, imatrix, quiet, [&](const TypeRequest& request) {
    if (route.writes_diffusion_gguf || (request.model != nullptr && llama_quantize::is_mmproj(*request.model))) {
      fail<UnsupportedError>("--fit cannot tell which tensors of {} matter most; choose a type with --quantize",
                             route.writes_diffusion_gguf ? "a diffusion model" : "an mmproj");
    }
    choice = Fitter(request, job, mmproj_size, plan_trial).choose();
  });
  return std::move(choice).value();
}

}  // namespace ferry
