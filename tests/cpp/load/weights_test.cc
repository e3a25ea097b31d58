// Tests the weight loader's slices, joins, backends and mappings. The property tests compare it with a model that moves
// single values and single blocks.
#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <set>

#include "encodings/sbs.h"
#include "io/read_ahead.h"
#include "support.h"
#include "tensor/geometry.h"
#include "tensor/strided.h"

namespace ferry::test {
namespace {

const Encoding& q8_blocks() {
  static const Encoding encoding = Encoding::parse("q8_0");
  return encoding;
}

Bytes loaded_bytes(const Weights& weights, const Weight& weight) {
  const auto* first = static_cast<const std::byte*>(weights.data(weight));
  return {first, first + weight.nbytes};
}

Tensor seeded_tensor(const std::string& name, const Shape& shape, Encoding encoding, uint64_t seed, float scale = 1) {
  std::vector<float> values = gaussian(element_count(shape), seed);
  for (float& value : values) value = encoding.dtype() == DType::kI64 ? std::round(value * 1e12F) : value / 4;
  const Tensor flat = Tensor::from_vector(name, {element_count(shape)}, values);
  const auto extent = plain_extent(memory_source(read_as(flat, encoding)));
  return {name, strided_data(shape, encoding, {.extent = extent, .scale = scale})};
}

Archive archive_with(const std::vector<Tensor>& tensors) {
  Archive archive;
  for (const Tensor& tensor : tensors) archive.tensors.add(tensor);
  return archive;
}

// Memory that can be written only through `upload`.
struct UploadedBackend : Backend {
  Allocation allocate(uint64_t size) override {
    ++allocations;
    if (is_full) throw std::bad_alloc();
    const auto memory = std::make_shared<Bytes>(size);
    last = memory;
    return {memory->data(), memory};
  }
  void upload(const Allocation& allocation, uint64_t offset, std::span<const std::byte> bytes) override {
    Bytes& memory = *static_cast<Bytes*>(allocation.owner.get());
    ASSERT_LE(offset + bytes.size(), memory.size());
    std::ranges::copy(bytes, &memory[offset]);
    uploaded += bytes.size();
  }

  bool is_full = false;
  int allocations = 0;
  uint64_t uploaded = 0;
  std::weak_ptr<Bytes> last;
};

// Records what is read and prefetched.
struct WatchedSource final : Source {
  WatchedSource(Bytes all, bool remote) : bytes(std::move(all)), far(remote) {}

  std::string name() const override { return "watched"; }
  uint64_t size() const override { return bytes.size(); }
  bool is_remote() const override { return far; }
  void read(uint64_t offset, std::span<std::byte> out) const override {
    std::copy_n(bytes.data() + offset, out.size(), out.data());
    const std::lock_guard lock(mutex);
    bytes_read += out.size();
  }
  std::shared_ptr<void> prefetch(uint64_t offset, uint64_t size,
                                 const std::function<void()>& /*on_read*/) const override {
    prefetched.push_back({offset, size});
    return nullptr;
  }

  Bytes bytes;
  bool far;
  mutable std::mutex mutex;
  mutable uint64_t bytes_read = 0;
  mutable std::vector<ByteRange> prefetched;
};

// The model of a weight: for each of its elements, the tensor and the element in it that it comes from.
struct Picks {
  struct Pick {
    const Tensor* tensor;
    uint64_t index;
  };

  static Picks all_of(const Tensor& tensor) {
    Picks all{tensor.shape(), {}};
    for (uint64_t i = 0; i < tensor.size(); ++i) all.elements.push_back({&tensor, i});
    return all;
  }

  uint64_t stride(size_t axis) const {
    return element_count({shape.begin() + static_cast<ptrdiff_t>(axis) + 1, shape.end()});
  }
  uint64_t rounds(size_t axis) const {
    return element_count({shape.begin(), shape.begin() + static_cast<ptrdiff_t>(axis)});
  }

  Picks take(size_t axis, const std::vector<uint64_t>& indexes) const {
    Picks result{shape, {}};
    result.shape[axis] = indexes.size();
    const uint64_t inner = stride(axis);
    for (uint64_t round = 0; round < rounds(axis); ++round) {
      for (const uint64_t index : indexes) {
        for (uint64_t i = 0; i < inner; ++i)
          result.elements.push_back(elements[(round * shape[axis] + index) * inner + i]);
      }
    }
    return result;
  }

  static Picks join(const std::vector<Picks>& parts, size_t axis) {
    Picks result{parts[0].shape, {}};
    result.shape[axis] = 0;
    for (const Picks& part : parts) result.shape[axis] += part.shape[axis];
    for (uint64_t round = 0; round < result.rounds(axis); ++round) {
      for (const Picks& part : parts) {
        const uint64_t run = part.shape[axis] * part.stride(axis);
        for (uint64_t i = 0; i < run; ++i) result.elements.push_back(part.elements[round * run + i]);
      }
    }
    return result;
  }

