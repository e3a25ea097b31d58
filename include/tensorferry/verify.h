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
    /// In hexadecimal, of the bytes in its encoding, row-major and little-endian. For a weight that is stored in
    /// several parts, it is the next.
    std::string sha256 = {};
    /// For a quantized tensor, the same of its f32 values.
    std::string decoded_sha256 = {};
    /// Why it is damaged, or cannot be decoded. Empty if it is sound.
    std::string error = {};
  };

  std::string format = {};
  /// In file order.
  std::vector<Entry> tensors = {};
  /// What the file holds besides, which was not checked.
  std::vector<Skipped> skipped = {};
  /// Damage that is no one tensor's.
  std::string error = {};

  bool ok() const;
};

/// Decodes every block and checks every tensor's checksum, of a raster's overviews, masks and further pages too; `open`
/// has checked the structure. Damage to one tensor does not stop it. A failed read throws.
Verification verify(const Archive& archive, const VerifyOptions& options = {});

}  // namespace ferry
