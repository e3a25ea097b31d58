// Names the tensors and metadata keys of a TIFF's parts. A part is one page's full image, or one of its overviews.
//
// A tensor's name is the part's prefix, such as "page.1.overview.0.", and then "image" or "mask". The first page's full
// image has no prefix. If a later page's metadata differs from the first's, all its keys are stored under its own
// prefix, as in "page.1.geo.nodata". An overview has only the key "geo.reduction", which says how many times as large
// its pixels are as the full image's, down and across.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tensorferry/metadata.h"

namespace ferry::tiff {

inline constexpr char kImageName[] = "image";
inline constexpr char kMaskName[] = "mask";
inline constexpr char kOverviewPrefix[] = "overview.";
inline constexpr char kReductionKey[] = "geo.reduction";

// Returns the prefix of a tensor's name. Level 0 is the page's full image, and level 1 its first overview.
std::string part_prefix(size_t page, size_t level);

// Returns the prefix of `name` if the rest is `kind`, which is kImageName or kMaskName.
std::optional<std::string> prefix_of(std::string_view name, std::string_view kind = kImageName);
inline bool is_mask_name(std::string_view name) { return prefix_of(name, kMaskName).has_value(); }

// Returns the prefix of the metadata keys for the page that holds `part`, which is a result of `part_prefix`. It is
// empty if that page shares the first page's keys.
std::string key_prefix(const Metadata& all, std::string_view part);

// Returns the metadata of one part, as if that part were the only image.
Metadata metadata_of_part(const Metadata& all, std::string_view part);

}  // namespace ferry::tiff