  // Returns nothing if some block of the result is not one whole block of a tensor.
  std::optional<Bytes> bytes_as(Encoding encoding) const {
    const uint64_t block = encoding.block_values();
    if (shape.back() % block != 0) return std::nullopt;
    std::map<const Tensor*, Bytes> whole;
    Bytes bytes;
    for (uint64_t i = 0; i < elements.size(); ++i) {
      const auto [tensor, index] = elements[i];
      const Pick& first = elements[i / block * block];
      if (tensor != first.tensor || first.index % block != 0 || index != first.index + i % block) return std::nullopt;
      if (i % block != 0) continue;
      if (!whole.contains(tensor)) whole[tensor] = read_as(*tensor, encoding);
      const std::byte* from = whole[tensor].data() + encoding.nbytes(index);
      bytes.insert(bytes.end(), from, from + encoding.block_bytes());
    }
    return bytes;
  }

  Shape shape;
  std::vector<Pick> elements;
};

std::vector<uint64_t> indexes_in(const Range& range) {
  std::vector<uint64_t> indexes;
  for (uint64_t i = 0; i < range.count; ++i) indexes.push_back(range.start + i * static_cast<uint64_t>(range.step));
  return indexes;
}

// Deals the units of each section to the ranks one at a time, and then gives each rank its number of adjacent units.
std::vector<uint64_t> indexes_in(const Shard& shard, uint64_t length) {
  std::vector<uint64_t> indexes;
  uint64_t start = 0;
  for (const uint64_t section : shard.sections.empty() ? std::vector{length} : shard.sections) {
    std::vector<uint64_t> owners;
    for (uint64_t unit = 0; unit < section / shard.granularity; ++unit) owners.push_back(unit % shard.ranks);
    std::ranges::sort(owners);
    for (uint64_t i = 0; i < section; ++i) {
      if (owners[i / shard.granularity] == shard.rank) indexes.push_back(start + i);
    }
    start += section;
  }
  return indexes;
}

// Makes up tensors, and a request that cuts and joins them.
struct RandomWeight {
  explicit RandomWeight(uint64_t seed) : random(seed) {
    const Encoding encodings[] = {DType::kF32, DType::kBF16, DType::kI64,
                                  q8_blocks(), q8_blocks(),  Encoding::parse("q4_0")};
    const Encoding encoding = encodings[below(std::size(encodings))];
    Shape shape(1 + below(3));
    for (uint64_t& length : shape) length = 6 + below(4);
    shape.back() *= 32;
    stacks = below(4) == 0;
    axis = stacks ? 0 : below(shape.size());
    const bool mixes = encoding != DType::kI64 && below(4) == 0;
    if (mixes || below(3) == 0) request.as = below(2) == 0 ? DType::kF32 : DType::kF64;
    if (below(3) == 0) request.slice = random_slice(shape);
    if (request.slice.empty() && below(4) != 0) request.shard = random_shard(shape);
    for (uint64_t i = 0, count = 1 + below(3); i < count; ++i) {
      const Encoding own = mixes && i == 1 ? DType::kF16 : encoding;
      tensors.push_back(seeded_tensor(std::to_string(i), shape, own, random()));
      parts.push_back({tensors.back().name()});
      if (!stacks && !request.shard && i != 0) give_own_slice(parts.back(), shape);
    }
    target = request.as.value_or(encoding);
    std::ranges::shuffle(parts, random);
  }

  uint64_t below(uint64_t limit) { return random() % limit; }

  Range random_range(uint64_t length) {
    const uint64_t unit = length % 32 == 0 && below(4) != 0 ? 32 : 1;
    const uint64_t start = below(length / unit) * unit;
    if (unit == 1 && below(3) == 0) return below(2) == 0 ? Range{start, start + 1, -1} : Range{0, length / 2, 2};
    return {start, (1 + below((length - start) / unit)) * unit};
  }

  std::vector<Range> random_slice(const Shape& shape) {
    std::vector<Range> ranges;
    for (size_t i = 0, count = 1 + below(shape.size()); i < count; ++i) ranges.push_back(random_range(shape[i]));
    return ranges;
  }

  void give_own_slice(WeightPart& part, const Shape& shape) {
    part.slice = request.slice;
    while (part.slice.size() <= axis) part.slice.push_back({0, shape[part.slice.size()]});
    part.slice[axis] = random_range(shape[axis]);
  }

