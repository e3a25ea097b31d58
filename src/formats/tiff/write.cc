// Plans a COG: checks the tensors, and chooses the levels, the codec, the predictor and the resampling. The functions
// in cog.h then write the file.
#include "base/fail.h"
#include "base/limits.h"
#include "formats/tiff/cog.h"
#include "formats/tiff/tiff.h"
#include "raster/downsample.h"

namespace ferry {

Resampling parse_resampling(std::string_view name) {
  const std::string lower = lower_case(name);
  if (lower == "average") return Resampling::kAverage;
  if (lower == "nearest") return Resampling::kNearest;
  if (lower == "mode") return Resampling::kMode;
  fail<std::invalid_argument>("{} is not a way to resample; there are average, nearest and mode", quote(name));
}

namespace tiff {
namespace {

using Wrong = std::invalid_argument;

struct Codec {
  std::string_view name;
  Compression code;
  uint32_t usual_level;
  uint32_t top_level;
};

const Codec& codec_for(const CogOptions& options) {
  static constexpr Codec kCodecs[] = {{"deflate", kDeflate, 6, 12}, {"zstd", kZstd, 3, 22}, {"none", kNone, 0, 0}};
  const std::string name = options.compression.empty() ? "deflate" : lower_case(options.compression);
  const Codec* codec = std::ranges::find(kCodecs, name, &Codec::name);
  if (codec == std::end(kCodecs)) fail<Wrong>("--compression takes deflate, zstd or none, not {}", quote(name));
  return *codec;
}

// Requires one image and at most one mask, and puts the image first.
void check_tensors(std::vector<OutputTensor>& tensors) {
  if (tensors.size() == 2 && is_mask_name(tensors[0].name())) std::swap(tensors[0], tensors[1]);
  if (tensors.size() != 1 && !(tensors.size() == 2 && is_mask_name(tensors[1].name()))) {
    fail<UnsupportedError>(
        "a GeoTIFF holds one tensor and perhaps its \"mask\", and there are {}; pick them with --include",
        with_commas(tensors.size()));
  }
  const Shape& shape = tensors[0].source.shape();
  if ((shape.size() != 2 && shape.size() != 3) || tensors[0].nbytes() == 0 ||
      (shape.size() == 3 && shape[0] > 0xFFFF) || std::ranges::max(shape) > UINT32_MAX) {
    fail<UnsupportedError>(
        "tensor {} has shape {}; a GeoTIFF holds (band, height, width) or (height, width), with 1 to "
        "65,535 bands and at least one pixel",
        quote(tensors[0].name()), format_shape(shape));
  }
  if (tensors.size() == 1) return;
  const Shape plane(shape.end() - 2, shape.end());
  const Shape& of_mask = tensors[1].source.shape();
  if ((of_mask != plane && of_mask != Shape{1, plane[0], plane[1]}) || tensors[1].encoding != DType::kU8) {
    fail<UnsupportedError>("the mask is {} of shape {}, and must be bool or u8 of shape {}; --exclude it to do without",
                           tensors[1].source.encoding().name(), format_shape(of_mask), format_shape(plane));
  }
}

std::vector<raster::Grid> pyramid(raster::Grid grid, uint64_t side, std::optional<uint32_t> overviews) {
  grid.chunk = {side, side};
  std::vector<raster::Grid> levels{grid};
  while (std::max(grid.size.height, grid.size.width) > (overviews ? 1 : side) &&
         levels.size() <= overviews.value_or(64)) {
    grid.size = raster::halved(grid.size);
    levels.push_back(grid);
  }
  return levels;
}

// If a level is exactly one tile wide and over 512 rows tall, `rio cogeo validate` mistakes its tiles for strips and
// rejects the file.
bool looks_stripped(const raster::Grid& grid) { return grid.size.width == grid.chunk.width && grid.size.height > 512; }

std::vector<raster::Grid> plan_levels(const OutputTensor& image, const Metadata& metadata, const PlanOptions& options) {
  constexpr uint64_t kWidestInterleavedPixel = 16;  // Wider pixels would make tiles too large for memory.
  const Shape& shape = image.source.shape();
  const auto bands = static_cast<uint32_t>(shape.size() == 3 ? shape[0] : 1);
  const raster::Grid grid{bands,
                          {shape[shape.size() - 2], shape.back()},
                          {},
                          bands > 1 && image.encoding.nbytes(bands) > kWidestInterleavedPixel};
  // Refuses a shape that looks like (height, width, band), unless the metadata shows that the tensor came from a
  // raster.
  constexpr uint64_t kLeastPicture = 16;
  constexpr uint64_t kMostChannels = 32;
  const uint64_t shorter = std::min<uint64_t>(bands, grid.size.height);
  if (shorter >= kLeastPicture && grid.size.width <= std::min(shorter / 4, kMostChannels) &&
      metadata.find(key::kPhotometric) == nullptr) {
    inexact(options, "tensor {} makes {} of width {}; if its shape is (height, width, band), transpose it first",
            quote(image.name()), count_of(bands, "band"), grid.size.width);
  }

  std::vector<raster::Grid> levels;
  for (const uint32_t side : {512U, 256U, 384U}) {
    levels = pyramid(grid, options.cog.tile_size.value_or(side), options.cog.overviews);
    if (std::ranges::none_of(levels, looks_stripped)) break;
  }
  check_tile_count(options.limits, "the output", levels[0].count());
  return levels;
}

Predictor predictor_for(const CogPlan& plan, const CogOptions& options) {
  RowFormat rows = plan.rows;
  const bool is_integer = rows.type.format == kUnsigned || rows.type.format == kSigned;
  if (!options.predictor) {
    if (plan.compression == kNone || plan.tags.is_palette || is_packed(rows)) return kNoPredictor;
    // Older readers do not support the horizontal predictor on 64-bit integers.
    return rows.type.format == kFloat          ? kFloatPredictor
           : is_integer && rows.type.bits < 64 ? kHorizontalPredictor
                                               : kNoPredictor;
  }
  rows.predictor = static_cast<Predictor>(*options.predictor);
  if (!rows.allows_predictor()) {
    fail<Wrong>(
        "--predictor {} is not for {}", *options.predictor,
        is_packed(rows) ? fmt::format("samples of {} bits", rows.type.bits) : std::string(dtype_name(rows.dtype)));
  }
  return rows.predictor;
}

// Integers are written with the source's bit depth ("geo.bits"), such as 12 bits for u16, since viewers take the
// brightest value from the depth.
SampleType sample_type(const Metadata& metadata, DType dtype) {
  const SampleType whole = sample_type_for(dtype).value_or(SampleType());
  const SampleType narrow{whole.format, value_of<uint32_t>(metadata, key::kBits).value_or(whole.bits)};
  return (whole.format == kUnsigned || whole.format == kSigned) && dtype_for(narrow) == dtype ? narrow : whole;
}

// Whether a band has the metadata by which GDAL and Esri mark class labels.
bool is_thematic(const Metadata& metadata) {
  return std::ranges::any_of(metadata, [](const Metadata::Entry& entry) {
    const auto& [name, value] = entry;
    return name.starts_with("geo.band.") &&
           (name.find(".CATEGORY_") != name.npos || (name.ends_with(".LAYER_TYPE") && as_text(value) == "thematic"));
  });
}

// Chooses how overviews are made. Class labels in one band use the mode. Labels in several bands use the nearest pixel,
// since the bands' separate modes could combine to a colour that no pixel has.
void choose_resampling(CogPlan& plan, const Metadata& metadata, const CogOptions& options) {
  const uint32_t bands = plan.levels[0].bands;
  const Resampling for_labels = bands == 1 ? Resampling::kMode : Resampling::kNearest;
  if (options.resampling) {
    plan.resampling = *options.resampling;
  } else if (plan.tags.is_palette || !nodata_color_of(metadata, bands).empty()) {
    plan.resampling = Resampling::kNearest;
  } else if (is_thematic(metadata)) {
    plan.resampling = for_labels;
  } else if (plan.levels.size() > 1) {
    plan.resampling_for_labels = for_labels;
  }
}

// The `pack` function of a COG's Layout. It is a named type so that `check_destination` can get the plan back from it.
struct Packer {
  uint64_t operator()(const Packing& packing) const { return assemble(*plan, encode_tiles(*plan, packing), packing); }

