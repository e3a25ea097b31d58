// One conversion on several machines. Every process makes the same plan, and names it by a fingerprint of the source's
// version, the options and the plan. Workers write files into a staging folder of that name, so a worker that outlives
// its job cannot add to another job's output. The leader then moves all files into place.
#include "tensorferry/divided.h"
#include "io/paths.h"

#include "base/fail.h"
#include "base/workers.h"
#include "convert/conversion.h"
#include "open/fingerprint.h"
#include "tensorferry/load.h"
#include "tensorferry/runtime.h"

namespace ferry {
namespace {

void add_archive(const Archive& archive, Fingerprint& print) {
  print.add_version(archive.version);
  for (const std::string& file : archive.files) print.add(normal_path(file));
  for (const Tensor& tensor : archive.tensors)
    print.add(tensor.name(), format_shape(tensor.shape()), tensor.encoding().name());
  for (const Attachment& file : archive.attachments) {
    print.add(file.name);
    const std::shared_ptr<const Source> source = file.open();
    source->data() != nullptr ? print.add_bytes({source->data(), source->size()})
                              : print.add_version(source->version());
  }
}

// Adds the options that affect the bytes of the output. The other options matter only through the planned files, which
// `add_plan` adds, or through `add_metadata`.
void add_options(const ConvertOptions& options, const std::string& destination, Fingerprint& print) {
  const OpenOptions opening{options.limits};
  for (const std::string& path : {options.imatrix, options.calibration, options.tensor_type_file}) {
    if (!path.empty()) print.add_version(open_source(path, opening)->version());
  }
  print.add(options.calibration.empty());  // One file gives different bytes as --imatrix and as --calibration.
  for (const Tensor& entry : options.importance) {
    print.add(entry.name());
    print.add_bytes(std::as_bytes(std::span<const float>(entry.to_vector<float>())));
  }
  if (!options.lora.empty()) add_archive(open_adapter(options.lora, opening), print);
  if (!options.mmproj.empty() && destination.ends_with('/')) add_archive(open(options.mmproj, opening), print);
  for (const auto* texts : {&options.include, &options.exclude, &options.include_weights, &options.exclude_weights,
                            &options.strip_prefix, &options.remove_metadata}) {
    print.add(texts->size());
    for (const std::string& text : *texts) print.add(text);
  }
  for (const auto* renames : {&options.rename, &options.rename_regex}) {
    print.add(renames->size());
    for (const Rename& rename : *renames) print.add(rename.from, rename.to);
  }
  for (const uint32_t layer : options.prune_layers) print.add(layer);
  const CogOptions& cog = options.cog;
  print.add(options.dtype ? dtype_name(*options.dtype) : "", options.quantize, options.fit, options.pure,
            options.double_quant, options.compress, options.raw, options.allow_inexact, options.verify, cog.compression,
            cog.compression_level.value_or(0), cog.predictor.value_or(0), cog.tile_size.value_or(0),
            cog.overviews.value_or(UINT32_MAX), cog.resampling ? static_cast<int>(*cog.resampling) : -1, cog.bigtiff);
}

// The files that the metadata comes from have been read, so their contents stand in for their versions.
void add_metadata(const UserMetadata& metadata, Fingerprint& print) {
  print.add(metadata.edits.size(), metadata.templates.size());
  for (const MetadataEdit& edit : metadata.edits)
    print.add(edit.key, edit.text, edit.type, edit.value ? edit.value->type_name() + edit.value->to_json() : "");
  for (const auto& [name, text] : metadata.templates) print.add(name, text);
}

void add_plan(const Conversion& conversion, Fingerprint& print) {
  for (const OutputFile& file : conversion.files()) {
    print.add(file.name, file.layout.size());
    for (const OutputTensor& tensor : file.layout.tensors)
      print.add(tensor.name(), format_shape(tensor.source.shape()), tensor.source.encoding().name(),
                tensor.encoding.name());
  }
}

// Returns the size of a file that a worker has finished, or nothing if the file is absent or has been truncated.
std::optional<uint64_t> finished_size(const SharedStaging& shared, const OutputFile& file) {
  const std::optional<uint64_t> size = shared.size_of(file.name);
  const bool is_planned = !file.layout.compress && !file.layout.pack;
  return size && is_planned && *size < file.layout.size() ? std::nullopt : size;
}

}  // namespace

struct DividedConversion::State {
  State(Archive archive, const std::string& destination, const ConvertOptions& options)
      : source(std::move(archive)),
        conversion(std::move(plan_conversions(source, check_job_set(options, destination)).front())) {
    if (conversion.has_mmproj_apart())
      throw std::invalid_argument("in a divided conversion, the mmproj must go into the model's folder");
    fingerprint.add(version());
    add_archive(source, fingerprint);
    add_options(options, conversion.job().destination, fingerprint);
    add_metadata(conversion.job().translate.metadata, fingerprint);
    add_plan(conversion, fingerprint);
  }

