// The rows of the registry, and the questions that only a conversion asks of them.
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
#include "open/diagnose.h"
#include "targets/gguf/diffusion_target.h"
#include "targets/gguf/editor.h"
#include "targets/gguf/target.h"
#include "targets/safetensors/editor.h"
#include "targets/safetensors/target.h"
#include "targets/sbs/target.h"
#include "targets/tiff/target.h"
#include "tensor/archive_details.h"
#include "tensorferry/detail/frontend.h"

namespace ferry {
namespace {

constexpr Target kPlainTarget;

constexpr std::string_view kTiffSynonyms[] = {"tif", "geotiff", "cog"};

// These two are each a `FormatRow::stores_shape_as`. SBS stores only matrices, and its older files store no shapes at
// all.
bool sbs_stores(const Shape& shape, const Shape& stored) { return shape.size() != 2 || stored.size() == 1; }
// TIFF stores a matrix as an image of one band.
bool tiff_stores(const Shape& shape, const Shape& stored) {
  return shape.size() == 2 && stored == Shape{1, shape[0], shape[1]};
}

// Files are probed in this order, which matters. A TIFF's first pixel can look like the "{" that opens a safetensors
// header, so TIFF comes before safetensors. The header length that starts a safetensors file can look like zip's
// signature or like the "{" of a shard index, so safetensors comes before those.
constexpr FormatRow kRows[] = {
    {.format = &gguf::kFormat,
     .target = &gguf::kTarget,
     .model = &gguf::kModelFormat,
     .diffusion_target = &gguf::kDiffusionTarget,
     .editor = &gguf::kEditor,
     .before_export = gguf::drop_shape_keys},
    {.format = &sbs::kFormat,
     .target = &sbs::kTarget,
     .model = &sbs::kModelFormat,
     .after_open = sbs::restore_known_shapes,
     .stores_shape_as = sbs_stores,
     .name_separators = "_"},
    {.format = &numpy::kNpy, .target = &kPlainTarget, .is_nameless = true, .bf16_note = numpy::kBf16Note},
    {.format = &numpy::kNpz,
     .target = &kPlainTarget,
     .after_open = [](Archive& archive) { edit_details(archive).skips_no_tensors = true; },
     .is_checkpoint = true,
     .bf16_note = numpy::kBf16Note},
    {.format = &pytorch::kLegacy, .is_checkpoint = true, .has_run_settings = true},
    {.format = &tiff::kFormat,
     .target = &tiff::kTarget,
     .synonyms = kTiffSynonyms,
     .is_raster = true,
     .is_nameless = true,
     .stores_shape_as = tiff_stores},
    {.format = &safetensors::kFormat,
     .target = &safetensors::kTarget,
     .editor = &safetensors::kEditor,
     .is_checkpoint = true},
    {.format = &kZipFormat},
    {.format = &shard_index::kFormat},
    {.format = &coreml::kFormat, .is_foreign = is_foreign_protobuf},
};

}  // namespace

std::span<const FormatRow> all_formats() { return kRows; }

bool is_runtime_model(const Archive& archive) {
  const ModelFormat* model = row_of(archive).model;
  return model != nullptr && model->is_model != nullptr && model->is_model(archive);
}

const FormatRow& output_format(std::string_view to, std::string_view path) {
  if (to.empty() && path.ends_with('/')) to = safetensors::kFormat.name;
  const std::string_view wanted = to.empty() ? path : to;
  const std::string ending = lower_case(wanted.substr(wanted.rfind('.') + 1));
  std::string names;
  for (const FormatRow& row : kRows) {
    if (row.target == nullptr) continue;
    const bool matches = row.format->name == ending || std::ranges::count(row.synonyms, ending) != 0;
    if (matches && (!to.empty() || ending.size() < path.size())) return row;
    (names += names.empty() ? "" : ", ") += row.format->name;
  }
  if (!to.empty())
    fail<std::invalid_argument>("{} is not a format that can be written; --to takes {}", quote(to), names);
  if (path.empty()) fail<std::invalid_argument>("name the output's format with --to: {}", names);
  fail<std::invalid_argument>(
      "the ending of {} names no format; end it in one of {}, or in / for a folder, or use --to", quote(path), names);
}

std::vector<std::string> quantize_names(std::string_view format) {
  return output_format(format, "").target->quantizer->names();
}

}  // namespace ferry
