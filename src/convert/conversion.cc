#include "convert/conversion.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/workers.h"
#include "convert/delivery.h"
#include "convert/fit.h"
#include "convert/read_once.h"
#include "engine/losses.h"
#include "io/file_sink.h"
#include "io/paths.h"
#include "targets/gguf/imatrix.h"
#include "tensor/archive_details.h"

namespace ferry {
namespace {

// The result of the stages that come before "assign types", and so do not depend on the name in --quantize.
struct Untyped {
  Route route;
  Contents model;
  std::optional<Contents> mmproj;
  std::string_view folder_stem;
};

// stages.h describes each stage.
Untyped run_shared_stages(const Archive& opened, const Job& job) {
  Inputs inputs = open_inputs(opened, job.format, job.to_folder(), job.source);
  Archive source = std::move(inputs.source);
  const std::optional<Archive>& adapter = inputs.adapter;
  const Route& route = inputs.route;
  const bool merges_late = adapter && merges_after_translation(*adapter, route);

  bool must_decode = false;
  if (adapter && !merges_late) {
    Archive merged = merge_adapter(source, *adapter, route, job.transform);
    must_decode = !keeps_quantized_layers(source, merged);
    source = std::move(merged);
  }
  // Copying a list of a million tensors is costly, so the source is copied only if `check_model_still_loads` needs it.
  const Archive unchanged = job.transform.checks_model ? source : Archive();
  auto [contents, mmproj] =
      translate(transform(std::move(source), route, job.transform, must_decode), inputs, job.translate);
  if (merges_late) contents = merge_into_translated(std::move(contents), *adapter, route, job.transform);
  check_model_still_loads(unchanged, contents, route, job.transform);
  prune_layers(contents, route, job.transform);
  const std::string_view stem = route.translation == Translation::kAdapter
                                    ? "adapter_model"
                                    : folder_stem(opened, route.translation != Translation::kNone);
  return {route, std::move(contents), std::move(mmproj), stem};
}

// Returns a copy of the archive without its list of tensors, which may be long, and which a plan does not need.
Archive without_tensors(Archive& archive) {
  TensorList tensors = std::exchange(archive.tensors, {});
  Archive rest = archive;
  archive.tensors = std::move(tensors);
  return rest;
}

template <class Options>
Options with_handler(Options options, const WarningHandler& on_warning) {
  options.on_warning = on_warning;
  return options;
}

Plan plan_model(Untyped& untyped, const Imatrix& imatrix, const Job& job, const TypeOptions& types,
                const WarningHandler& on_warning) {
  const PlanOptions options = with_handler(job.plan, on_warning);
  OutputContents output = assign_types(untyped.model, untyped.route, imatrix, with_handler(types, on_warning));
  Plan plan = plan_files(std::move(output), without_tensors(untyped.model.archive), *job.format.format, job.destination,
                         untyped.folder_stem, options);
  refuse_split_diffusion_model(plan, untyped.route, options);
  plan.report.destination = job.destination;
  return plan;
}

Plan plan_mmproj(Untyped& untyped, const Job& job, const WarningHandler& on_warning) {
  Contents& mmproj = untyped.mmproj.value();
  PlanOptions one_file = with_handler(job.plan, on_warning);
  one_file.max_shard_size = 0;  // llama.cpp loads no shards of an mmproj.
  OutputContents output =
      assign_types(mmproj, untyped.route, Imatrix(), with_handler(job.mmproj_types.value(), on_warning));
  Plan plan = plan_files(std::move(output), without_tensors(mmproj.archive), *job.format.format, job.source.mmproj, "",
                         one_file);
  plan.has_mmproj = true;
  return plan;
}

FitChoice fit_model(Untyped& untyped, const Imatrix& imatrix, const Job& job) {
  // Measuring may take minutes, so the commonest faults of a destination are found before it.
  if (!job.destination.empty() && !job.to_folder()) check_replaceable(job.destination);
  const uint64_t mmproj_size = untyped.mmproj ? plan_mmproj(untyped, job, {}).report.files[0].size : 0;
  return choose_fit(untyped.model, untyped.route, imatrix, job, mmproj_size,
                    [&](const TypeOptions& types) { return plan_model(untyped, imatrix, job, types, {}).report; });
}

bool uses_importance(const Plan& plan) {
  const auto is_weighted = [](const OutputTensor& tensor) {
    return tensor.pass_options.importance || tensor.pass_options.moments;
  };
  return std::ranges::any_of(
      plan.files, [&](const OutputFile& file) { return std::ranges::any_of(file.layout.tensors, is_weighted); });
}

Report::Difference difference_of(const Deviation& deviation, uint64_t count) {
  if (deviation.lost != 0) return {HUGE_VAL, HUGE_VAL, HUGE_VAL};
  return {deviation.rmse(count), deviation.relative(), deviation.largest_error};
}

Conversion::Errors errors_of(const Layout& layout, const FillResult& result) {
  Conversion::Errors errors;
  for (size_t i = 0; i < layout.tensors.size(); ++i) {
    const OutputTensor& tensor = layout.tensors[i];
    const MultipartTensor* whole = tensor.part_of.get();
    if (whole != nullptr && whole->deviation && !tensor.is_dependent) {
      errors.emplace_back(whole->source.name(), difference_of(whole->deviation(), whole->source.size()));
    } else if (tensor.encoding != tensor.source.encoding()) {
      errors.emplace_back(tensor.name(), difference_of(result.tensors[i].deviation, tensor.source.size()));
    }
  }
  return errors;
}

// Links, or a ".." after {quant}, may lead different paths to one file.
void check_paths_differ(std::span<const Conversion> conversions) {
  std::unordered_map<std::string, const std::string*> paths;
  for (const Conversion& conversion : conversions) {
    for (const Report::File& file : conversion.report().files) {
      if (const auto [other, is_new] = paths.emplace(real_path(file.path), &file.path); !is_new) {
        fail<std::invalid_argument>(
            "the set would write both {} and {}, which are one file; give each a path of its own",
            quote(*other->second), quote(file.path));
      }
    }
  }
}

Report report_of(std::span<Conversion> conversions, const JobSet& set) {
  if (set.members.size() == 1) {
    Report report = conversions[0].take_report();
    if (!set.pattern.empty()) report.members = {report};
    return report;
  }
  Report report = set.mmproj_owner ? conversions[0].take_report() : Report();
  report.format = set.members[0].job.format.format->name;
  report.destination = set.pattern;
  for (Conversion& conversion : conversions.last(set.members.size())) {
    const Report& member = report.members.emplace_back(conversion.take_report());
    report.files.insert(report.files.end(), member.files.begin(), member.files.end());
  }
  return report;
}

Report convert_to_paths(const Archive& source, const JobSet& set) {
  std::vector<Conversion> conversions = plan_conversions(source, set);
  for (const Conversion& conversion : conversions) conversion.check_destination();
  if (conversions.size() > 1) check_paths_differ(conversions);
  set.members[0].job.write.dry_run ? measure_only(conversions) : write_files(conversions);
  return report_of(conversions, set);
}

}  // namespace

Report convert(const std::string& source, const std::string& destination, const ConvertOptions& options) {
  check_output_path(destination);
  const PollScope scope(options.poll);
  const JobSet set = check_job_set(options, destination);
  return convert_to_paths(open(source, set.members[0].job.source), set);
}

Report convert(const Archive& source, const std::string& destination, const ConvertOptions& options) {
  check_output_path(destination);
  const PollScope scope(options.poll);
  return convert_to_paths(source, check_job_set(options, destination));
}

Report convert(const Archive& source, Sink& destination, const ConvertOptions& options) {
  if (options.max_shard_size != 0 || options.keep_split)
    throw std::invalid_argument("a Sink takes one file, so it cannot have shards");
  const PollScope scope(options.poll);
  std::vector<Conversion> conversions = plan_conversions(source, check_job_set(options, ""));
  options.dry_run ? measure_only(conversions) : write_to(conversions[0], destination);
  return conversions[0].take_report();
}

std::vector<Conversion> plan_conversions(const Archive& source, const JobSet& set) {
  const bool has_several = set.members.size() > 1;
  const Job& first = set.members[0].job;
  Untyped untyped = run_shared_stages(source, first);
  if (has_several) share_attachments(untyped.model.archive);
  // The one exception to sharing is an adapter, which COPY merges into the stored types and other names into f32.
  std::optional<Untyped> merged_otherwise;
  const auto untyped_for = [&](const Job& job) -> Untyped& {
    if (!untyped.route.merges_adapter || job.transform.rounds_merged_once == first.transform.rounds_merged_once)
      return untyped;
    if (merged_otherwise) return *merged_otherwise;
    Job other = first;
    other.transform.rounds_merged_once = job.transform.rounds_merged_once;
    return merged_otherwise.emplace(run_shared_stages(source, other));
  };

  // The members share the entries of one importance matrix, which is how the engine sees that their encodings agree.
  const TypeOptions& types = first.types;
  const Imatrix imatrix = types.quantize ? open_imatrix(types.quantize->imatrix, types) : Imatrix();
  std::optional<FitChoice> fit;
  if (types.quantize && types.quantize->fit) fit = fit_model(untyped, imatrix, first);
  std::vector<Plan> plans;
  for_each_member(set, [&](const SetMember& member, const WarningHandler& on_warning) {
    Untyped& own = untyped_for(member.job);
    Plan& plan =
        plans.emplace_back(plan_model(own, imatrix, member.job, fit ? fit->types : member.job.types, on_warning));
    plan.report.quantize = member.name;
    if (fit) fit->enter_in(plan.report);
    if (own.mmproj && !set.mmproj_owner) add_mmproj(plan, plan_mmproj(own, member.job, on_warning));
  });
  if (!imatrix.empty() && !fit && std::ranges::none_of(plans, uses_importance)) {
    warn(types.on_warning, "{} changes no tensor: none that it has an entry for gets a type that uses one",
         types.quantize.value().imatrix.is_calibration ? "--calibration" : "--imatrix");
  }
  if (has_several) share_sources_of_layers(plans);

  std::vector<Conversion> conversions;
  conversions.reserve(plans.size() + 1);
  if (fit) {
    SetMember member = set.members[0];
    member.job.write.on_progress = fit->later_progress();
    conversions.emplace_back(source, member, std::move(plans[0]));
    return conversions;
  }
  if (set.mmproj_owner) {
    const SetMember& owner = set.members[*set.mmproj_owner];
    conversions.emplace_back(source, owner, plan_mmproj(untyped_for(owner.job), owner.job, owner.job.plan.on_warning));
  }
  for (size_t i = 0; i < plans.size(); ++i) conversions.emplace_back(source, set.members[i], std::move(plans[i]));
  return conversions;
}

Conversion::Conversion(const Archive& source, const SetMember& member, Plan plan)
    : original_(source), job_(member.job), folders_(member.folders), plan_(std::move(plan)), privacy_(plan_.source) {}

void Conversion::check_destination() const {
  const std::vector<std::string> missing = missing_folders(folders_);
  const auto has_folder = [&](const std::string& path) {
    return std::ranges::none_of(missing, [&](const std::string& folder) { return path.starts_with(folder + '/'); });
  };
  if (job_.to_folder() && has_folder(job_.destination)) check_folder_destination(job_.destination);
  const ProtectedFiles protected_files = inputs();
  protected_files.refuse(job_.destination);
  for (const Report::File& file : report().files) {
    protected_files.refuse(file.path);
    if (!job_.to_folder() && has_folder(file.path)) check_replaceable(file.path);
  }
  if (const auto check = job_.format.target->check_destination; check != nullptr && !job_.to_folder())
    check(files()[0].layout, job_.destination, job_.plan);
}

Superseded Conversion::superseded() const {
  const std::span own_files = std::span(report().files).subspan(plan_.has_mmproj ? 1 : 0);
  if (job_.to_folder() || own_files.empty()) return {};
  ProtectedFiles protected_files = inputs();
  protected_files.add(details_of(original_).origins, "the source");
  return superseded_by(own_files, job_.destination, plan_.stem, *job_.format.format, protected_files);
}

bool Conversion::has_mmproj_apart() const {
  return plan_.has_mmproj &&
         (files().size() == 1 || !same_file(folder_of(job_.source.mmproj), folder_of(job_.destination)));
}

void Conversion::prepare(Staging& staging) const {
  staging.withhold(privacy_.of_folder());
  if (plan_.has_mmproj) staging.always_switch();
}

Conversion::Written Conversion::accept(size_t index, const FillResult& result, const WarningHandler& on_warning) const {
  const Layout& layout = files()[index].layout;
  refuse_lost_values(layout, result, {job_.write.allow_inexact, on_warning});
  return {result.size, job_.write.report ? errors_of(layout, result) : Errors()};
}

void Conversion::record(size_t index, const Written& written) {
  Report& report = plan_.report;
  report.files[index].size = written.size;
  if (positions_.empty() && !written.errors.empty()) {
    for (size_t i = 0; i < report.tensors.size(); ++i) positions_.emplace(report.tensors[i].name, i);
  }
  for (const auto& [name, error] : written.errors) report.tensors[positions_.at(name)].error = error;
}

Conversion::Written Conversion::fill_file(size_t index, Sink* sink, std::function<void(uint64_t done)> on_progress,
                                          const WarningHandler& on_warning) const {
  DiscardingSink discarding;
  Sink& output = sink != nullptr ? *sink : discarding;
  const FillOptions options{job_.write.threads, std::move(on_progress), job_.write.verify};
  Written written = accept(index, fill(files()[index].layout, output, options), on_warning);
  output.flush();
  return written;
}

}  // namespace ferry
