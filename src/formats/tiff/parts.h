// How the images of a TIFF are named as tensors, and where each has its metadata.
//
// A name is a prefix, such as "page.1.overview.0.", and then "image" or "mask". The first page has no prefix. A further
// page whose metadata differs from the first's has all of it under its own prefix, as in "page.1.geo.nodata". An
// overview has one key, which says how many times as large its pixels are, down and across.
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

// Level 0 is the page's own image.
std::string part_prefix(size_t page, size_t level);

// Empty unless `name` is that of an image, or with kMaskName, of a mask.
std::optional<std::string> prefix_of(std::string_view name, std::string_view kind = kImageName);
inline bool is_mask_name(std::string_view name) { return prefix_of(name, kMaskName).has_value(); }

// What the keys of that part's page start with: its own prefix, or nothing if it shares the first page's.
std::string key_prefix(const Metadata& all, std::string_view part);

// The metadata of one part, as if it were the only image.
Metadata metadata_of_part(const Metadata& all, std::string_view part);

}  // namespace ferry::tiff
