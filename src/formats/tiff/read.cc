// Opens a TIFF as an Archive, with a tensor for each page and each mask.
#include "base/fail.h"
#include "base/limits.h"
#include "formats/tiff/cog.h"
#include "formats/tiff/detect.h"
#include "formats/tiff/pages.h"
#include "formats/tiff/tiff.h"
#include "raster/image_tensor.h"
#include "tensor/archive_details.h"

namespace ferry::tiff {
namespace {

// Adds a page's tensors and metadata to the archive, and checks that every tile lies inside the file. Many images can
// share one list of tiles, so the limit on tiles applies to their sum.
class PageLister {
 public:
  PageLister(const OpenContext& context, Archive& archive) : context_(context), archive_(archive) {}

  void add(size_t index, const Page& page) {
    if (index == 0) archive_.metadata = first_ = page.metadata;
    if (!std::ranges::equal(page.metadata, first_)) {
      for (const auto& [key, value] : page.metadata) archive_.metadata.set(part_prefix(index, 0) + key, value);
    }
    for (size_t level = 0; level < (context_.options.parts ? page.levels.size() : 1); ++level) {
      const std::string prefix = part_prefix(index, level);
      add_image(prefix + kImageName, page.levels[level].image);
      if (page.levels[level].mask) add_image(prefix + kMaskName, page.levels[level].mask);
      const auto [down, across] = page.reduction(level);
      if (level != 0) archive_.metadata.set(prefix + kReductionKey, std::vector{down, across});
    }
  }

 private:
  void add_image(std::string name, const raster::ImagePtr& image) {
    tiles_ = saturating_add(tiles_, image->grid().count());
    check_tile_count(context_.options.limits, context_.source->name(), tiles_);
    if (const auto* stored = dynamic_cast<const Image*>(image.get())) {
      ChunkLocator locator(stored->storage());
      for (uint64_t chunk = 0; chunk < image->grid().count(); ++chunk) {
        if (chunk % 4096 == 0 && context_.options.poll) context_.options.poll();
        locator.locate(chunk);
      }
    }
    add_tensor(context_, archive_, raster::image_tensor(std::move(name), image));
  }

  const OpenContext& context_;
  Archive& archive_;
  Metadata first_;
  uint64_t tiles_ = 0;
};

// Returns a function that opens the file again and lists its overviews, which few jobs need.
std::function<std::vector<Tensor>()> overview_opener(const OpenContext& context) {
  const OpenOptions options{.limits = context.options.limits,
                            .poll = poll_this_thread,
                            .parts = true,
                            .allow_inexact = true,
                            .verify = context.options.verify};
  return [source = context.source, place = context.place, options] {
    const auto open_beside = [&](const std::string& name) { return (place->parent() / name).open(); };
    const TensorList all = open({.source = source,
                                 .options = options,
                                 .file_name = {},
                                 .open_part = {},
                                 .open_file = open_beside,
                                 .place = place})
                               .tensors;
    std::vector<Tensor> overviews;
    uint64_t nbytes = 0;
    for (const Tensor& part : all) {
      nbytes = saturating_add(nbytes, part.nbytes());
      if (part.name().find(kOverviewPrefix) != std::string::npos) overviews.push_back(part);
    }
    check_expansion(options.limits, source->name(), source->size(), nbytes);
    return overviews;
  };
}

}  // namespace

Archive open(const OpenContext& context) {
  const OpenOptions& options = context.options;
  Pages pages(context.source, options,
              context.place ? Sidecars(*context.place, context.open_file, options) : Sidecars(),
              Damage::Policy::kRefuse);
  Archive archive;
  PageLister lister(context, archive);
  const Pages::OvrFiles ovr_files = options.parts ? Pages::OvrFiles::kRead : Pages::OvrFiles::kSkip;
  const Page first = pages.read(0, ovr_files);
  lister.add(0, first);
  if (const raster::ImagePtr& key = first.levels[0].color_key)
    edit_details(archive).mask = raster::image_tensor(kMaskName, key);
  for (size_t index = 1; index < pages.count(); ++index) {
    try {
      lister.add(index, pages.read(index, ovr_files));
    } catch (const UnsupportedError&) {
      archive.skipped.push_back({part_prefix(index, 0) + kImageName, "a page whose samples no dtype holds", true});
    }
  }
  if (!options.parts) edit_details(archive).other_parts = overview_opener(context);
  return archive;
}

constexpr Format kFormat{
    .name = "tiff",
    .probe = starts_tiff,
    .open = open,
    .sidecars = stale_sidecars,
    .holds = [](Encoding encoding) { return !encoding.is_quantized() && sample_type_for(encoding.dtype()); },
    .plan = plan,
    .tiles = true,
};

}  // namespace ferry::tiff
