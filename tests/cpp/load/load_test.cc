// Tests arrays, DLPack and the weight loader.
#include <filesystem>

#include "io/paths.h"
#include "load/dlpack_abi.h"
#include "support.h"

namespace ferry::test {
namespace {

Archive small_model() {
  Archive archive;
  archive.tensors.add(Tensor::from_vector("blk.0.attn.weight", {3000, 256}, gaussian(3000 * 256, 1)));
  archive.tensors.add(Tensor::from_vector("blk.0.norm.weight", {3}, std::vector<double>{1, 2, 3}));
  archive.tensors.add(Tensor::from_vector<int32_t>("ids", {2, 2}, {1, 2, 3, 4}));
  archive.metadata.set("layers", uint32_t{0});
  archive.metadata.set("big", int64_t{-5'000'000'000});
  archive.metadata.set("eps", 0.5F);
  archive.metadata.set("name", "tiny");
  archive.metadata.set("sizes", std::vector<uint8_t>{1, 2});
  return open(memory_source(write_to_memory(archive, {.quantize = "Q8_0", .to = "gguf"})));
}

bool holds(const void* memory, const Bytes& expected) {
  return std::equal(expected.begin(), expected.end(), static_cast<const std::byte*>(memory));
}

// A backend whose memory can be written only through `upload`.
struct RecordingBackend final : Backend {
  uint64_t alignment() const override { return 256; }
  Allocation allocate(uint64_t size) override {
    ++allocations;
    memory.resize(size);
    return {memory.data()};
  }
  void upload(const Allocation& /*allocation*/, uint64_t offset, std::span<const std::byte> bytes) override {
    if (++uploads == failing_upload) throw DeviceError("lost");
    largest = std::max(largest, bytes.size());
    std::ranges::copy(bytes, &memory.at(offset));
  }

  Bytes memory;
  int allocations = 0;
  int uploads = 0;
  int failing_upload = -1;
  size_t largest = 0;
};

TEST(Load, GivesAlignedArraysAndLeavesIntegersAlone) {
  const Archive archive = small_model();
  const auto arrays = load(archive, DType::kF16);
  ASSERT_EQ(arrays.size(), 3U);
  for (const auto& [name, array] : arrays) {
    EXPECT_EQ(array.dtype(), name == "ids" ? DType::kI32 : DType::kF16);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(array.bytes().data()) % 64, 0U);
    EXPECT_TRUE(holds(array.bytes().data(), read_as(archive.at(name), array.dtype())));
  }
  EXPECT_THROW(arrays[0].second.values<float>(), std::invalid_argument);
}

TEST(Map, IsPrivateAndOutlivesTheFile) {
  const std::string path = temporary_path_in(temporary_folder());
  convert(small_model(), path, {.to = "gguf"});
  std::optional<Archive> archive = open(path);
  std::filesystem::remove(path);
  const Array first = map(archive->at("ids")).value();
  const Array row = map(archive->at("ids").slice({{1, 1}})).value();
  const Array blocks = map_bytes(archive->at("blk.0.attn.weight")).value();
  EXPECT_FALSE(map(archive->at("blk.0.attn.weight")));
  EXPECT_FALSE(map(small_model().at("ids")));

  first.values<int32_t>()[2] = -1;
  EXPECT_EQ(archive->at("ids").to_vector<int32_t>()[2], 3);
  archive.reset();
  EXPECT_EQ(row.values<int32_t>()[0], 3);
  EXPECT_TRUE(holds(blocks.bytes().data(), stored_bytes(small_model().at("blk.0.attn.weight"))));
}

TEST(WeightLoading, FillsOneAllocationOnEitherKindOfBackend) {
  const Archive archive = small_model();
  std::optional<WeightLoader> loader(archive);
  const std::vector<Weight> wanted = {
      loader->require("blk.0.norm.weight", {.as = DType::kF16}),
      loader->require("blk.0.attn.weight"),
      loader->require("blk.0.attn.weight", {.as = DType::kF32, .shape = Shape{3000, 16, 16}}),
      loader->optional("ids", {.shape = Shape{4}}).value(),
  };
  EXPECT_EQ(wanted[1].encoding.name(), "q8_0");
  EXPECT_EQ(wanted[3].shape, Shape{4});
  EXPECT_EQ(loader->require("blk.0.attn.weight").slot, wanted[1].slot);

  RecordingBackend device;
  const Weights loaded[] = {loader->load(), loader->load(device, {.threads = 4})};
  loader.reset();
  for (const Weights& weights : loaded) {
    for (const Weight& weight : wanted) {
      EXPECT_EQ(weights.offset(weight) % (&weights == loaded ? 64 : 256), 0U);
      EXPECT_TRUE(holds(weights.data(weight), read_as(archive.at(weight.name), weight.encoding))) << weight.name;
    }
  }
  EXPECT_EQ(device.allocations, 1);
  EXPECT_LE(device.largest, 1U << 20);
}

TEST(WeightLoading, ExplainsWhatCannotBeHad) {
  WeightLoader loader(small_model());
  EXPECT_FALSE(loader.optional("output.weight"));
  EXPECT_TRUE(contains(message_of<std::out_of_range>([&] { loader.require("blk.0.nrm.weight"); }),
                       "nearest is \"blk.0.norm.weight\""));
  EXPECT_THROW(loader.require("ids", {.shape = Shape{5}}), std::invalid_argument);
  EXPECT_THROW(loader.require("ids", {.as = DType::kC64}), UnsupportedError);
  EXPECT_THROW(loader.require("blk.0.attn.weight", {.shape = Shape{3000, 16, 16}}), UnsupportedError);

  loader.require("blk.0.attn.weight", {.as = DType::kF32});
  RecordingBackend device;
  device.failing_upload = 2;
  EXPECT_THROW(loader.load(device), DeviceError);
}

TEST(MetadataGetters, TellAbsentFromZeroAndNameAMismatch) {
  const Metadata metadata = small_model().metadata;
  EXPECT_EQ(metadata.get<int64_t>("layers"), 0);
  EXPECT_EQ(metadata.get<int64_t>("absent"), std::nullopt);
  EXPECT_EQ(metadata.require<double>("eps"), 0.5);
  EXPECT_EQ(metadata.require<std::string>("name"), "tiny");
  EXPECT_EQ(metadata.require<std::vector<int32_t>>("sizes"), (std::vector{1, 2}));
  EXPECT_TRUE(contains(message_of<FormatError>([&] { metadata.get<uint32_t>("name"); }),
                       "is the str \"tiny\", which cannot be read as u32"));
  EXPECT_THROW(metadata.get<int32_t>("big"), FormatError);
  EXPECT_THROW(metadata.get<int32_t>("eps"), FormatError);
  EXPECT_THROW(metadata.get<bool>("layers"), FormatError);
  EXPECT_THROW(metadata.require<bool>("absent"), std::out_of_range);
}

TEST(DLPack, SharesMemoryAndReleasesItOnce) {
  const Array array = read(small_model().at("ids"));
  {
    const Tensor versioned = from_dlpack("a", to_dlpack(array));
    const Tensor legacy = from_dlpack("b", to_legacy_dlpack(array));
    EXPECT_EQ(array.owner().use_count(), 3);
    array.values<int32_t>()[0] = 9;
    EXPECT_EQ(versioned.to_vector<int32_t>(), (std::vector{9, 2, 3, 4}));
    EXPECT_EQ(legacy.shape(), array.shape());
  }
  EXPECT_EQ(array.owner().use_count(), 1);
}

TEST(DLPack, ImportsHonourStridesAndReleaseWhatTheyRefuse) {
  const Array array = read(small_model().at("ids"));
  const auto altered = [&](auto alter) {
    DLManagedTensorVersioned* managed = to_dlpack(array);
    alter(*reinterpret_cast<dlpack::Versioned*>(managed));
    return from_dlpack("t", managed).to_vector<int32_t>();
  };
  EXPECT_EQ(altered([](auto& m) { m.dl_tensor.strides = nullptr; }), (std::vector{1, 2, 3, 4}));
  const auto flip_rows = [](auto& m) {
    m.dl_tensor.byte_offset = 8;
    m.dl_tensor.strides[0] = -2;
  };
  EXPECT_EQ(altered(flip_rows), (std::vector{3, 4, 1, 2}));
  EXPECT_THROW(altered([](auto& m) { m.major = 2; }), UnsupportedError);
  EXPECT_THROW(altered([](auto& m) { m.dl_tensor.lanes = 4; }), UnsupportedError);
  EXPECT_THROW(altered([](auto& m) { m.dl_tensor.device_type = 10; }), DeviceError);
  EXPECT_THROW(altered([](auto& m) { m.dl_tensor.shape[0] = -1; }), std::invalid_argument);
  EXPECT_EQ(array.owner().use_count(), 1);
}

}  // namespace
}  // namespace ferry::test
