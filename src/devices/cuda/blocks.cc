#include "devices/cuda/blocks.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/fail.h"
#include "devices/cuda/pinned_uploader.h"
#include "encodings/ggml.h"
#include "encodings/transcode.h"

namespace ferry::cuda {
namespace {

constexpr std::pair<Encoding, BlockType> kBlockTypes[] = {
    {kQ4_0, BlockType::kQ4_0}, {kQ8_0, BlockType::kQ8_0}, {kQ4_K, BlockType::kQ4_K},
    {kQ5_K, BlockType::kQ5_K}, {kQ6_K, BlockType::kQ6_K},
};

// Returns whether the GPU and the CPU decode a sample to the same bytes. The sample's magnitudes range from f16's
// subnormals up to thousands.
bool gives_cpu_values(const std::shared_ptr<Gpu>& gpu, Encoding from, DType to) {
  constexpr int kValues = 8192;
  std::vector<float> values(kValues);
  std::ranges::generate(values, [i = 0]() mutable {
    ++i;
    return std::ldexp(std::sin(static_cast<float>(i * i)), i / 256 - 20);
  });
  std::vector<std::byte> blocks(from.nbytes(kValues));
  std::vector<std::byte> expected(Encoding(to).nbytes(kValues));
  from.spec().encode(values.data(), kValues, blocks.data());
  transcode(from, blocks.data(), kValues, to, expected.data());

  Transfer transfer(gpu, std::nullopt);
  const Memory out = transfer.context().allocate(expected.size());
  const Counters overflows(transfer, 1);
  PinnedUploader uploader(transfer);
  std::byte* const room = uploader.room(blocks.size());
  std::ranges::copy(blocks, room);
  uploader.send_blocks({room, blocks.size()}, {nullptr, out.get(), overflows.at(0), kValues, *block_type_of(from), to});
  uploader.close();
  std::vector<std::byte> actual(expected.size());
  transfer.download(out.get(), actual);
  return actual == expected;
}

}  // namespace

std::optional<BlockType> block_type_of(Encoding encoding) {
  for (const auto& [known, type] : kBlockTypes) {
    if (known == encoding) return type;
  }
  return std::nullopt;
}

std::string why_not_decode(const std::shared_ptr<Gpu>& gpu, Encoding from, Encoding to,
                           const WarningHandler& on_warning) {
  const std::string key = fmt::format("{} to {}", from.name(), to.name());
  if (!block_type_of(from) || (to != DType::kF32 && to != DType::kF16 && to != DType::kBF16))
    return "there is no kernel for " + key;
  if (const Kernels& kernels = gpu->kernels(on_warning); !kernels.failure.empty()) return kernels.failure;
  if (const std::optional<std::string> known = gpu->verdict(key)) return *known;

  std::string verdict;
  if (!gives_cpu_values(gpu, from, to.dtype())) verdict = fmt::format("the kernel for {} differs from the CPU", key);
  gpu->set_verdict(key, verdict);
  if (!verdict.empty()) warn(on_warning, "{}: {}, which decodes instead", gpu->context()->device().name(), verdict);
  return verdict;
}

}  // namespace ferry::cuda
