#include "open/formats.h"

#include <algorithm>

#include "base/fail.h"
#include "formats/coreml/coreml.h"
#include "formats/gguf/gguf.h"
#include "formats/numpy/numpy.h"
#include "formats/pytorch/pytorch.h"
#include "formats/safetensors/safetensors.h"
#include "formats/sbs/sbs.h"
#include "formats/shard_index/shard_index.h"
#include "formats/tiff/tiff.h"
#include "io/sources.h"
#include "open/diagnose.h"
#include "targets/sbs/models.h"

namespace ferry {
namespace {

Archive open_zip(const OpenContext& context) {
  const zip::Listing listing = zip::list_members(context.source, context.options);
  if (listing.has_neighbours) {
    const bool is_distributed = lower_case(context.file_name).ends_with(".distcp");
    inexact(context.options, "{}: it holds several zip archives end to end, and only the last is read; {}",
            printable(context.source->name()),
            is_distributed ? pytorch::kDistributedAdvice : "save each to a file of its own");
  }
  return pytorch::is_checkpoint(listing) ? pytorch::open_zip(context, listing) : numpy::open_npz(context, listing);
}

constexpr Format kZip{.name = "zip", .probe = zip::starts_archive, .open = open_zip};

Archive open_sbs(const OpenContext& context) {
  Archive archive = sbs::kFormat.open(context);
  restore_sbs_shapes(archive);
  return archive;
}

// It stands ahead of the format itself, which knows no model.
constexpr Format kSbsWithShapes{
    .name = "sbs", .probe = [](std::string_view head) { return sbs::kFormat.probe(head); }, .open = open_sbs};

// A TIFF's first pixel can look like the brace of a safetensors header, whose
// length can look like zip's signature, or like a brace.
constexpr const Format* kFormats[] = {
    &gguf::kFormat, &kSbsWithShapes,       &sbs::kFormat, &numpy::kNpy,          &numpy::kNpz,     &pytorch::kLegacy,
    &tiff::kFormat, &safetensors::kFormat, &kZip,         &shard_index::kFormat, &coreml::kFormat,
};

}  // namespace

std::span<const Format* const> all_formats() { return kFormats; }

const Format& detect_format(const Source& source) { return detect_format(source, kFormats); }

const Format& detect_format(const Source& source, std::span<const Format* const> candidates) {
  const std::string head = read_string(source, 0, std::min<uint64_t>(source.size(), kProbeBytes));
  for (const Format* format : candidates) {
    if (format == &coreml::kFormat && is_foreign_protobuf(head)) continue;
    if (format->probe != nullptr && format->probe(head)) return *format;
  }
  fail_unrecognized(source, head);
}

const Format& output_format(std::string_view to, std::string_view path) {
  if (to.empty() && path.ends_with('/')) return safetensors::kFormat;
  const std::string_view wanted = to.empty() ? path : to;
  const std::string ending = lower_case(wanted.substr(wanted.rfind('.') + 1));
  const bool is_tiff = ending == "tif" || ending == "geotiff" || ending == "cog";
  std::string names;
  for (const Format* format : kFormats) {
    if (format->plan == nullptr) continue;
    if (format->name == (is_tiff ? "tiff" : ending) && (!to.empty() || ending.size() < path.size())) return *format;
    (names += names.empty() ? "" : ", ") += format->name;
  }
  if (!to.empty())
    fail<std::invalid_argument>("{} is not a format that can be written; --to takes {}", quote(to), names);
  if (path.empty()) fail<std::invalid_argument>("name the output's format with --to: {}", names);
  fail<std::invalid_argument>(
      "the ending of {} names no format; end it in one of {}, or in / for a folder, or use --to", quote(path), names);
}

}  // namespace ferry
