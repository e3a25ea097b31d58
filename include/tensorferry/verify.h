/// Checking that every tensor of an archive can be read, in constant memory.
#pragma once

#include <string>
#include <vector>

#include "tensorferry/convert.h"

namespace ferry {

struct VerifyOptions {
  /// Hashes each tensor.
  bool sha256 = false;
  /// Counts a NaN or an infinity as damage.
  bool finite = false;
  /// The rest are as in ConvertOptions.
  std::vector<std::string> include = {};
  std::vector<std::string> exclude = {};
  unsigned threads = 0;
  WarningHandler on_warning = {};
  std::function<void(const Progress&)> on_progress = {};
};

struct Verification {
  struct Entry {
    std::string name;
    Shape shape;
    Encoding encoding;
    uint64_t nans = 0;
    uint64_t infinities = 0;
    /// The SHA-256 of the tensor's stored bytes, row-major and little-endian, in hexadecimal. For a weight that is
    /// stored in several parts, such as codes and scales, it equals `decoded_sha256`.
    std::string sha256 = {};
    /// The SHA-256 of a quantized tensor's decoded f32 values.
    std::string decoded_sha256 = {};
    /// Why the tensor is damaged or cannot be decoded, or "" if it is intact.
    std::string error = {};
  };

  std::string format = {};
  /// The tensors are in file order.
  std::vector<Entry> tensors = {};
  /// Whatever else the file holds, which was not checked.
  std::vector<Skipped> skipped = {};
  /// Describes damage that belongs to no single tensor.
  std::string error = {};

  bool ok() const;
};

/// Decodes every block and checks every tensor's checksum, including a raster's overviews, masks and further pages.
/// `open` has already checked the structure. A damaged tensor is recorded and the others are still checked, but an I/O
/// error throws.
Verification verify(const Archive& archive, const VerifyOptions& options = {});

}  // namespace ferry
