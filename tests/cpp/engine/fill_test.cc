// Several files that are filled together.
#include "engine/fill.h"

#include <atomic>
#include <deque>

#include "encodings/ggml.h"
#include "support.h"

namespace ferry::test {
namespace {

constexpr uint64_t kSharedRows = 1200;
constexpr uint64_t kSharedColumns = 256;
constexpr uint64_t kSharedValues = kSharedRows * kSharedColumns;

std::atomic<uint64_t> values_decoded = 0;
std::atomic<uint64_t> values_encoded = 0;

// Q8_0, with kernels that count their values.
EncodingSpec counting_spec(std::string_view name) {
  EncodingSpec spec = kQ8_0;
  spec.name = name;
  spec.decode = [](const std::byte* in, size_t count, float* out) {
    values_decoded += count;
    kQ8_0.decode(in, count, out);
  };
  spec.encode = [](const float* in, size_t count, std::byte* out) {
    values_encoded += count;
    return kQ8_0.encode(in, count, out);
  };
  return spec;
}

struct TalliedSource final : Source {
  explicit TalliedSource(Bytes contents) : bytes(std::move(contents)) {}

  std::string name() const override { return "tallied"; }
  uint64_t size() const override { return bytes.size(); }
  void read(uint64_t offset, std::span<std::byte> out) const override {
    bytes_read += out.size();
    std::copy_n(&bytes[offset], out.size(), out.begin());
  }

  Bytes bytes;
  mutable std::atomic<uint64_t> bytes_read = 0;
};

Tensor gaussian_matrix(std::string name, uint64_t seed) {
  const auto values = std::make_shared<std::vector<float>>(gaussian(kSharedValues, seed));
  return Tensor::from_bytes(std::move(name), DType::kF32, {kSharedRows, kSharedColumns},
                            std::as_bytes(std::span(*values)), values);
}

// Fills a file for each tensor, and returns their contents.
std::vector<Bytes> fill_together(const std::vector<OutputTensor>& tensors) {
  std::deque<Layout> layouts;
  std::deque<MemorySink> sinks(tensors.size());
  std::vector<Bytes> contents(tensors.size());
  std::vector<FillFile> files;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto close = [&, i](const FillResult& /*result*/) {
      sinks[i].commit();
      contents[i] = sinks[i].take();
    };
    files.push_back(
        {layouts.emplace_back(layout_with_header("", {tensors[i]})), [&, i]() -> Sink& { return sinks[i]; }, close});
  }
  fill(files, {.threads = 3});
  return contents;
}

TEST(FillTogether, ReadsDecodesAndEncodesEachValueOnce) {
  const EncodingSpec stored = counting_spec("stored");
  const EncodingSpec wanted = counting_spec("wanted");
  const auto source = std::make_shared<TalliedSource>(read_as(gaussian_matrix("w", 1), kQ8_0));
  const Tensor tensor("w", stored, {kSharedRows, kSharedColumns}, source);
  const Tensor reshaped = tensor.reshape({1, kSharedRows / 2, 2 * kSharedColumns});
  const std::vector<OutputTensor> outputs = {{tensor, wanted}, {reshaped, kQ4_K},     {reshaped, wanted},
                                             {tensor, stored}, {tensor, DType::kF16}, {tensor, wanted}};
  values_decoded = values_encoded = 0;

  const std::vector<Bytes> contents = fill_together(outputs);
  EXPECT_EQ(source->bytes_read, source->size());
  EXPECT_EQ(values_decoded, kSharedValues);
  EXPECT_EQ(values_encoded, kSharedValues);
  for (size_t i = 0; i < outputs.size(); ++i) EXPECT_EQ(contents[i], read_as(tensor, outputs[i].encoding)) << i;
}

TEST(FillTogether, KeepsApartWhatOnlyLooksAlike) {
  const Tensor tensor = gaussian_matrix("w", 1);
  const auto importance = [](uint64_t seed) {
    const auto values = std::make_shared<std::vector<float>>(gaussian(kSharedColumns, seed));
    for (float& value : *values) value *= value;
    return std::make_shared<const Importance>(
        Tensor::from_bytes("w", DType::kF32, {kSharedColumns}, std::as_bytes(std::span(*values)), values));
  };
  const std::vector<OutputTensor> outputs = {{tensor, kQ4_K},
                                             {gaussian_matrix("w", 2), kQ4_K},
                                             {tensor, kQ4_K, {.importance = importance(3)}},
                                             {tensor, kQ4_K, {.importance = importance(4)}}};

  const std::vector<Bytes> contents = fill_together(outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    EXPECT_EQ(contents[i], fill_together({outputs[i]})[0]) << i;
    EXPECT_EQ(std::ranges::count(contents, contents[i]), 1) << i;
  }
}

TEST(FillTogether, KeepsFewFilesOpen) {
  constexpr unsigned kThreads = 3;
  const Tensor tensor = gaussian_matrix("w", 1);
  DiscardingSink sink;
  int opened = 0;
  std::atomic<int> closed = 0;
  int most_open = 0;
  const auto open = [&]() -> Sink& {
    most_open = std::max(most_open, ++opened - closed);
    return sink;
  };
  std::deque<Layout> layouts;
  std::vector<FillFile> files;
  for (int i = 0; i < 50; ++i) {
    layouts.push_back(layout_with_header("head", {{tensor.renamed(std::to_string(i)), DType::kF16}}));
    files.push_back({layouts.back(), open, [&](const FillResult& /*result*/) { ++closed; }});
  }
  fill(files, {.threads = kThreads});
  EXPECT_EQ(closed, 50);
  EXPECT_LE(most_open, kThreads + 1);
}

TEST(FillTogether, ASinkTakesNoSet) {
  Archive archive;
  archive.tensors.add(gaussian_matrix("w", 1));
  const auto write = [&] { write_to_memory(archive, {.quantize = "Q4_0,Q8_0", .to = "gguf"}); };
  EXPECT_TRUE(contains(message_of<std::invalid_argument>(write), "a Sink takes one file"));
}

}  // namespace
}  // namespace ferry::test
