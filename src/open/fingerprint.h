#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "base/bytes.h"
#include "codecs/crc.h"

namespace ferry {

// A CRC-64 that tells two sources or jobs apart. It is the same on every machine, and is no defence against tampering.
class Fingerprint {
 public:
  void add_bytes(std::span<const std::byte> bytes) { crc_ = crc64_of(bytes, crc_); }

  // Each value is a number or a text.
  template <class... Values>
  void add(const Values&... values) {
    (add_text(fmt::format("{}", values)), ...);
  }

  // Adds the version of a Source or an Archive. An empty version is unknown, and makes the fingerprint uncertain.
  void add_version(std::string_view version) {
    add_text(version);
    certain_ = certain_ && !version.empty();
  }

  bool is_certain() const { return certain_; }
  std::string text() const { return fmt::format("{:016x}", crc_); }

 private:
  void add_text(std::string_view text) { add_bytes(bytes_of(fmt::format("{}:{}", text.size(), text))); }

  uint64_t crc_ = 0;
  bool certain_ = true;
};

}  // namespace ferry
