// The public API behind a C function, so that a benchmark can call it and a peer's kernel in turn on the same arrays.
#include <tensorferry/tensorferry.h>

#include <cstdlib>

// Runs on the calling thread. Returns false on any error.
extern "C" __attribute__((visibility("default"))) bool transcode(const char* from, const std::byte* in, uint64_t rows,
                                                                 uint64_t columns, const char* to, std::byte* out) try {
  if (const char* target = std::getenv("TENSORFERRY_SIMD")) ferry::set_simd_target(target);
  const ferry::Encoding source = ferry::Encoding::parse(from);
  const ferry::Encoding result = ferry::Encoding::parse(to);
  const auto tensor =
      ferry::Tensor::from_bytes("weights", source, {rows, columns}, {in, source.nbytes(rows * columns)});
  tensor.read(result, {out, result.nbytes(rows * columns)});
  return true;
} catch (const std::exception&) {
  return false;
}
