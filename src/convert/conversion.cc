#include "convert/conversion.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/limits.h"
#include "convert/select.h"
#include "engine/losses.h"
#include "formats/tiff/tiff.h"
#include "io/file_sink.h"
#include "io/paths.h"
#include "open/formats.h"
#include "targets/quantization.h"
#include "tensor/archive_details.h"
#include "tensorferry/detail/frontend.h"
#include "transform/renaming.h"

namespace ferry {
namespace {

namespace fs = std::filesystem;

void check_options(const Format& format, const ConvertOptions& options) {
  using Wrong = std::invalid_argument;
  if (options.dtype) {
    check_whole_file_dtype(*options.dtype);
    if (!format.holds(*options.dtype))
      fail<Wrong>("{} cannot hold {}; choose another --dtype or format", format.name, dtype_name(*options.dtype));
  }
  check_quantize_options(format, options);
  check_path(options.lora);
  if (!options.lora.empty() && options.parts) fail<Wrong>("--lora merges into whole weights, so leave out --parts");
  if ((options.max_shard_size != 0 || options.keep_split) && !format.shards) {
    fail<Wrong>("{} has no shards; {} is for safetensors and gguf", format.name,
                options.keep_split ? "--keep-split" : "--max-shard-size");
  }
  if (options.max_shard_size != 0 && options.keep_split) fail<Wrong>("give --keep-split or --max-shard-size, not both");
  if (options.compress && format.tiles) fail<Wrong>("for a GeoTIFF, name the codec with --compression");
  if (options.compress && !format.compresses) fail<Wrong>("{} has no compression; --compress is for npz", format.name);
  if (!format.tiles && options.cog != CogOptions())
    fail<Wrong>("the options for tiles, overviews and their compression are for GeoTIFF, not {}", format.name);
  tiff::check_options(options.cog);
  const Renaming renaming(options);  // It checks its patterns.
  if (std::ranges::count(options.metadata, "", &MetadataEdit::key) != 0) fail<Wrong>("--metadata needs a key");
}

Report::Difference difference_of(const Deviation& deviation, uint64_t count) {
  if (deviation.lost != 0) return {HUGE_VAL, HUGE_VAL, HUGE_VAL};
  return {deviation.rmse(count), deviation.relative(), deviation.largest_error};
}

Conversion::Errors errors_of(const Layout& layout, const FillResult& result) {
  Conversion::Errors errors;
  for (size_t i = 0; i < layout.tensors.size(); ++i) {
    const OutputTensor& tensor = layout.tensors[i];
    if (const MultipartTensor* whole = tensor.part_of.get();
        whole != nullptr && whole->deviation && !tensor.is_dependent) {
      errors.emplace_back(whole->source.name(), difference_of(whole->deviation(), whole->source.size()));
    } else if (tensor.encoding != tensor.source.encoding()) {
      errors.emplace_back(tensor.name(), difference_of(result.tensors[i].deviation, tensor.source.size()));
    }
  }
  return errors;
}

}  // namespace

const Format& checked_format(const ConvertOptions& options, const std::string& destination) {
  const Format& format = output_format(options.to, destination);
  check_options(format, options);
  return format;
}

void check_output_path(const std::string& destination) {
  if (destination.empty() || destination == "-" || destination.find('\0') != std::string::npos)
    fail<std::invalid_argument>("{} is not a path to write to", quote(destination));
  if (is_url(destination))
    fail<std::invalid_argument>("{} is a URL, and those are only read; write to a path",
                                quote(without_secrets(destination)));
}

Conversion::Conversion(const Archive& source, const std::string& destination, const ConvertOptions& options)
    : original_(source),
      destination_(destination),
      format_(checked_format(options, destination)),
      translation_(translate(source, format_, options, is_folder_output())),
      source_(translation_ ? translation_->archive : source),
      options_(translation_ ? translation_->options : options),
      privacy_(source_) {
  plan();
  check_size();
}

void Conversion::check_destination() const {
  if (is_folder_output()) check_folder_destination(destination_);
  const ProtectedFiles inputs = inputs_of(source_, original_, options_);
  inputs.refuse(destination_);
  for (const Report::File& file : report_.files) {
    inputs.refuse(file.path);
    if (!is_folder_output()) check_replaceable(file.path);
  }
  if (&format_ == &tiff::kFormat && !is_folder_output())
    tiff::check_destination(files_[0].layout, destination_, options_);
}

void Conversion::supersede(const std::function<void()>& commit) const {
  if (is_folder_output()) return commit();
  superseded().remove_around(commit);
}

Superseded Conversion::superseded() const {
  ProtectedFiles inputs = inputs_of(source_, original_, options_);
  inputs.add(details_of(original_).origins, "the source");
  return superseded_by(report_, destination_, stem_, format_, inputs);
}

void Conversion::write_files() {
  progress(0);
  if (!is_staged()) {
    FileSink sink(destination_, {.sync = options_.sync, .withheld = withheld(0)});
    run(0, &sink);
    return supersede([&] { sink.commit(); });
  }
  const bool replaces =
      (!is_folder_output() && path_exists(destination_)) ||
      std::ranges::any_of(report_.files, [](const Report::File& file) { return path_exists(file.path); });
  Staging staging(destination_, staging_kind(), options_.sync || replaces);
  staging.withhold(privacy_.of_folder());
  for (size_t i = 0; i < files_.size(); ++i) write(i, *staging.add(files_[i].name, withheld(i)));
  supersede([&] { staging.commit(); });
}

void Conversion::rehearse() {
  for (size_t i = 0; options_.report && i < files_.size(); ++i) run(i, nullptr);
}

void Conversion::write(size_t index, Sink& sink) {
  run(index, &sink);
  sink.commit();
}

void Conversion::run(size_t index, Sink* sink) {
  const Written written = fill_file(
      index, sink, [this](uint64_t done) { progress(done); }, options_.on_warning);
  report_.files[index].size = written.size;
  for (const auto& [name, error] : written.errors) report_.tensors[positions_.at(name)].error = error;
  done_ += files_[index].layout.data_size();
  progress(0);
}

Conversion::Written Conversion::fill_file(size_t index, Sink* sink, std::function<void(uint64_t done)> on_progress,
                                          const WarningHandler& on_warning) const {
  DiscardingSink discarding;
  Sink& output = sink != nullptr ? *sink : discarding;
  const Layout& layout = files_[index].layout;
  const FillResult result = fill(
      layout, output, {.threads = options_.threads, .on_progress = std::move(on_progress), .verify = options_.verify});
  refuse_lost_values(layout, result, {options_.allow_inexact, on_warning});
  output.flush();
  return {result.size, options_.report ? errors_of(layout, result) : Errors()};
}

const Attachment* Conversion::embedded() const {
  if (format_.embeds == nullptr) return nullptr;
  const auto found = std::ranges::find_if(attachments_, format_.embeds, &Attachment::name);
  return found == attachments_.end() ? nullptr : &*found;
}

// The parts of a whole are one entry.
void Conversion::list_tensors(std::span<const OutputTensor> tensors) {
  const MultipartTensor* last = nullptr;
  for (const OutputTensor& tensor : tensors) {
    const MultipartTensor* whole = tensor.part_of.get();
    if (std::exchange(last, whole) != whole || whole == nullptr) {
      const Tensor& source = whole != nullptr ? whole->source : tensor.source;
      if (options_.report) positions_.emplace(source.name(), report_.tensors.size());
      report_.tensors.push_back({source.name(), source.shape(), source.encoding(),
                                 whole != nullptr ? whole->encoding : tensor.encoding, 0, tensor.fallback_from});
    }
    report_.tensors.back().nbytes += tensor.nbytes();
  }
}

void Conversion::plan() {
  Selection selection = select(source_, format_, options_, is_folder_output());
  attachments_ = std::move(selection.attachments);
  if (is_folder_output()) attachments_ = for_new_weights(std::move(attachments_), options_.limits);
  report_.format = format_.name;
  list_tensors(selection.tensors);
  // transformers wants to know the framework of a folder's weights.
  if (is_folder_output() && format_.name == "safetensors" && selection.metadata.find("format") == nullptr) {
    selection.metadata.set("format", "pt");
  }

  const std::string extension = fmt::format(".{}", format_.name);
  const std::string name =
      is_folder_output() ? std::string(folder_stem(original_)) + extension : fs::path(destination_).filename().string();
  stem_ = name.substr(0, name.size() - (lower_case(name).ends_with(extension) ? extension.size() : 0));
  files_ = format_.plan({std::move(selection.tensors), selection.metadata, stem_, options_, embedded()});
  if (files_.size() == 1) files_[0].name = name;
  if (files_.size() > 1 && is_folder_output() && !may_have_shards(stem_))
    inexact(options_, "the library that loads {} takes no shards; leave out --max-shard-size", name);
  plan_attachments();

  for (const OutputFile& file : files_) {
    const std::string path = is_staged() ? (fs::path(destination_).parent_path() / file.name).string() : destination_;
    report_.files.push_back({path, file.layout.size()});
    total_ = saturating_add(total_, file.layout.data_size());
  }
}

// An attachment is copied as a file that holds one tensor of bytes.
void Conversion::plan_attachments() {
  std::vector<std::string> left_out;
  std::vector<OutputFile> copies;
  for (const Attachment& attachment : attachments_) {
    const std::string& name = attachment.name;
    if (&attachment == embedded()) continue;
    if (!is_folder_output() || std::ranges::count(files_, name, &OutputFile::name) != 0) {
      left_out.push_back(name);
      continue;
    }
    if (path_inside("", name) != name || name == "." || name.ends_with('/'))
      fail<std::invalid_argument>("the name of the attachment {} is not a plain path inside a folder", quote(name));
    try {
      copies.push_back({name, layout_with_header({}, {bytes_tensor(name, attachment.open())})});
    } catch (const RemoteError& error) {
      if (error.status() != 401 && error.status() != 403) throw;
      inexact(options_, "{}; the folder would lack that file", error.what());
    }
  }
  files_.insert(files_.begin(), copies.begin(), copies.end());
  copies_ = copies.size();
  if (!source_.unread_files.empty()) {
    warn(options_.on_warning, "these are in the source's folder, and are left out: {}",
         quote_some(source_.unread_files));
  }
  if (!left_out.empty())
    warn(options_.on_warning, "only a folder can carry these files, so they are left out: {}", quote_some(left_out));
}

void Conversion::check_size() const {
  if (details_of(source_).stored_size == 0) return;
  uint64_t size = 0;
  for (const Report::File& file : report_.files) size = saturating_add(size, file.size);
  check_expansion(options_.limits, destination_.empty() ? "the output" : destination_, details_of(source_).stored_size,
                  size);
}

void Conversion::progress(uint64_t done_in_file) const {
  if (options_.on_progress) options_.on_progress({done_ + done_in_file, total_});
}

}  // namespace ferry