  Shard random_shard(const Shape& shape) {
    Shard shard{.axis = below(shape.size()), .ranks = 1 + below(3), .uneven = true};
    shard.rank = below(shard.ranks);
    const uint64_t unit = shard.axis + 1 == shape.size() ? 32 : 1;
    shard.granularity = below(4) == 0 ? 1 : unit;
    if (below(2) == 0) shard.sections = {3 * unit, shape[shard.axis] - 3 * unit};
    return shard;
  }

  Picks expected() const {
    std::vector<Picks> all;
    for (const WeightPart& part : parts) {
      Picks own = Picks::all_of(tensors[std::stoul(part.name)]);
      const std::vector<Range>& slice = part.slice.empty() ? request.slice : part.slice;
      for (size_t i = 0; i < slice.size(); ++i) own = own.take(i, indexes_in(slice[i]));
      if (const auto& shard = request.shard) own = own.take(shard->axis, indexes_in(*shard, own.shape[shard->axis]));
      if (stacks) own.shape.insert(own.shape.begin(), 1);
      all.push_back(std::move(own));
    }
    return Picks::join(all, axis);
  }

  // Whether the shard divides parts or sections of different lengths, and any of them unevenly.
  bool has_unpaired_shares() const {
    if (!request.shard) return false;
    const Shard& shard = *request.shard;
    std::set<uint64_t> units;
    for (const Tensor& tensor : tensors) {
      const uint64_t length = tensor.slice(request.slice).shape()[shard.axis];
      for (const uint64_t part : shard.sections.empty() ? Shape{length} : shard.sections)
        units.insert(part / shard.granularity);
    }
    return units.size() > 1 && std::ranges::any_of(units, [&](uint64_t count) { return count % shard.ranks != 0; });
  }

  Weight ask(WeightLoader& loader, Backend* backend) const {
    WeightRequest own = request;
    own.backend = backend;
    return stacks ? loader.stack("w", parts, own) : loader.concatenate("w", parts, axis, own);
  }

