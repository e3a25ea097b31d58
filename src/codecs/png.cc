#include "codecs/png.h"

#include <png.h>

#include "base/fail.h"

namespace ferry {

std::vector<std::byte> encode_png(std::span<const Rgba> pixels, uint32_t width) {
  png_image image = {};
  image.version = PNG_IMAGE_VERSION;
  image.format = PNG_FORMAT_RGBA;
  image.flags = PNG_IMAGE_FLAG_FAST;
  image.width = width;
  image.height = static_cast<uint32_t>(pixels.size() / width);
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::vector<std::byte> file(size);
  if (png_image_write_to_memory(&image, file.data(), &size, 0, pixels.data(), 0, nullptr) == 0)
    fail<Error>("the picture cannot be encoded: {}", printable(image.message));
  file.resize(size);
  return file;
}

}  // namespace ferry
