// The container. A header is the magic, a u32 count of blobs and the u64 size of the file. A directory is every key,
// padded to 16 bytes, and then every u64 offset and size. Blobs start at multiples of 256.
//
//   V1   header, directory, blobs. For a while the size was a multiple of 64 KiB.
//   V2   a header with no blobs, blobs, directory, header. The size is a multiple of 64 KiB.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "plan/format.h"

namespace ferry::sbs {

inline constexpr std::string_view kMagic = "SBS\n";
inline constexpr size_t kKeyBytes = 16;
inline constexpr uint64_t kBlobAlignment = 256;
inline constexpr size_t kMostBlobs = 16383;  // That gemma.cpp reads.

struct Blob {
  std::string key;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// Their keys differ, and they lie inside the source.
std::vector<Blob> read_directory(const OpenContext& context);

// All that comes before the first blob. `blobs` have their sizes, and get their offsets.
std::string v1_start(std::span<Blob> blobs);

std::string v2_start();
// All that comes after the last blob, from its end.
std::string v2_ending(std::span<const Blob> blobs);

}  // namespace ferry::sbs