  std::mt19937_64 random;
  std::vector<Tensor> tensors;
  std::vector<WeightPart> parts;
  WeightRequest request;
  Encoding target = DType::kF32;
  bool stacks;
  size_t axis;
};

TEST(WeightCuts, EqualPlainSlicingAndConcatenationOrAreRefused) {
  int refused = 0;
  for (uint64_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    const RandomWeight weight(seed);
    const Picks expected = weight.expected();
    const std::optional<Bytes> bytes = expected.bytes_as(weight.target);
    WeightLoader loader(archive_with(weight.tensors));
    if (weight.has_unpaired_shares()) {
      EXPECT_TRUE(contains(message_of<std::invalid_argument>([&] { weight.ask(loader, nullptr); }), "would not match"));
      continue;
    }
    if (!bytes) {
      ++refused;
      EXPECT_TRUE(contains(message_of<UnsupportedError>([&] { weight.ask(loader, nullptr); }), "blocks"));
      continue;
    }
    UploadedBackend device;
    std::vector<Weight> asked;
    if (seed % 3 != 0) asked.push_back(weight.ask(loader, nullptr));
    if (seed % 3 != 1) asked.push_back(weight.ask(loader, &device));
    const Weights weights = loader.load();
    for (const Weight& own : asked) {
      ASSERT_EQ(own.shape, expected.shape);
      ASSERT_EQ(own.encoding, weight.target);
      ASSERT_TRUE(loaded_bytes(weights, own) == *bytes);
    }
    EXPECT_EQ(device.uploaded, seed % 3 != 1 ? bytes->size() : 0);
  }
  EXPECT_GT(refused, 5);
  EXPECT_LT(refused, 100);
}

TEST(WeightCuts, SpanManyPiecesOfAnyStorage) {
  const Tensor plain = seeded_tensor("plain", {1100, 1300}, DType::kF32, 1);
  const std::vector<float> values = gaussian(1100 * 1500, 2);
  const Tensor fortran = Tensor::from_strided("fortran", DType::kF32, {1100, 1500}, values.data(), {4, 4 * 1100});
  const Archive both = archive_with({plain, fortran});
  const Shard shard{.axis = 1, .rank = 1, .ranks = 2};
  const Picks expected = Picks::join(
      {Picks::all_of(fortran).take(1, indexes_in(shard, 1500)), Picks::all_of(plain).take(1, indexes_in(shard, 1300))},
      1);
  const Bytes bytes = expected.bytes_as(DType::kF32).value();
  for (const Archive& archive : {both, open(memory_source(write_to_memory(both, {.to = "npz"}))),
                                 open(memory_source(write_to_memory(both, {.to = "npz", .compress = true})))}) {
    WeightLoader loader(archive);
    const Weight weight = loader.concatenate("w", {{"fortran"}, {"plain"}}, 1, {.shard = shard});
    UploadedBackend device;
    EXPECT_TRUE(loaded_bytes(loader.load(host_backend(), {.threads = 3}), weight) == bytes);
    EXPECT_TRUE(loaded_bytes(loader.load(device, {.threads = 3}), weight) == bytes);
  }
}

TEST(WeightCuts, DealHeadsAsAsked) {
  const auto share = [](const Shard& shard, uint64_t length) {
    const Range range = shard.range(length);
    return Shape{range.start, range.count};
  };
  EXPECT_EQ(share({.rank = 2, .ranks = 4, .granularity = 64}, 512), (Shape{256, 128}));
  EXPECT_EQ(share({.rank = 0, .ranks = 2, .granularity = 64, .uneven = true}, 576), (Shape{0, 320}));
  EXPECT_EQ(share({.rank = 1, .ranks = 2, .granularity = 64, .uneven = true}, 576), (Shape{320, 256}));
  EXPECT_EQ(share({.rank = 3, .ranks = 8, .granularity = 64, .replicate = true}, 128), (Shape{0, 64}));
  EXPECT_EQ(share({.rank = 4, .ranks = 8, .granularity = 64, .replicate = true}, 128), (Shape{64, 64}));

  const auto refusal = [](const Shard& shard) { return message_of<std::invalid_argument>([&] { shard.range(192); }); };
  EXPECT_TRUE(contains(refusal({.ranks = 2, .granularity = 64}), "`uneven`"));
  EXPECT_TRUE(contains(refusal({.ranks = 6, .granularity = 64, .uneven = true}), "`replicate`"));
  EXPECT_TRUE(contains(refusal({.ranks = 4, .granularity = 64, .replicate = true}), "too few for 4 ranks"));
  EXPECT_TRUE(contains(refusal({.granularity = 128}), "granularity"));
  EXPECT_TRUE(contains(refusal({.granularity = 0}), "granularity"));
  EXPECT_TRUE(contains(refusal({.rank = 2, .ranks = 2}), "no rank 2"));
  EXPECT_TRUE(contains(refusal({.ranks = 0}), "no rank 0"));
}

TEST(WeightCuts, KeepQueryHeadsWithTheirKeyHeads) {
  WeightLoader loader(
      archive_with({seeded_tensor("q", {9 * 4, 8}, DType::kF32, 1), seeded_tensor("k", {3 * 4, 8}, DType::kF32, 2)}));
  const Shard heads{.rank = 1, .ranks = 2, .granularity = 4, .uneven = true};
  EXPECT_THROW(loader.concatenate("qk", {{"q"}, {"k"}}, 0, {.shard = heads}), std::invalid_argument);
  Shard groups = heads;
  groups.granularity = 3 * 4;
  EXPECT_EQ(loader.concatenate("qk", {{"q", {}, groups}, {"k"}}, 0, {.shard = heads}).shape, (Shape{4 * 4, 8}));
}

TEST(WeightCuts, ExplainWhatDoesNotFit) {
  WeightLoader loader(
      archive_with({seeded_tensor("a", {4, 64}, q8_blocks(), 1), seeded_tensor("b", {6, 64}, DType::kF16, 2),
                    seeded_tensor("scalar", {}, DType::kF32, 3)}));
  const Shard quarter{.axis = 1, .rank = 1, .ranks = 4};
  EXPECT_TRUE(contains(message_of<UnsupportedError>([&] { loader.require("a", {.shard = quarter}); }),
                       "cuts through its blocks of 32 values"));
  EXPECT_THROW(loader.require("a", {.as = q8_blocks(), .slice = {{0, 4}, {16, 32}}}), UnsupportedError);
  EXPECT_TRUE(contains(message_of<UnsupportedError>([&] {
                         loader.concatenate("w", {{"a"}, {"b"}});
                       }),
                       "\"a\" is q8_0 and \"b\" is f16"));
  EXPECT_THROW(loader.concatenate("w", {{"b"}, {"b"}}, 1, {.as = q8_blocks(), .shard = quarter}), UnsupportedError);

  EXPECT_THROW(loader.concatenate("w", {{"a"}, {"b"}}, 1, {.as = DType::kF32}), std::invalid_argument);
  EXPECT_THROW(loader.concatenate("w", {{"a"}, {"a"}}, 2), std::invalid_argument);
  EXPECT_THROW(loader.concatenate("w", {}), std::invalid_argument);
  EXPECT_THROW(loader.concatenate("w", {{"a"}, {"c"}}), std::out_of_range);
  EXPECT_THROW(loader.stack("w", {{"a"}, {"b"}}, {.as = DType::kF32}), std::invalid_argument);
  EXPECT_THROW(loader.require("a", {.slice = {{3, 2}}}), std::invalid_argument);
  EXPECT_THROW(loader.require("a", {.shard = Shard{.axis = 2}}), std::invalid_argument);
  EXPECT_THROW(loader.require("a", {.shard = Shard{.sections = {2, 1}}}), std::invalid_argument);
  EXPECT_THROW(loader.require("scalar", {.shard = Shard{}}), std::invalid_argument);
  EXPECT_TRUE(loader.load().buffers().empty());

  const Weight scalars = loader.stack("w", {{"scalar"}, {"scalar"}});
  const Weight nothing = loader.require("a", {.slice = {{0, 0}}});
  EXPECT_EQ(scalars.shape, Shape{2});
  EXPECT_EQ(nothing.shape, (Shape{0, 64}));
  EXPECT_EQ(loader.load().offset(nothing), 64U);
}

TEST(WeightRequests, RefuseAtOnceToQuantizeWithoutAnImportanceMatrix) {
  const Encoding grid = Encoding::parse("iq2_xxs");
  WeightLoader loader(archive_with(
      {seeded_tensor("a", {256}, DType::kF32, 1), {"b", grid, {256}, memory_source(Bytes(grid.nbytes(256)))}}));
  EXPECT_TRUE(contains(message_of<UnsupportedError>([&] { loader.require("a", {.as = grid}); }), "importance matrix"));
  EXPECT_EQ(loader.require("b", {.as = grid}).encoding, grid);
}

TEST(WeightJoins, ConvertOnlyThePartsThatNeedIt) {
  const Archive archive =
      archive_with({{"a", q8_blocks(), {4, 64}, memory_source(Bytes(q8_blocks().nbytes(256), std::byte{3}))},
                    seeded_tensor("b", {6, 64}, DType::kF16, 2)});
  WeightLoader loader(archive);
  const Weight weight = loader.concatenate("w", {{"a"}, {"b"}}, 0, {.as = q8_blocks(), .shape = Shape{2, 5, 64}});
  Bytes expected = stored_bytes(archive.at("a"));
  std::ranges::copy(read_as(archive.at("b"), q8_blocks()), std::back_inserter(expected));
  EXPECT_EQ(weight.shape, (Shape{2, 5, 64}));
  EXPECT_EQ(loaded_bytes(loader.load(), weight), expected);
}

TEST(WeightJoins, KeepAScaleOnlyIfAllPartsHaveIt) {
  const Encoding sfp = Encoding::parse("sfp");
  const Archive archive = archive_with({seeded_tensor("a", {4, 6}, sfp, 1, 3), seeded_tensor("b", {4, 6}, sfp, 2, 3),
                                        seeded_tensor("c", {4, 6}, sfp, 3, 5)});
  const Shard shard{.axis = 1, .rank = 1, .ranks = 2};
  const auto halves = [&](const char* name) { return Picks::all_of(archive.at(name)).take(1, {3, 4, 5}); };
  WeightLoader loader(archive);
  const Weight stored = loader.concatenate("w", {{"a"}, {"b"}}, 0, {.shard = shard});
  const Weight decoded = loader.concatenate("w", {{"a"}, {"c"}}, 0, {.as = DType::kF32, .shard = shard});
  const Weights weights = loader.load();
  EXPECT_EQ(stored.scale, 3);
  EXPECT_EQ(loaded_bytes(weights, stored), Picks::join({halves("a"), halves("b")}, 0).bytes_as(sfp));
  EXPECT_EQ(decoded.scale, 1);
  EXPECT_EQ(loaded_bytes(weights, decoded), Picks::join({halves("a"), halves("c")}, 0).bytes_as(DType::kF32));
  EXPECT_TRUE(contains(message_of<UnsupportedError>([&] { loader.concatenate("w", {{"a"}, {"c"}}); }), "the scale 3"));
}

TEST(WeightJoins, TellADtypeWithAScaleFromThePlainOne) {
  const Tensor plain = seeded_tensor("plain", {6}, DType::kF32, 1);
  const Storage storage{.extent = plain_extent(memory_source(stored_bytes(plain))), .scale = 2};
  WeightLoader loader(archive_with({plain, {"scaled", strided_data({6}, kScaledF32, storage)}}));
  const std::vector<WeightPart> parts = {{"plain"}, {"scaled"}};
  EXPECT_TRUE(contains(message_of<UnsupportedError>([&] { loader.stack("w", parts); }), "is f32 with a scale"));
  const Weight joined = loader.stack("w", parts, {.as = DType::kF32});
  const Weights weights = loader.load();
  const auto* values = static_cast<const float*>(weights.data(joined));
  EXPECT_EQ(joined.scale, 1);
  for (int i = 0; i < 6; ++i) EXPECT_EQ(values[6 + i], 2 * values[i]);
}

TEST(WeightJoins, KeepBlocksThatRunAcrossRows) {
  const Encoding nuq = Encoding::parse("nuq");
  const Tensor tensor = seeded_tensor("a", {5, 384}, nuq, 1, 2);
  WeightLoader loader(archive_with({tensor}));
  const Weight again = loader.concatenate("w", {{"a", {{0, 2}}}, {"a", {{2, 3}}}});
  EXPECT_EQ(again.scale, 2);
  EXPECT_EQ(loaded_bytes(loader.load(), again), stored_bytes(tensor));
  EXPECT_THROW(loader.require("a", {.slice = {{1, 2}}}), UnsupportedError);
  EXPECT_THROW(loader.concatenate("w", {{"a"}, {"a"}}), UnsupportedError);
  EXPECT_THROW(loader.concatenate("w", {{"a"}, {"a"}}, 1), UnsupportedError);
}

TEST(TensorJoins, EqualPlainConcatenation) {
  std::mt19937_64 random(1);
  const Encoding encodings[] = {DType::kF16, q8_blocks(), DType::kF32};
  for (int round = 0; round < 60; ++round) {
    const size_t axis = random() % 3;
    const bool mixes = random() % 3 == 0;
    const uint64_t kind = random();
    std::vector<Tensor> parts;
    for (uint64_t i = 0; i < 3; ++i) {
      Shape shape = {2, 3, 32};
      shape[axis] *= random() % 3;
      parts.push_back(seeded_tensor("part", shape, encodings[(kind % 3 + (mixes ? i : 0)) % 3], random()));
    }
    const Picks expected =
        Picks::join({Picks::all_of(parts[0]), Picks::all_of(parts[1]), Picks::all_of(parts[2])}, axis);
    const Tensor joined = Tensor::concatenate("w", parts, axis);
    ASSERT_EQ(joined.shape(), expected.shape);
    ASSERT_EQ(joined.encoding(), mixes ? DType::kF32 : parts[0].encoding());
    ASSERT_EQ(stored_bytes(joined), expected.bytes_as(joined.encoding()));
  }
  const Tensor wide = Tensor::from_vector<int64_t>("wide", {1}, {(1LL << 40) + 1});
  EXPECT_EQ(Tensor::concatenate("w", {wide, wide}).to_vector<int64_t>()[1], (1LL << 40) + 1);
  EXPECT_THROW(Tensor::concatenate("w", {wide, Tensor::from_vector<int32_t>("b", {1}, {1})}), std::invalid_argument);
  EXPECT_THROW(Tensor::concatenate("w", {wide, Tensor::from_vector<float>("b", {1}, {1})}), std::invalid_argument);
  EXPECT_THROW(Tensor::concatenate("w", {wide, wide}, 1), std::invalid_argument);
  EXPECT_THROW(Tensor::concatenate("w", {}), std::invalid_argument);
}

Archive four_layers() {
  Archive archive;
  for (uint64_t i = 0; i < 4; ++i) archive.tensors.add(seeded_tensor(std::to_string(i), {64, 4096}, DType::kF32, i));
  return archive;
}

TEST(WeightBackends, GetOneAllocationEachAndShareOneReadOfTiedWeights) {
  const auto source = std::make_shared<WatchedSource>(write_to_memory(four_layers(), {.to = "gguf"}), false);
  WeightLoader loader(open(source));
  UploadedBackend first;
  UploadedBackend second;
  const Weight asked[] = {loader.require("0"),
                          loader.require("0", {.backend = &second}),
                          loader.require("0", {.backend = &first}),
                          loader.require("1", {.backend = &host_backend()}),
                          loader.require("2", {.backend = &second}),
                          loader.require("0", {.backend = &host_backend()})};
  source->bytes_read = 0;
  std::vector<Progress> reports;
  const Weights weights = loader.load(first, {.on_progress = [&](const Progress& own) { reports.push_back(own); }});
  constexpr uint64_t kEach = 1 << 20;
  EXPECT_EQ(source->bytes_read, 3 * kEach);
  for (const Progress& report : reports) EXPECT_EQ(report.total, 3 * kEach);
  EXPECT_EQ(reports.back().done, 3 * kEach);

  ASSERT_EQ(weights.buffers().size(), 3U);
  EXPECT_EQ(first.allocations + second.allocations, 2);
  EXPECT_EQ(weights.size(), kEach);
  EXPECT_EQ(weights.data(asked[0]), weights.allocation().address);
  EXPECT_EQ(weights.data(asked[2]), weights.allocation().address);
  EXPECT_EQ(weights.buffer(asked[4]).backend, &second);
  EXPECT_EQ(weights.buffer(asked[4]).size, 2 * kEach);
  for (const Weight& weight : asked)
    EXPECT_TRUE(loaded_bytes(weights, weight) == stored_bytes(loader.archive().at(weight.name)));
}

TEST(WeightBackends, AreAllReleasedAfterAFailureOrACancellation) {
  WeightLoader loader(four_layers());
  UploadedBackend first;
  UploadedBackend second;
  UploadedBackend unused;
  loader.require("0", {.backend = &first});
  loader.require("1", {.backend = &second});
  second.is_full = true;
  EXPECT_THROW(loader.load(unused), std::bad_alloc);
  EXPECT_TRUE(first.allocations == 1 && first.last.expired() && first.uploaded == 0);

  second.is_full = false;
  EXPECT_THROW(loader.load(unused, {.on_progress = [](const Progress& /*progress*/) { throw 1; }}), int);
  EXPECT_TRUE(second.allocations == 2 && first.last.expired() && second.last.expired());
  EXPECT_EQ(loader.load(unused).allocation().address, nullptr);
  EXPECT_EQ(unused.allocations, 0);
}

TEST(WeightBackends, FetchOnlyTheirSharesAndInTheOrderOfTheFile) {
  const auto source = std::make_shared<WatchedSource>(write_to_memory(four_layers(), {.to = "gguf"}), true);
  WeightLoader loader(open(source));
  UploadedBackend device;
  const Shard half{.rank = 1, .ranks = 2};
  loader.concatenate("w", {{"3"}, {"0"}}, 1, {.shard = half});
  loader.require("2", {.shard = half, .backend = &device});
  loader.require("1", {.shard = half});
  source->bytes_read = 0;
  source->prefetched.clear();
  loader.load();
  EXPECT_EQ(source->bytes_read, 2U << 20);
  ASSERT_EQ(source->prefetched.size(), 4U);
  EXPECT_TRUE(std::ranges::is_sorted(source->prefetched, {}, &ByteRange::offset));
  for (const ByteRange& range : source->prefetched) EXPECT_EQ(range.size, 512U << 10);
}

class MappedWeights : public testing::Test {
 protected:
  void TearDown() override { std::remove(path.c_str()); }

