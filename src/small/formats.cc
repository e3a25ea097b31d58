// Takes the place of open/formats.cc. A format that is left out keeps its probe and its turn, so that no file is
// taken for another format than in the full library.
#include "open/formats.h"
#include "formats/coreml/detect.h"
#include "formats/gguf/gguf.h"
#include "formats/numpy/numpy.h"
#include "formats/pytorch/detect.h"
#include "formats/pytorch/pytorch.h"
#include "formats/safetensors/safetensors.h"
#include "formats/sbs/detect.h"
#include "formats/shard_index/shard_index.h"
#include "formats/tiff/detect.h"
#include "open/diagnose.h"
#include "small/left_out.h"
#include "tensor/archive_details.h"

namespace ferry {
namespace {

constexpr std::string_view kSbsFiles = "gemma.cpp's SBS files";
constexpr std::string_view kPyTorchFiles = "PyTorch checkpoints";
constexpr std::string_view kTiffFiles = "TIFF images";
constexpr std::string_view kCoreMlFiles = "Core ML models";

template <const std::string_view& kWhat>
Archive refuse_file(const OpenContext& context) {
  fail_as_left_out(context.source->name(), kWhat, kConvertFirst);
}

std::optional<Archive> refuse_core_ml_folder(const FolderContext& context) {
  if (coreml::find_package_program(context.folder, context.options.limits) || coreml::is_compiled_model(context.folder))
    fail_as_left_out(context.folder.name(), kCoreMlFiles, kConvertFirst);
  return std::nullopt;
}

constexpr Format kNoSbs{.name = "sbs", .probe = sbs::starts_sbs, .open = refuse_file<kSbsFiles>};
constexpr Format kNoPyTorch{.name = "pytorch", .probe = pytorch::starts_legacy, .open = refuse_file<kPyTorchFiles>};
constexpr Format kNoTiff{.name = "tiff", .probe = tiff::starts_tiff, .open = refuse_file<kTiffFiles>};
constexpr Format kNoCoreMl{.name = "coreml",
                           .probe = coreml::starts_program,
                           .open = refuse_file<kCoreMlFiles>,
                           .open_folder = refuse_core_ml_folder};

// The rows have only the members that `open` and `describe` read.
constexpr FormatRow kSmallRows[] = {
    {.format = &gguf::kFormat},
    {.format = &kNoSbs},
    {.format = &numpy::kNpy, .bf16_note = numpy::kBf16Note},
    {.format = &numpy::kNpz,
     .after_open = [](Archive& archive) { edit_details(archive).skips_no_tensors = true; },
     .is_checkpoint = true,
     .bf16_note = numpy::kBf16Note},
    {.format = &kNoPyTorch},
    {.format = &kNoTiff},
    {.format = &safetensors::kFormat, .is_checkpoint = true},
    {.format = &kZipFormat},
    {.format = &shard_index::kFormat},
    {.format = &kNoCoreMl, .is_foreign = is_foreign_protobuf},
};

}  // namespace

std::span<const FormatRow> all_formats() { return kSmallRows; }

Archive pytorch::open_zip(const OpenContext& context, const zip::Listing& /*listing*/) {
  return refuse_file<kPyTorchFiles>(context);
}

}  // namespace ferry
