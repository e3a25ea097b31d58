#include "codecs/sha256.h"

#include <fmt/format.h>
#include <nettle/hmac.h>
#include <nettle/sha2.h>
#include <nettle/version.h>

namespace ferry {

Sha256::Sha256() : state_(std::make_unique<sha256_ctx>()) { sha256_init(state_.get()); }

Sha256::~Sha256() = default;

void Sha256::add(std::span<const std::byte> bytes) {
  if (!bytes.empty()) sha256_update(state_.get(), bytes.size(), reinterpret_cast<const uint8_t*>(bytes.data()));
}

std::string Sha256::finish() {
  Sha256Digest digest;
#if NETTLE_VERSION_MAJOR >= 4
  sha256_digest(state_.get(), reinterpret_cast<uint8_t*>(digest.data()));
#else
  sha256_digest(state_.get(), digest.size(), reinterpret_cast<uint8_t*>(digest.data()));
#endif
  return hexadecimal(digest);
}

Sha256Digest hmac_sha256(std::span<const std::byte> key, std::string_view message) {
  hmac_sha256_ctx state;
  hmac_sha256_set_key(&state, key.size(), reinterpret_cast<const uint8_t*>(key.data()));
  hmac_sha256_update(&state, message.size(), reinterpret_cast<const uint8_t*>(message.data()));
  Sha256Digest digest;
#if NETTLE_VERSION_MAJOR >= 4
  hmac_sha256_digest(&state, reinterpret_cast<uint8_t*>(digest.data()));
#else
  hmac_sha256_digest(&state, digest.size(), reinterpret_cast<uint8_t*>(digest.data()));
#endif
  return digest;
}

std::string hexadecimal(const Sha256Digest& digest) {
  std::string text;
  for (const std::byte byte : digest) fmt::format_to(std::back_inserter(text), "{:02x}", static_cast<unsigned>(byte));
  return text;
}

}  // namespace ferry