  Archive written(const Bytes& bytes) const {
    std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    return open(path);
  }

  const std::string path = testing::TempDir() + "tensorferry_mapped_" + std::to_string(std::random_device()());
};

TEST_F(MappedWeights, ShareOneMappingAndOutliveTheLoader) {
  const Archive model = four_layers();
  std::optional<WeightLoader> loader(written(write_to_memory(model, {.to = "gguf"})));
  const uint64_t offset = loader->archive().at("1").file_offset().value();
  const std::string file = loader->archive().files.at(0);
  EXPECT_EQ(loader->archive().at("1").file(), file);
  UploadedBackend device;
  const Weight whole = loader->require("1", {.shape = Shape{64 * 4096}});
  const Weight rows = loader->require("3", {.shard = Shard{.rank = 1, .ranks = 2}});
  const Weight neighbours = loader->concatenate("w", {{"1"}, {"2"}});
  const Weight copied[] = {loader->require("0", {.as = DType::kF16}), loader->require("0", {.backend = &device}),
                           loader->require("0", {.shard = Shard{.axis = 1, .ranks = 2}}),
                           loader->require("0", {.slice = {{0, 1}, {1, 8}}}), loader->concatenate("w", {{"2"}, {"1"}})};
  std::vector<Progress> reports;
  const Weights weights =
      loader->load(*mapped_backend(32), {.on_progress = [&](const Progress& own) { reports.push_back(own); }});
  const Weights read = loader->load();
  loader.reset();

  for (const Progress& report : reports) EXPECT_EQ(report.total, reports.back().done);
  ASSERT_EQ(weights.buffers().size(), 3U);
  const WeightBuffer& mapping = weights.buffers()[0];
  EXPECT_EQ(mapping.file, file);
  EXPECT_EQ(mapping.file_offset + weights.offset(whole), offset);
  EXPECT_EQ(mapping.size, weights.offset(rows) + rows.nbytes);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(mapping.allocation.address) % 4096, 0U);
  for (const Weight& weight : {whole, rows, neighbours}) {
    EXPECT_TRUE(weights.is_mapped(weight) && !read.is_mapped(weight));
    EXPECT_TRUE(loaded_bytes(weights, weight) == loaded_bytes(read, weight));
  }
  for (const Weight& weight : copied) {
    EXPECT_FALSE(weights.is_mapped(weight));
    EXPECT_TRUE(loaded_bytes(weights, weight) == loaded_bytes(read, weight));
  }
  std::memset(weights.data(whole), 0, 64);
  EXPECT_TRUE(stored_bytes(open(path).at("1")) == stored_bytes(model.at("1")));
}

TEST_F(MappedWeights, EqualPlainSlicingAndConcatenation) {
  int mapped = 0;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    const RandomWeight weight(seed);
    const std::optional<Bytes> expected = weight.expected().bytes_as(weight.target);
    if (!expected || weight.has_unpaired_shares()) continue;
    WeightLoader loader(written(write_to_memory(archive_with(weight.tensors), {.to = "gguf"})));
    const Weight asked = weight.ask(loader, nullptr);
    const Weights weights = loader.load(*mapped_backend());
    ASSERT_TRUE(loaded_bytes(weights, asked) == *expected);
    mapped += weights.is_mapped(asked) ? 1 : 0;
  }
  EXPECT_GT(mapped, 2);
}