  SharedStaging shared() const { return {conversion.job().destination, conversion.staging_kind(), fingerprint.text()}; }

  const Archive source;
  const Conversion conversion;
  Fingerprint fingerprint;
  std::optional<Staging> staging;  // Only the leader has it.
};

DividedConversion::DividedConversion(const Archive& source, const std::string& destination,
                                     const ConvertOptions& options) {
  check_output_path(destination);
  if (options.dry_run) throw std::invalid_argument("a dry run writes no parts; use convert for it");
  if (asks_for_set(options, destination)) {
    throw std::invalid_argument(
        "a conversion on a cluster writes one type, so it takes no set and no {quant}; run one for each type");
  }
  const PollScope scope(options.poll);
  state_ = std::make_unique<State>(source, destination, options);
}

DividedConversion::~DividedConversion() = default;

const Report& DividedConversion::plan() const { return state_->conversion.report(); }

std::vector<DividedConversion::Part> DividedConversion::begin() {
  const Conversion& conversion = state_->conversion;
  conversion.check_destination();
  state_->staging.emplace(conversion.job().destination, conversion.staging_kind(), true,
                          Staging::Shared{state_->fingerprint.text(), state_->fingerprint.is_certain()});
  conversion.prepare(*state_->staging);
  const SharedStaging shared = state_->shared();
  std::vector<Part> parts;
  for (size_t i = 0; i < conversion.files().size(); ++i) {
    const OutputFile& file = conversion.files()[i];
    if (conversion.holds_weights(i))
      parts.push_back({i, file.layout.data_size(), finished_size(shared, file).has_value()});
  }
  return parts;
}

DividedConversion::Outcome DividedConversion::write(size_t index, const std::function<void()>& poll) const {
  const Conversion& conversion = state_->conversion;
  if (index >= conversion.files().size() || !conversion.holds_weights(index))
    fail<std::invalid_argument>("the conversion has no part {}", index);
  const SharedStaging shared = state_->shared();
  const auto check = [&] {
    if (poll) poll();
    if (shared.exists()) return;
    fail<Error>(
        "{} does not hold this job: it has ended, or this machine does not share that file system, or sees another "
        "version of the source or of tensorferry",
        printable(shared.folder()));
  };
  check();

  const OutputFile& file = conversion.files()[index];
  const std::unique_ptr<Sink> sink =
      finished_size(shared, file) ? nullptr : shared.add(file.name, conversion.withheld(index));
  Outcome outcome;
  if (!sink && !conversion.job().write.report) return outcome;
  const auto keep = [&](const std::string& message) { outcome.warnings.push_back(message); };
  const auto on_progress = [&](uint64_t /*done*/) { check(); };
  outcome.errors = conversion.fill_file(index, sink.get(), on_progress, keep).errors;
  if (sink) sink->commit();
  return outcome;
}

Report DividedConversion::commit() {
  if (!state_->staging) throw std::invalid_argument("only the one that began the conversion can commit it");
  const PollScope scope(state_->conversion.job().source.poll);
  const Conversion& conversion = state_->conversion;
  const SharedStaging shared = state_->shared();
  Report report = conversion.report();
  for (size_t i = 0; i < report.files.size(); ++i) {
    if (!conversion.holds_weights(i)) continue;
    const std::optional<uint64_t> size = finished_size(shared, conversion.files()[i]);
    if (!size)
      fail<Error>("{} has not been written, or this machine does not see it yet", printable(report.files[i].path));
    report.files[i].size = *size;
  }
  for (size_t i = 0; i < report.files.size(); ++i) {
    const std::string& name = conversion.files()[i].name;
    if (conversion.holds_weights(i)) {
      state_->staging->add_finished(name);
      continue;
    }
    const std::unique_ptr<Sink> sink = state_->staging->add(name, conversion.withheld(i));
    report.files[i].size = conversion.fill_file(i, sink.get(), {}, {}).size;
    sink->commit();
  }
  conversion.superseded().remove_around([&] { state_->staging->commit(); });
  state_->staging.reset();
  return report;
}

void DividedConversion::abandon() { state_->staging.reset(); }

}  // namespace ferry
