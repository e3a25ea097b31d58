#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

struct sha256_ctx;

namespace ferry {

class Sha256 {
 public:
  Sha256();
  ~Sha256();

  void add(std::span<const std::byte> bytes);
  // In lower-case hexadecimal. It ends the hash.
  std::string finish();

 private:
  std::unique_ptr<sha256_ctx> state_;
};

}  // namespace ferry