TEST_F(MappedWeights, AreAlignedForTheirTypeAndAsAsked) {
  written(write_to_memory(four_layers(), {.to = "gguf"}));
  const auto source = file_source(path);
  for (const uint64_t alignment : {1U, 16U, 4096U}) {
    for (const uint64_t offset : {2U, 4U, 16U, 4096U}) {
      const Tensor tensor("w", DType::kI32, {9}, source, offset);
      WeightLoader loader(archive_with({tensor}));
      const Weight weight = loader.require("w");
      const Weights weights = loader.load(*mapped_backend(alignment));
      EXPECT_EQ(weights.is_mapped(weight), offset % alignment == 0 && offset % 4 == 0);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(weights.data(weight)) % std::max<uint64_t>(alignment, 4), 0U);
      EXPECT_EQ(loaded_bytes(weights, weight), stored_bytes(tensor));
    }
  }
  EXPECT_THROW(mapped_backend(24), std::invalid_argument);

  WeightLoader in_memory(four_layers());
  const Weight weight = in_memory.require("0");
  EXPECT_FALSE(in_memory.load(*mapped_backend()).is_mapped(weight));
  EXPECT_FALSE(in_memory.archive().at("0").file_offset());
}

TEST_F(MappedWeights, LeaveColumnsToBeReadFromTheFileAtAnyPitch) {
  Archive model;
  for (const uint64_t columns : {3U, 1000U, 3072U, 3073U})
    model.tensors.add(seeded_tensor(std::to_string(columns), {2, 70, columns}, DType::kF32, columns));
  for (const char* format : {"gguf", "npz"}) {
    WeightLoader loader(written(write_to_memory(model, {.to = format})));
    const WeightRequest last{.shard = Shard{.axis = 2, .rank = 2, .ranks = 3, .uneven = true}};
    std::vector<Weight> asked;
    for (const Tensor& tensor : model.tensors) asked.push_back(loader.require(tensor.name(), last));
    const Weights weights = loader.load(*mapped_backend());
    for (const Weight& weight : asked) {
      const Tensor& whole = model.at(weight.name);
      const Tensor expected = whole.slice({{0, 2}, {0, 70}, last.shard->range(whole.shape()[2])});
      EXPECT_TRUE(loaded_bytes(weights, weight) == stored_bytes(expected)) << format << ' ' << weight.name;
    }
  }
}

