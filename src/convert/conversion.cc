#include "convert/conversion.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/workers.h"
#include "engine/fill.h"
#include "engine/losses.h"
#include "io/paths.h"
#include "tensor/archive_details.h"

namespace ferry {
namespace {

// Runs every stage but the last. stages.h describes each.
Plan plan_conversion(const Archive& opened, const Job& job) {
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
  OutputContents output = assign_types(contents, route, job.types);
  const std::string_view stem = route.translation == Translation::kAdapter
                                    ? "adapter_model"
                                    : folder_stem(opened, route.translation != Translation::kNone);
  Plan plan =
      plan_files(std::move(output), std::move(contents.archive), *job.format.format, job.destination, stem, job.plan);
  if (route.writes_diffusion_gguf && plan.files.size() > plan.attachment_count + 1)
    inexact(job.plan, "ComfyUI-GGUF and diffusers load no split GGUF; leave out --max-shard-size");
  if (!mmproj) return plan;
  PlanOptions one_file = job.plan;
  one_file.max_shard_size = 0;  // llama.cpp loads no shards of an mmproj.
  add_mmproj(plan, plan_files(assign_types(*mmproj, route, *job.mmproj_types), mmproj->archive, *job.format.format,
                              job.source.mmproj, "", one_file));
  return plan;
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

Report convert_to_path(const Archive& source, Job job) {
  Conversion conversion(source, std::move(job));
  conversion.check_destination();
  conversion.job().write.dry_run ? conversion.dry_run() : conversion.write_files();
  return conversion.report();
}

}  // namespace

Report convert(const std::string& source, const std::string& destination, const ConvertOptions& options) {
  check_output_path(destination);
  const PollScope scope(options.poll);
  const Job job = check_job(options, destination);
  return convert_to_path(open(source, job.source), job);
}

Report convert(const Archive& source, const std::string& destination, const ConvertOptions& options) {
  check_output_path(destination);
  const PollScope scope(options.poll);
  return convert_to_path(source, check_job(options, destination));
}

Report convert(const Archive& source, Sink& destination, const ConvertOptions& options) {
  if (options.max_shard_size != 0 || options.keep_split)
    throw std::invalid_argument("a Sink takes one file, so it cannot have shards");
  const PollScope scope(options.poll);
  Conversion conversion(source, check_job(options, ""));
  options.dry_run ? conversion.dry_run() : conversion.write_to(destination);
  return conversion.report();
}

Conversion::Conversion(const Archive& source, Job job)
    : original_(source), job_(std::move(job)), plan_(plan_conversion(source, job_)), privacy_(plan_.source) {
  for (const OutputFile& file : files()) total_ = saturating_add(total_, file.layout.data_size());
  for (size_t i = 0; job_.write.report && i < report().tensors.size(); ++i)
    positions_.emplace(report().tensors[i].name, i);
}

void Conversion::check_destination() const {
  if (job_.to_folder()) check_folder_destination(job_.destination);
  const ProtectedFiles protected_files = inputs();
  protected_files.refuse(job_.destination);
  for (const Report::File& file : report().files) {
    protected_files.refuse(file.path);
    if (!job_.to_folder()) check_replaceable(file.path);
  }
  if (const auto check = job_.format.target->check_destination; check != nullptr && !job_.to_folder())
    check(files()[0].layout, job_.destination, job_.plan);
}

void Conversion::supersede(const std::function<void()>& commit) const {
  if (job_.to_folder()) return commit();
  ProtectedFiles protected_files = inputs();
  protected_files.add(details_of(original_).origins, "the source");
  const std::span own_files = std::span(report().files).subspan(plan_.has_mmproj ? 1 : 0);
  superseded_by(own_files, job_.destination, plan_.stem, *job_.format.format, protected_files).remove_around(commit);
}

bool Conversion::has_mmproj_apart() const {
  return plan_.has_mmproj && !same_file(folder_of(job_.source.mmproj), folder_of(job_.destination));
}

void Conversion::prepare(Staging& staging) const {
  staging.withhold(privacy_.of_folder());
  if (plan_.has_mmproj) staging.always_switch();
}

void Conversion::write_files() {
  progress(0);
  if (!has_mmproj_apart()) return write_from(0, [this](const Commit& commit) { supersede(commit); });

  // No rename spans two folders. So the mmproj is committed when all is written, and is taken back if the model's
  // commit then fails.
  const std::string path = follow_links(job_.source.mmproj);
  FileSink mmproj(job_.source.mmproj, {.sync = job_.write.sync, .withheld = withheld(0)});
  fill_and_report(0, &mmproj);
  write_from(1, [&](const Commit& commit) {
    Superseded old;
    if (path_exists(path)) old.overriding = {path};
    old.remove_around([&] {
      mmproj.commit();
      try {
        supersede(commit);
      } catch (...) {
        remove_tree(path);
        throw;
      }
    });
  });
}

void Conversion::write_from(size_t first, const std::function<void(const Commit&)>& run_commit) {
  if (!job_.to_folder() && files().size() == first + 1) {
    FileSink sink(job_.destination, {.sync = job_.write.sync, .withheld = withheld(first)});
    fill_and_report(first, &sink);
    return run_commit([&] { sink.commit(); });
  }
  const bool replaces =
      (!job_.to_folder() && path_exists(job_.destination)) ||
      std::ranges::any_of(report().files, [](const Report::File& file) { return path_exists(file.path); });
  Staging staging(job_.destination, staging_kind(), job_.write.sync || replaces);
  prepare(staging);
  for (size_t i = first; i < files().size(); ++i) {
    const std::unique_ptr<Sink> sink = staging.add(files()[i].name, withheld(i));
    fill_and_report(i, sink.get());
    sink->commit();
  }
  run_commit([&] { staging.commit(); });
}

void Conversion::write_to(Sink& sink) {
  fill_and_report(0, &sink);
  sink.commit();
}

void Conversion::dry_run() {
  for (size_t i = 0; job_.write.report && i < files().size(); ++i) fill_and_report(i, nullptr);
}

void Conversion::fill_and_report(size_t index, Sink* sink) {
  const auto on_progress = [this](uint64_t done) { progress(done); };
  const Written written = fill_file(index, sink, on_progress, job_.write.on_warning);
  plan_.report.files[index].size = written.size;
  for (const auto& [name, error] : written.errors) plan_.report.tensors[positions_.at(name)].error = error;
  done_ += files()[index].layout.data_size();
  progress(0);
}

Conversion::Written Conversion::fill_file(size_t index, Sink* sink, std::function<void(uint64_t done)> on_progress,
                                          const WarningHandler& on_warning) const {
  const WriteOptions& options = job_.write;
  DiscardingSink discarding;
  Sink& output = sink != nullptr ? *sink : discarding;
  const Layout& layout = files()[index].layout;
  const FillResult result = fill(
      layout, output, {.threads = options.threads, .on_progress = std::move(on_progress), .verify = options.verify});
  refuse_lost_values(layout, result, {options.allow_inexact, on_warning});
  output.flush();
  return {result.size, options.report ? errors_of(layout, result) : Errors()};
}

void Conversion::progress(uint64_t done_in_file) const {
  if (job_.write.on_progress) job_.write.on_progress({done_ + done_in_file, total_});
}

}  // namespace ferry
