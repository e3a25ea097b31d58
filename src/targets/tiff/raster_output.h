// Keeping a raster's metadata true of the pixels that a conversion writes, in any format.
#pragma once

#include "targets/target.h"

namespace ferry {

// If the only image that is written is a further page or an overview, or `is_alone` says that the output holds only one
// image, this makes that image's metadata the output's.
void describe_chosen_image(OutputContents& output, bool is_alone, std::span<const MetadataEdit> edits);

// After a cast, the same pixels must be nodata as before. Nodata is cast too if that holds; this reads the image to
// tell. If a valid pixel would round to it, or it would overflow, the nodata pixels and the nodata value become NaN.
void keep_nodata_apart(OutputContents& output, const TypeOptions& options);

}  // namespace ferry
