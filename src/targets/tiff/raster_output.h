// Updates a raster's metadata to match the pixels that a conversion writes, in any output format.
#pragma once

#include "targets/target.h"

namespace ferry {

// If the output has just one image, replaces the output's metadata with that image's own. It does so only if the image
// was a later page or an overview of its source, or if `is_alone` says that the output holds only one image.
void describe_chosen_image(OutputContents& output, bool is_alone, std::span<const MetadataEdit> edits);

// Makes sure that the same pixels are nodata after a cast to a float --dtype as before it, which may take a read of the
// whole image. Normally the nodata value is cast like the pixels. If a valid pixel would round to that value, or the
// value would overflow, the nodata pixels and the nodata value become NaN instead.
void keep_nodata_apart(OutputContents& output, const TypeOptions& options);

}  // namespace ferry
