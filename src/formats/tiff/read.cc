#include <filesystem>

#include "base/fail.h"
#include "base/limits.h"
#include "formats/tiff/pages.h"
#include "formats/tiff/tiff.h"
#include "raster/image_tensor.h"
#include "tensor/archive_details.h"

namespace ferry::tiff {
namespace {

constexpr char kOnlyAsPart[] = "a part of the raster that only --parts takes";

// Checks where every tile lies. Images may share one list of tiles, so the limit holds for their sum.
class TensorMaker {
 public:
  explicit TensorMaker(const OpenContext& context) : context_(context) {}

  Tensor make(std::string name, const std::shared_ptr<const Image>& image) {
    tiles_ = saturating_add(tiles_, image->grid().count());
    check_tile_count(context_.options.limits, context_.source->name(), tiles_);
    ChunkLocator locator(image->storage());
    for (uint64_t chunk = 0; chunk < image->grid().count(); ++chunk) {
      if (chunk % 4096 == 0 && context_.options.poll) context_.options.poll();
      locator.locate(chunk);
    }
    return raster::image_tensor(std::move(name), image);
  }

  void add_parts(const Page& page, const std::string& prefix, Archive& archive) {
    for (size_t i = 0; i < page.levels.size(); ++i) {
      const std::string start = i == 0 ? prefix : fmt::format("{}{}{}.", prefix, kOverviewPrefix, i - 1);
      const Level& level = page.levels[i];
      add_tensor(context_, archive, make(start + kImageName, level.image));
      if (level.mask) add_tensor(context_, archive, make(start + kMaskName, level.mask));
    }
  }

 private:
  const OpenContext& context_;
  uint64_t tiles_ = 0;
};

// Those from which GDAL would take georeferencing, tags or a mask.
std::vector<std::string> sidecars_of(const std::string& name) {
  const std::string stem = std::filesystem::path(name).stem().string();
  return {name + ".aux.xml", name + ".msk", stem + ".tfw", stem + ".TFW", stem + ".wld", stem + ".prj"};
}

}  // namespace

Archive open(const OpenContext& context) {
  Pages pages(context.source, context.options, Pages::Damage::kRefuse);
  const Page first = pages.read(0);
  TensorMaker tensors(context);
  Archive archive{.metadata = first.metadata};
  if (context.options.parts) {
    tensors.add_parts(first, "", archive);
  } else {
    const Level& full = first.levels[0];
    add_tensor(context, archive, tensors.make(kImageName, full.image));
    if (full.mask) {
      archive.skipped.push_back({kMaskName, kOnlyAsPart});
      edit_details(archive).mask = tensors.make(kMaskName, full.mask);
    }
    edit_details(archive).other_parts = [source = context.source, limits = context.options.limits] {
      const TensorList all =
          open({source, {.limits = limits, .poll = poll_this_thread, .parts = true}, {}, {}}).tensors;
      uint64_t nbytes = 0;
      for (const Tensor& part : all) nbytes = saturating_add(nbytes, part.nbytes());
      check_expansion(limits, source->name(), source->size(), nbytes);
      return std::vector(all.begin() + 1, all.end());
    };
  }

  for (size_t index = 1; index < pages.count(); ++index) {
    const std::string prefix = fmt::format("page.{}.", index);
    try {
      context.options.parts ? tensors.add_parts(pages.read(index), prefix, archive)
                            : archive.skipped.push_back({prefix + kImageName, kOnlyAsPart});
    } catch (const UnsupportedError&) {
      archive.skipped.push_back({prefix + kImageName, "a page whose samples no dtype holds"});
    }
  }
  return archive;
}

constexpr Format kFormat{
    .name = "tiff",
    .probe = starts_tiff,
    .open = open,
    .sidecars = sidecars_of,
    .holds = [](Encoding encoding) { return !encoding.is_quantized() && sample_type_for(encoding.dtype()); },
    .plan = plan,
    .tiles = true,
};

}  // namespace ferry::tiff
