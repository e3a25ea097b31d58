// The fifth stage of a conversion. The format lays out the files that hold tensors. An attachment is planned as a file
// that holds one tensor of bytes, so that the engine copies it like any other.
#include <algorithm>

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/limits.h"
#include "convert/destination.h"
#include "convert/stages.h"
#include "io/paths.h"
#include "tensor/archive_details.h"

namespace ferry {
namespace {

// Returns the report's entry for each tensor. A quantized layer that is written as several tensors, such as codes and
// scales, gets one entry.
std::vector<Report::Entry> report_entries(std::span<const OutputTensor> tensors) {
  std::vector<Report::Entry> entries;
  entries.reserve(tensors.size());
  const MultipartTensor* last = nullptr;
  for (const OutputTensor& tensor : tensors) {
    const MultipartTensor* whole = tensor.part_of.get();
    if (std::exchange(last, whole) != whole || whole == nullptr) {
      const Tensor& source = whole != nullptr ? whole->source : tensor.source;
      entries.push_back({source.name(), source.shape(), source.encoding(),
                         whole != nullptr ? whole->encoding : tensor.encoding, 0, tensor.fallback_from});
    }
    entries.back().nbytes += tensor.nbytes();
  }
  return entries;
}

// Removes from the list the first attachment that the format holds inside its own file, and returns it.
std::optional<Attachment> take_embedded(std::vector<Attachment>& attachments, const Format& format) {
  if (format.embeds == nullptr) return std::nullopt;
  const auto found = std::ranges::find_if(attachments, format.embeds, &Attachment::name);
  if (found == attachments.end()) return std::nullopt;
  Attachment embedded = *found;
  attachments.erase(found);
  return embedded;
}

std::vector<OutputFile> plan_attachments(std::span<const Attachment> attachments, std::span<const OutputFile> weights,
                                         bool to_folder, const PlanOptions& options) {
  std::vector<std::string> left_out;
  std::vector<OutputFile> copies;
  for (const Attachment& attachment : attachments) {
    const std::string& name = attachment.name;
    if (!to_folder || std::ranges::count(weights, name, &OutputFile::name) != 0) {
      left_out.push_back(name);
      continue;
    }
    if (path_inside("", name) != name || name == "." || name.ends_with('/'))
      fail<std::invalid_argument>("the name of the attachment {} is not a plain path inside a folder", quote(name));
    try {
      copies.push_back({name, layout_with_header({}, {bytes_tensor(name, attachment.open())})});
    } catch (const RemoteError& error) {
      if (error.status() != 401 && error.status() != 403) throw;
      inexact(options, "{}; the folder would lack that file", error.what());
    }
  }
  if (!left_out.empty())
    warn(options.on_warning, "only a folder can carry these files, so they are left out: {}", quote_some(left_out));
  return copies;
}

}  // namespace

Plan plan_files(OutputContents output, Archive source, const Format& format, const std::string& destination,
                std::string_view folder_stem, const PlanOptions& options) {
  const bool to_folder = destination.ends_with('/');
  const std::string extension = fmt::format(".{}", format.name);
  const std::string name = to_folder ? std::string(folder_stem) + extension : file_name_of(destination);
  std::string stem = name.substr(0, name.size() - (lower_case(name).ends_with(extension) ? extension.size() : 0));
  Report report{std::string(format.name), report_entries(output.tensors), {}};

  const std::optional<Attachment> embedded = take_embedded(output.attachments, format);
  std::vector<OutputFile> files =
      format.plan({std::move(output.tensors), output.metadata, stem, options, embedded ? &*embedded : nullptr});
  if (files.size() == 1) files[0].name = name;
  if (files.size() > 1 && to_folder && !may_have_shards(stem))
    inexact(options, "the library that loads {} takes no shards; leave out --max-shard-size", name);
  if (!source.unread_files.empty())
    warn(options.on_warning, "these are in the source's folder, and are left out: {}", quote_some(source.unread_files));
  const std::vector<OutputFile> copies = plan_attachments(output.attachments, files, to_folder, options);
  files.insert(files.begin(), copies.begin(), copies.end());

  uint64_t size = 0;
  for (const OutputFile& file : files) {
    const bool is_alone = !to_folder && files.size() == 1;
    report.files.push_back(
        {is_alone ? destination : join_path(parent_path(destination), file.name), file.layout.size()});
    size = saturating_add(size, report.files.back().size);
  }
  if (const uint64_t stored_size = details_of(source).stored_size; stored_size != 0)
    check_expansion(options.limits, destination.empty() ? "the output" : destination, stored_size, size);
  return {std::move(source), std::move(files), copies.size(), std::move(stem), std::move(report)};
}

void add_mmproj(Plan& plan, Plan mmproj) {
  const Report::File& file = mmproj.report.files[0];
  for (const Report::File& other : plan.report.files) {
    if (real_path(other.path) == real_path(file.path))
      fail<std::invalid_argument>("--mmproj needs a path of its own, and the model goes to {}", quote(other.path));
  }
  plan.files.insert(plan.files.begin(), std::move(mmproj.files[0]));
  plan.report.files.insert(plan.report.files.begin(), file);
  std::ranges::move(mmproj.report.tensors, std::back_inserter(plan.report.tensors));
  plan.has_mmproj = true;
}

}  // namespace ferry
