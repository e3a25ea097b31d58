// The tags that describe an image and change none of its samples: texts, resolution, orientation, colour profile, XMP,
// EXIF and GPS. They are carried as metadata, and written back as the tags that they were.
#pragma once

#include <string>
#include <vector>

#include "formats/tiff/directory.h"
#include "formats/tiff/entries.h"
#include "tensorferry/metadata.h"

namespace ferry::tiff {

// A tag of the wrong type, or one that points outside the file, is passed over, as libtiff does.
void read_descriptive_tags(const Directory& directory, Metadata& metadata);

// Adds the entries, and returns the metadata that none of them holds.
Metadata write_descriptive_tags(const Metadata& metadata, uint32_t bands, uint32_t bits, Entries& entries);

}  // namespace ferry::tiff
