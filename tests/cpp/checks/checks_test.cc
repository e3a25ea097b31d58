// Tests diff, verify and show from C++. tests/python checks their numbers against NumPy.
#include <algorithm>
#include <cmath>

#include "kernels/differences.h"
#include "support.h"

namespace ferry::test {
namespace {

Differences plain_differences(std::span<const float> a, std::span<const float> b, double absolute, double relative) {
  Differences total;
  for (size_t lane = 0; lane < kDifferenceLanes; ++lane) {
    Differences own;
    for (size_t i = lane; i < a.size(); i += kDifferenceLanes) {
      const double x = a[i];
      const double y = b[i];
      own.squared_errors += (x - y) * (x - y);
      own.squared_a += x * x;
      own.squared_b += y * y;
      own.products += x * y;
      total.largest_error = std::max(total.largest_error, std::abs(x - y));
      total.beyond += std::abs(x - y) > absolute + relative * std::abs(y) ? 1U : 0U;
    }
    total.squared_errors += own.squared_errors;
    total.squared_a += own.squared_a;
    total.squared_b += own.squared_b;
    total.products += own.products;
  }
  return total;
}

using DifferenceKernel = OnEveryTarget;
INSTANTIATE_ON_EVERY_TARGET(DifferenceKernel);

TEST_P(DifferenceKernel, GivesThePlainSumsToTheBit) {
  for (const size_t count : {0U, 8U, 24U, 2048U}) {
    const std::vector<float> a = awkward_weights(count);
    const std::vector<float> b = gaussian(count, 5);
    EXPECT_TRUE(sum_differences(a.data(), b.data(), count, 0.25, 0.5) == plain_differences(a, b, 0.25, 0.5)) << count;
  }
}

Archive weights() {
  Archive archive;
  for (const uint64_t seed : {1U, 2U, 3U})
    archive.tensors.add(Tensor::from_vector(std::to_string(seed), {700, 512}, gaussian(700 * 512, seed)));
  return archive;
}

TEST(Checks, GiveTheSameOnAnyThreads) {
  const Archive plain = weights();
  const Archive blocks = open(memory_source(write_to_memory(plain, {.quantize = "Q8_0", .to = "gguf"})));
  const Archive deflated = open(memory_source(write_to_memory(plain, {.to = "npz", .compress = true})));
  const auto results = [&](unsigned threads) {
    const Summary summary = show(deflated, "2", {.picture = true, .threads = threads});
    return std::pair(describe_json(diff(plain, blocks, {.threads = threads})) +
                         describe_json(diff(deflated, deflated, {.threads = threads})) +
                         describe_json(verify(blocks, {.sha256 = true, .threads = threads})) + describe_json(summary),
                     summary.png);
  };
  EXPECT_TRUE(results(1) == results(5));
  EXPECT_TRUE(diff(plain, deflated).equal());
  EXPECT_FALSE(diff(plain, blocks).equal());
  EXPECT_TRUE(diff(plain, blocks, {.atol = 0.03}).equal());
}

TEST(Checks, VerifyGoesOnAfterDamageOnAnyThreads) {
  for (const bool compress : {false, true}) {
    Bytes bytes = write_to_memory(weights(), {.to = "npz", .compress = compress});
    std::fill_n(&bytes[bytes.size() / 2], 100, std::byte{0xFF});
    const Verification result = verify(open(memory_source(bytes)), {.threads = 5});
    EXPECT_FALSE(result.ok());
    for (const Verification::Entry& tensor : result.tensors) EXPECT_EQ(tensor.error.empty(), tensor.name != "2");
  }
}

TEST(Checks, CanBeCancelled) {
  struct Cancel {};
  const auto cancel = [](const Progress& /*progress*/) { throw Cancel(); };
  const Archive archive = weights();
  EXPECT_THROW(diff(archive, archive, {.on_progress = cancel}), Cancel);
  EXPECT_THROW(verify(archive, {.on_progress = cancel}), Cancel);
  EXPECT_THROW(show(archive, "1", {.on_progress = cancel}), Cancel);
}

TEST(Checks, DiffListsMetadataAndStaysEqual) {
  Archive a = weights();
  Archive b = a;
  for (Archive* archive : {&a, &b}) archive->metadata.set("nan", std::nan(""));
  a.metadata.set("count", 7U);
  b.metadata.set("count", 7);
  a.metadata.set("template", std::string("one\nthree\n"));
  b.metadata.set("template", std::string("one\ntwo\nthree\n"));
  b.metadata.set("added", true);
  const Diff result = diff(a, b);
  EXPECT_TRUE(result.equal());
  ASSERT_EQ(result.metadata.size(), 3U);
  EXPECT_EQ(result.metadata[0].type_a + result.metadata[0].type_b, "u32i32");
  EXPECT_TRUE(result.metadata[1].changes == std::vector({Diff::Change{1, 0, 1, 1}}));
  EXPECT_TRUE(result.metadata[2].only_in_b() && result.metadata[2].b == Value(true));
}

TEST(Filter, KeepsWhatProtectsTheSource) {
  Archive archive = weights();
  archive.files = {"weights.npz"};
  archive.metadata.set("epoch", 3);
  const Archive part = filter(archive, {"1", "[23]"}, {"3"});
  EXPECT_EQ(part.tensors.size(), 2U);
  EXPECT_EQ(part.files, archive.files);
  EXPECT_EQ(part.metadata.require<int>("epoch"), 3);
}

}  // namespace
}  // namespace ferry::test
