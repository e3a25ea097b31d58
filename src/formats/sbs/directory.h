// The container of an SBS file. A header holds the magic, a u32 count of blobs and the file's u64 size. A directory
// holds all keys, each padded to 16 bytes, and then each blob's u64 offset and size. Blobs start at multiples of 256.
//
//   V1   header, directory, blobs. Some versions of gemma.cpp pad the file to a multiple of 64 KiB.
//   V2   a header with a count of 0, blobs, directory, the real header. The file's size is a multiple of 64 KiB.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "formats/sbs/detect.h"
#include "plan/format.h"

namespace ferry::sbs {

inline constexpr size_t kKeyBytes = 16;
inline constexpr uint64_t kBlobAlignment = 256;
inline constexpr size_t kMostBlobs = 16383;  // gemma.cpp's limit.

struct Blob {
  std::string key;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// Returns the blobs, after checking that their keys are unique and that they lie inside the source.
std::vector<Blob> read_directory(const OpenContext& context);

// Assigns the offsets of `blobs`, whose sizes must be set, and returns the bytes of a V1 file before the first blob.
std::string v1_start(std::span<Blob> blobs);

// Return the bytes of a V2 file before its first blob, and after the end of its last blob.
std::string v2_start();
std::string v2_ending(std::span<const Blob> blobs);

}  // namespace ferry::sbs
