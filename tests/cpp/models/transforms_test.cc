// Compares each transform with index arithmetic, and checks that random chains of them can be undone.
#include "models/transforms.h"

#include <numeric>

#include "models/weights.h"
#include "support.h"
#include "tensor/geometry.h"

namespace ferry::test {
namespace {

using models::Tensors;
using models::Weight;

// Returns a tensor whose values count up from `first`, so that each value tells where it came from.
Tensor numbered(const Shape& shape, float first = 0) {
  std::vector<float> values(element_count(shape));
  std::iota(values.begin(), values.end(), first);
  return Tensor::from_vector("w", shape, values);
}

std::vector<std::vector<float>> values_of(const Tensors& tensors) {
  std::vector<std::vector<float>> values;
  for (const Tensor& tensor : tensors) values.push_back(tensor.to_vector<float>());
  return values;
}

// Applies the transforms, checks that they can be undone, and returns the values in GGUF's layout.
std::vector<std::vector<float>> there_and_back(const Tensors& tensors, const models::Transforms& transforms) {
  Weight weight{{}, {}, transforms, tensors};
  for (const Tensor& tensor : tensors) weight.folder.push_back({"w", tensor.shape()});
  const std::vector<Shape> shapes = weight.gguf_shapes();
  weight.gguf.assign(shapes.size(), "stored");
  const Tensors stored = weight.to_gguf();
  for (size_t i = 0; i < shapes.size(); ++i) EXPECT_EQ(stored.at(i).shape(), shapes[i]);
  weight.from_gguf(stored);
  EXPECT_EQ(values_of(weight.tensors), values_of(tensors));
  for (size_t i = 0; i < tensors.size(); ++i) EXPECT_EQ(weight.tensors.at(i).shape(), tensors[i].shape());
  return values_of(stored);
}

TEST(Transforms, MoveTheValuesThatTheySay) {
  using namespace models;
  using Values = std::vector<std::vector<float>>;
  EXPECT_EQ(there_and_back({numbered({8})}, {pair_rope_rows(8)}), (Values{{0, 4, 1, 5, 2, 6, 3, 7}}));
  EXPECT_EQ(there_and_back({numbered({1, 12})}, {regroup(1, 3, 2, 2)}),
            (Values{{0, 1, 4, 5, 8, 9, 2, 3, 6, 7, 10, 11}}));
  EXPECT_EQ(there_and_back({numbered({2, 3})}, {transpose()}), (Values{{0, 3, 1, 4, 2, 5}}));
  EXPECT_EQ(there_and_back({numbered({2, 3})}, {split(1, {1, 2})}), (Values{{0, 3}, {1, 2, 4, 5}}));
  EXPECT_EQ(there_and_back({numbered({2, 1}), numbered({2, 2}, 10)}, {concatenate(1)}),
            (Values{{0, 10, 11, 1, 12, 13}}));
  EXPECT_EQ(there_and_back({numbered({1}), numbered({1}, 1), numbered({1}, 2), numbered({1}, 3)}, {stack(2)}),
            (Values{{0, 1}, {2, 3}}));
  EXPECT_EQ(there_and_back({numbered({2}), numbered({2})}, {only(1, plus_one())}), (Values{{0, 1}, {1, 2}}));
  EXPECT_EQ(there_and_back({numbered({1})}, {negative_exp()}), (Values{{-1}}));
}

TEST(Transforms, RefuseSizesThatDoNotFit) {
  using namespace models;
  for (const models::Transform& transform : {reshape({5}), reshape({uint64_t{1} << 63, 2, 3}), regroup(0, 2, 2),
                                             regroup(0, 0, 1), regroup(1, 1, 1), split(0, {2, 2}), split(1, {1})})
    EXPECT_THROW(transform.apply({numbered({6})}), FormatError);
}

// Returns a transform that fits the tensor `index` of `tensors`.
models::Transform random_transform(const Tensors& tensors, std::mt19937& random) {
  using namespace models;
  const size_t index = random() % tensors.size();
  const Shape& shape = tensors[index].shape();
  const size_t axis = random() % shape.size();
  const uint64_t length = shape[axis];
  const uint64_t outer = std::gcd(length, uint64_t{1} + random() % 4);
  const uint64_t cut = random() % length;
  switch (random() % 5) {
    case 0: return only(index, regroup(axis, outer, std::gcd(length / outer, uint64_t{6})));
    case 1: return only(index, cut == 0 ? stack(1) : split(axis, {cut, length - cut}));
    case 2: return only(index, shape.size() < 2 ? stack(1) : transpose());
    case 3: return only(index, reshape({outer, tensors[index].size() / outer}));
    default: break;
  }
  const bool joins = index + 1 < tensors.size() && tensors[index + 1].shape() == shape;
  return joins ? only(index, 2, random() % 2 == 0 ? stack(2) : concatenate(axis)) : plus_one();
}

TEST(Transforms, CanBeUndoneInAnyChain) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const Shape shape = {2 + 2 * (random() % 6), 3 + 3 * (random() % 8)};
    const Tensors tensors = {numbered(shape), numbered(shape, 1000), numbered(shape, 2000)};
    Tensors changed = tensors;
    models::Transforms chain;
    while (chain.size() < 4) {
      chain.push_back(random_transform(changed, random));
      changed = chain.back().apply(changed);
    }
    EXPECT_EQ(there_and_back(tensors, chain), values_of(changed)) << trial;
  }
}

TEST(Transforms, KeepTheBlocksOfWholeRows) {
  using namespace models;
  Archive archive;
  archive.tensors.add(Tensor::from_vector("w", {12, 128}, gaussian(size_t{12} * 128, 1)));
  const Tensor blocks = open(memory_source(write_to_memory(archive, {.quantize = "Q8_0", .to = "gguf"}))).at("w");
  const Tensor decoded = Tensor::from_vector("w", blocks.shape(), blocks.to_vector<float>());
  const std::pair<Transforms, bool> cases[] = {{{split(0, {4, 8}), only(1, pair_rope_rows(4)), concatenate(0)}, true},
                                               {{regroup(1, 2, 2, 32)}, true},
                                               {{regroup(1, 2, 4, 16)}, false},
                                               {{transpose()}, false}};
  for (const auto& [transforms, keeps_blocks] : cases) {
    const Weight weight{{}, {"stored"}, transforms, {blocks}};
    EXPECT_EQ(weight.to_gguf()[0].encoding() == blocks.encoding(), keeps_blocks);
    EXPECT_EQ(there_and_back({blocks}, transforms), there_and_back({decoded}, transforms));
  }
}

}  // namespace
}  // namespace ferry::test
