// The weight loader through the C API.
#include <cstdio>
#include <cstring>

#include "c_support.h"

namespace ferry::test {
namespace {

CLoader small_loader() {
  CLoader loader;
  EXPECT_OK(ferry_loader_new(open_small_gguf(), loader.out(), nullptr));
  return loader;
}

ferry_weight request(ferry_loader* loader, const char* name, const ferry_weight_options* options = nullptr) {
  ferry_weight weight = 0;
  EXPECT_OK(ferry_loader_request(loader, name, FERRY_NUL_TERMINATED, options, &weight, nullptr));
  return weight;
}

std::vector<float> floats_of(const ferry_weights* weights, ferry_weight weight) {
  auto info = sized<ferry_weight_info>();
  EXPECT_OK(ferry_weights_get_info(weights, weight, &info, nullptr));
  const auto* first = static_cast<const float*>(ferry_weights_data(weights, weight));
  EXPECT_EQ(first, info.data);
  return {first, first + info.nbytes / 4};
}

// A device whose memory has no address, and which logs what happens to it.
struct OpaqueDevice {
  Bytes memory;
  std::string log;
  int32_t allocate_result = 0;
  int32_t upload_result = 0;

  static OpaqueDevice& of(void* self) { return *static_cast<OpaqueDevice*>(self); }

