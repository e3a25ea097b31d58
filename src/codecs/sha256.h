#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct sha256_ctx;

namespace ferry {

class Sha256 {
 public:
  Sha256();
  ~Sha256();

  void add(std::span<const std::byte> bytes);
  // Ends the hash, and returns its digest in lower-case hexadecimal.
  std::string finish();

 private:
  std::unique_ptr<sha256_ctx> state_;
};

using Sha256Digest = std::array<std::byte, 32>;

Sha256Digest hmac_sha256(std::span<const std::byte> key, std::string_view message);
// Returns the digest in lower-case hexadecimal.
std::string hexadecimal(const Sha256Digest& digest);

}  // namespace ferry