  std::shared_ptr<const CogPlan> plan;
  Metadata metadata;
};

}  // namespace

void check_destination(const Layout& layout, const std::string& path, const PlanOptions& options) {
  if (const auto* packer = layout.pack.target<Packer>())
    check_kept_sidecars(path, *packer->plan, packer->metadata, Leniency::of(options));
}

void check_options(const CogOptions& options) {
  const Codec& codec = codec_for(options);
  if (codec.code == kNone && (options.compression_level || options.predictor.value_or(1) != 1))
    fail<Wrong>("--compression none takes no level and no predictor");
  if (const auto level = options.compression_level; level && (*level == 0 || *level > codec.top_level))
    fail<Wrong>("--compression-level for {} is 1 to {}, not {}", codec.name, codec.top_level, *level);
  if (const uint32_t predictor = options.predictor.value_or(1); predictor == 0 || predictor > 3)
    fail<Wrong>("--predictor is 1, 2 or 3, not {}", predictor);
  if (const uint32_t side = options.tile_size.value_or(16); side == 0 || side % 16 != 0 || side > 4096)
    fail<Wrong>("--tile-size is a multiple of 16, up to 4096, not {}", side);
}

std::vector<OutputFile> plan(PlanRequest request) {
  check_tensors(request.tensors);
  const CogOptions& options = request.options.cog;
  const DType dtype = request.tensors[0].encoding.dtype();
  const Codec& codec = codec_for(options);
  const auto cog = std::make_shared<CogPlan>();
  cog->levels = plan_levels(request.tensors[0], request.metadata, request.options);
  cog->rows = {sample_type(request.metadata, dtype), dtype, cog->levels[0].chunk_bands()};
  cog->tags = write_metadata(request.metadata, cog->levels[0].bands, cog->rows, Leniency::of(request.options));
  cog->compression = codec.code;
  cog->compression_level = static_cast<int>(options.compression_level.value_or(codec.usual_level));
  cog->rows.predictor = predictor_for(*cog, options);
  choose_resampling(*cog, request.metadata, options);
  cog->nodata = nodata_of(request.metadata);
  cog->has_mask = request.tensors.size() == 2;
  cog->bigtiff = options.bigtiff;

  Layout layout = layout_with_header({}, std::move(request.tensors));
  layout.pack = Packer{cog, request.metadata};
  return {{{}, std::move(layout)}};
}

}  // namespace tiff
}  // namespace ferry
