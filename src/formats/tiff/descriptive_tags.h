// The tags that describe an image and change none of its samples: texts, resolution, orientation, colour profile, XMP,
// EXIF and GPS. They are carried as metadata, and written back as the tags that they were.
#pragma once

#include <string>
#include <vector>

#include "formats/tiff/directory.h"
#include "formats/tiff/entries.h"
#include "tensorferry/metadata.h"

namespace ferry::tiff {

// Skips a tag that has the wrong type or points outside the file, as libtiff does.
void read_descriptive_tags(const Directory& directory, Metadata& metadata);

// Adds an entry for each key that stands for a descriptive tag, and returns the remaining metadata.
Metadata write_descriptive_tags(const Metadata& metadata, uint32_t bands, uint32_t bits, Entries& entries);

}  // namespace ferry::tiff
