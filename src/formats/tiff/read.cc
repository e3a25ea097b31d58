#include "base/fail.h"
#include "formats/tiff/pages.h"
#include "formats/tiff/tiff.h"
#include "raster/image_tensor.h"

namespace ferry::tiff {
namespace {

constexpr char kOnlyAsPart[] = "a part of the raster that only --parts takes";

Tensor checked_tensor(const OpenContext& context, std::string name, const std::shared_ptr<const Image>& image) {
  ChunkLocator locator(image->storage());
  for (uint64_t chunk = 0; chunk < image->grid().count(); ++chunk) {
    if (chunk % 4096 == 0 && context.options.poll) context.options.poll();
    locator.locate(chunk);
  }
  return raster::image_tensor(std::move(name), image);
}

void add_parts(const OpenContext& context, const Page& page, const std::string& prefix, Archive& archive) {
  for (size_t i = 0; i < page.levels.size(); ++i) {
    const std::string start = i == 0 ? prefix : fmt::format("{}overview.{}.", prefix, i - 1);
    const Level& level = page.levels[i];
    add_tensor(context, archive, checked_tensor(context, start + kImageName, level.image));
    if (level.mask) add_tensor(context, archive, checked_tensor(context, start + kMaskName, level.mask));
  }
}

}  // namespace

Archive open(const OpenContext& context) {
  Pages pages(context.source, context.options, Pages::Damage::kRefuse);
  const Page first = pages.read(0);
  Archive archive{.metadata = first.metadata};
  if (context.options.parts) {
    add_parts(context, first, "", archive);
  } else {
    const Level& full = first.levels[0];
    add_tensor(context, archive, checked_tensor(context, kImageName, full.image));
    if (full.mask) archive.skipped.push_back({kMaskName, kOnlyAsPart, checked_tensor(context, kMaskName, full.mask)});
  }

  for (size_t index = 1; index < pages.count(); ++index) {
    const std::string prefix = fmt::format("page.{}.", index);
    try {
      context.options.parts ? add_parts(context, pages.read(index), prefix, archive)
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
    .holds = [](Encoding encoding) { return !encoding.is_quantized() && sample_type_for(encoding.dtype()); },
    .plan = plan,
};

}  // namespace ferry::tiff
