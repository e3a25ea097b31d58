// Finds the registry's row for a source or an archive.
#include <algorithm>

#include "base/fail.h"
#include "formats/numpy/numpy.h"
#include "formats/pytorch/detect.h"
#include "formats/pytorch/pytorch.h"
#include "io/sources.h"
#include "open/diagnose.h"
#include "open/formats.h"

namespace ferry {
namespace {

// A zip archive is either a PyTorch checkpoint or an NPZ. The returned Archive has that format's name, and not "zip".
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

constexpr Format kNoFormat{.name = ""};
}  // namespace

constexpr Format kZipFormat{.name = "zip", .probe = zip::starts_archive, .open = open_zip};

const FormatRow& row_of(const Archive& archive) {
  static constexpr FormatRow kDefaults{.format = &kNoFormat};
  const std::span<const FormatRow> rows = all_formats();
  const auto row = std::ranges::find(rows, archive.format, [](const FormatRow& one) { return one.format->name; });
  return row != rows.end() ? *row : kDefaults;
}

const Format& detect_format(const Source& source, std::span<const FormatRow> candidates) {
  const std::string head = read_string(source, 0, std::min<uint64_t>(source.size(), kProbeBytes));
  for (const FormatRow& row : candidates) {
    if (row.is_foreign != nullptr && row.is_foreign(head)) continue;
    if (row.format->probe != nullptr && row.format->probe(head)) return *row.format;
  }
  fail_unrecognized(source, head);
}

}  // namespace ferry