TEST_F(MappedWeights, HaveTheirChecksumsCheckedUnlessThatIsOff) {
  Bytes bytes =
      write_to_memory(archive_with({Tensor::from_vector("w", {9000}, std::vector<uint8_t>(9000))}), {.to = "npz"});
  bytes[5000] = std::byte{1};
  WeightLoader loader(written(bytes));
  const Weight weight = loader.require("w", {.slice = {{0, 100}}});
  EXPECT_TRUE(contains(message_of<FormatError>([&] { loader.load(*mapped_backend()); }), "CRC mismatch"));
  EXPECT_TRUE(loader.load(*mapped_backend(), {.verify = false}).is_mapped(weight));
}

TEST_F(MappedWeights, AreRefusedIfTheFileChangedAfterItWasOpened) {
  WeightLoader loader(written(write_to_memory(four_layers(), {.to = "gguf"})));
  loader.require("3");
  std::ofstream(path, std::ios::binary) << "GGUF";
  EXPECT_THROW(loader.load(*mapped_backend()), Error);
}

TEST(WeightLoaderOfAFolder, RefusesToLeaveOutItsAdapter) {
  Archive folder = archive_with({Tensor::from_vector<float>("w", {2}, {1, 2})});
  folder.files = {"model.safetensors"};
  folder.attachments = {{"config.json", {}}, {"adapter_config.json", {}}, {"adapter_model.safetensors", {}}};
  WeightLoader loader(folder);
  const Weight weight = loader.require("w");
  EXPECT_THROW(loader.load(), InexactError);
  EXPECT_EQ(static_cast<float*>(loader.load(host_backend(), {.allow_inexact = true}).data(weight))[1], 2);
}

}  // namespace
}  // namespace ferry::test