  CBackend backend(const char* device = nullptr) {
    auto callbacks = sized<ferry_backend_callbacks>();
    callbacks.alignment = 1024;
    callbacks.device = device;
    callbacks.user_data = this;
    callbacks.allocate = [](void* self, uint64_t size, void** /*address*/, void** buffer) {
      of(self).memory.resize(size);
      of(self).log += "allocate ";
      *buffer = &of(self).memory;
      return of(self).allocate_result;
    };
    callbacks.upload = [](void* self, void* buffer, uint64_t offset, const void* bytes, uint64_t size) {
      std::memcpy(&static_cast<Bytes*>(buffer)->at(offset), bytes, size);
      return of(self).upload_result;
    };
    callbacks.deallocate = [](void* self, void* /*buffer*/) { of(self).log += "deallocate "; };
    callbacks.release = [](void* self) { of(self).log += "release"; };
    CBackend made;
    EXPECT_OK(ferry_backend_custom(&callbacks, made.out(), nullptr));
    return made;
  }
};

TEST(CLoader, WeightsAreNumberedAndOutliveTheLoader) {
  CLoader loader = small_loader();
  auto options = sized<ferry_weight_options>();
  options.flags = FERRY_WEIGHT_OPTIONAL;
  EXPECT_EQ(request(loader, "absent", &options), 0U);
  EXPECT_EQ(request(loader, "b", &options), 1U);
  const uint64_t flat = 128;
  options.encoding = "f16";
  options.shape = &flat;
  options.rank = 1;
  EXPECT_EQ(request(loader, "a", &options), 2U);
  ferry_weight absent = 9;
  EXPECT_EQ(ferry_loader_request(loader, "absent", -1, nullptr, &absent, nullptr), FERRY_ERROR_NOT_FOUND);
  EXPECT_EQ(absent, 0U);

  auto info = sized<ferry_weight_info>();
  ASSERT_OK(ferry_loader_get_info(loader, 2, &info, nullptr));
  EXPECT_EQ(std::tuple(std::string(info.encoding), info.rank, info.nbytes, info.ggml_type),
            std::tuple("f16", 1U, 256U, 1));
  CWeights weights;
  ASSERT_OK(ferry_loader_load(loader, nullptr, nullptr, weights.out(), nullptr));
  const ferry_weight late = request(loader, "a");
  loader.reset();
  EXPECT_EQ(floats_of(weights, 1), counting(128, 1000));
  for (const ferry_weight unknown : {absent, late}) {
    EXPECT_EQ(ferry_weights_data(weights, unknown), nullptr);
    EXPECT_EQ(ferry_weights_get_info(weights, unknown, &info, nullptr), FERRY_ERROR_ARGUMENT);
  }
}

TEST(CLoader, AWeightGoesToItsOwnBackend) {
  OpaqueDevice device;
  CLoader loader = small_loader();
  {
    const CBackend backend = device.backend();
    auto options = sized<ferry_weight_options>();
    options.backend = backend;
    request(loader, "a", &options);
    request(loader, "b", &options);
  }
  const ferry_weight on_host = request(loader, "b");
  CWeights weights;
  ASSERT_OK(ferry_loader_load(loader, nullptr, nullptr, weights.out(), nullptr));
  loader.reset();
  EXPECT_EQ(floats_of(weights, on_host), counting(128, 1000));

  auto info = sized<ferry_weight_info>();
  auto buffer = sized<ferry_buffer_info>();
  ASSERT_OK(ferry_weights_get_info(weights, 2, &info, nullptr));
  ASSERT_OK(ferry_weights_buffer_at(weights, info.buffer_index, &buffer, nullptr));
  EXPECT_EQ(ferry_weights_buffer_count(weights), 2U);
  EXPECT_TRUE(info.data == nullptr && buffer.buffer == &device.memory && buffer.user_data == &device);
  EXPECT_EQ(std::tuple(info.offset, buffer.file_offset, std::string(buffer.device)), std::tuple(1024U, -1, ""));
  EXPECT_EQ(std::memcmp(&device.memory.at(info.offset), counting(128, 1000).data(), info.nbytes), 0);
  EXPECT_EQ(device.log, "allocate ");
  weights.reset();
  EXPECT_EQ(device.log, "allocate deallocate release");
}

TEST(CLoader, AFailedLoadFreesJustWhatWasAllocated) {
  const CLoader loader = small_loader();
  request(loader, "a");
  const auto log_of_failure = [&](OpaqueDevice device, const char* kind = nullptr) {
    CWeights weights;
    EXPECT_EQ(ferry_loader_load(loader, device.backend(kind), nullptr, weights.out(), nullptr), FERRY_ERROR_CALLBACK);
    return device.log;
  };
  EXPECT_EQ(log_of_failure({{}, "", 1, 0}), "allocate release");
  EXPECT_EQ(log_of_failure({{}, "", 0, 1}), "allocate deallocate release");
  EXPECT_EQ(log_of_failure({}, "cpu"), "allocate deallocate release");  // Ordinary memory needs an address.
}

TEST(CLoader, PartsOfANewerCallerAreShardedAndJoined) {
  struct NewerPart {
    ferry_weight_part known;
    uint64_t added;
  };
  const ferry_range first_row = {0, 1, 0};
  const NewerPart parts[] = {{{sizeof(NewerPart), "a", 0, nullptr, 0, nullptr}, 0},
                             {{sizeof(NewerPart), "bX", 1, &first_row, 1, nullptr}, 0}};
  auto shard = sized<ferry_shard>();
  shard.axis = 1;
  shard.rank = 15;
  shard.ranks = 16;
  const ferry_range last_row = {3, 1, 0};
  auto options = sized<ferry_weight_options>();
  options.shard = &shard;
  options.slice = &last_row;
  options.slice_rank = 1;

  const CLoader loader = small_loader();
  ferry_weight joined = 0;
  ferry_weight stacked = 0;
  ASSERT_OK(ferry_loader_concatenate(loader, "ab", -1, &parts[0].known, 2, 0, &options, &joined, nullptr));
  ASSERT_OK(ferry_loader_stack(loader, "ab", -1, &parts[0].known, 2, &options, &stacked, nullptr));
  CWeights weights;
  ASSERT_OK(ferry_loader_load(loader, nullptr, nullptr, weights.out(), nullptr));
  EXPECT_EQ(floats_of(weights, joined), (std::vector<float>{126, 127, 1030, 1031}));
  EXPECT_EQ(floats_of(weights, stacked), floats_of(weights, joined));
  auto info = sized<ferry_weight_info>();
  ASSERT_OK(ferry_weights_get_info(weights, stacked, &info, nullptr));
  EXPECT_EQ(Shape(info.shape, info.shape + info.rank), (Shape{2, 1, 2}));
  shard.rank = 16;
  EXPECT_EQ(ferry_loader_request(loader, "a", -1, &options, &joined, nullptr), FERRY_ERROR_ARGUMENT);
}

TEST(CLoader, AnOptionalJoinedWeightHasAllOfItsPartsOrNone) {
  const CLoader loader = small_loader();
  auto options = sized<ferry_weight_options>();
  options.flags = FERRY_WEIGHT_OPTIONAL;
  ferry_weight_part parts[] = {sized<ferry_weight_part>(), sized<ferry_weight_part>()};
  const auto expect = [&](const char* first, const char* second, ferry_status status, bool is_present) {
    parts[0].name = first;
    parts[1].name = second;
    ferry_weight weight = 0;
    EXPECT_EQ(ferry_loader_concatenate(loader, "w", -1, parts, 2, 0, &options, &weight, nullptr), status);
    EXPECT_EQ(weight != 0, is_present);
    EXPECT_EQ(ferry_loader_stack(loader, "w", -1, parts, 2, &options, &weight, nullptr), status);
    EXPECT_EQ(weight != 0, is_present);
  };
  expect("a", "b", FERRY_OK, true);
  expect("x", "y", FERRY_OK, false);
  expect("x", "b", FERRY_ERROR_NOT_FOUND, false);
  options.flags = 0;
  expect("x", "y", FERRY_ERROR_NOT_FOUND, false);
  parts[1].struct_size -= sizeof(uint64_t);
  expect("a", "b", FERRY_ERROR_ARGUMENT, false);
}

TEST(CLoader, AnInfoStaysValidWhileMoreIsRequested) {
  const CLoader loader = small_loader();
  auto before = sized<ferry_weight_info>();
  auto after = before;
  ASSERT_OK(ferry_loader_get_info(loader, request(loader, "a"), &before, nullptr));
  for (int i = 0; i < 100; ++i) request(loader, "b");
  ASSERT_OK(ferry_loader_get_info(loader, 1, &after, nullptr));
  EXPECT_TRUE(before.name == after.name && before.shape == after.shape);
}

TEST(CLoader, AnEncodingThatNeedsAnImportanceIsRefused) {
  const std::vector<float> values(256);
  const uint64_t shape[] = {1, 256};
  CTensor tensor;
  CArchive archive;
  CLoader loader;
  ASSERT_OK(
      ferry_tensor_from_memory("w", 1, "f32", shape, 2, values.data(), 1024, nullptr, nullptr, tensor.out(), nullptr));
  ASSERT_OK(ferry_archive_new(archive.out(), nullptr));
  ASSERT_OK(ferry_archive_add_tensor(archive, tensor, nullptr));
  ASSERT_OK(ferry_loader_new(archive, loader.out(), nullptr));
  auto options = sized<ferry_weight_options>();
  options.encoding = "iq2_xxs";
  ferry_weight weight = 0;
  CWeights weights;
  EXPECT_TRUE(ferry_loader_request(loader, "w", 1, &options, &weight, nullptr) != FERRY_OK ||
              ferry_loader_load(loader, nullptr, nullptr, weights.out(), nullptr) != FERRY_OK);
}

TEST(CLoader, WeightsAreMappedFromAFileWithANonAsciiName) {
  const std::string path = testing::TempDir() + "tensorferry_c_\xC3\xA9\xE6\x97\xA5.gguf";
  ASSERT_OK(ferry_archive_write(open_small_gguf(), path.c_str(), nullptr, nullptr, nullptr));
  CArchive archive;
  CLoader loader;
  CBackend backend;
  CWeights weights;
  ASSERT_OK(ferry_open(path.c_str(), nullptr, archive.out(), nullptr));
  ASSERT_OK(ferry_loader_new(archive, loader.out(), nullptr));
  const ferry_weight weight = request(loader, "b");
  EXPECT_EQ(ferry_backend_mapped(3, backend.out(), nullptr), FERRY_ERROR_ARGUMENT);
  ASSERT_OK(ferry_backend_mapped(0, backend.out(), nullptr));
  ASSERT_OK(ferry_loader_load(loader, backend, nullptr, weights.out(), nullptr));
  EXPECT_EQ(floats_of(weights, weight), counting(128, 1000));

  auto stored = sized<ferry_tensor_info>();
  auto info = sized<ferry_weight_info>();
  auto buffer = sized<ferry_buffer_info>();
  const CTensor tensor = tensor_named(archive, "b");
  ASSERT_OK(ferry_tensor_get_info(tensor, &stored, nullptr));
  ASSERT_OK(ferry_weights_get_info(weights, weight, &info, nullptr));
  ASSERT_OK(ferry_weights_buffer_at(weights, info.buffer_index, &buffer, nullptr));
  EXPECT_STREQ(buffer.file, stored.file);
  EXPECT_EQ(buffer.file_offset + static_cast<int64_t>(info.offset), stored.file_offset);
  std::remove(path.c_str());
}

}  // namespace
}  // namespace ferry::test
