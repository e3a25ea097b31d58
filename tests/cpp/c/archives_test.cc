// Listing, metadata, reading, quantizing, DLPack and converting through the C API.
#include <cstdio>
#include <cstring>
#include <thread>

#include "c_support.h"

namespace ferry::test {
namespace {

TEST(CArchives, ANameThatIsAbsentSuggestsTheNearest) {
  const CArchive archive = open_small_gguf();
  CValue value;
  CTensor tensor;
  CError error;
  EXPECT_EQ(ferry_archive_find_value(archive, "nestedX", 7, value.out(), error.out()), FERRY_ERROR_NOT_FOUND);
  EXPECT_TRUE(contains(ferry_error_message(error), "\"nested\""));
  EXPECT_OK(ferry_archive_find_value(archive, "nestedX", 6, value.out(), nullptr));
  EXPECT_EQ(ferry_archive_find_tensor(archive, "a\0", 2, tensor.out(), nullptr), FERRY_ERROR_NOT_FOUND);
  EXPECT_EQ(ferry_archive_find_tensor(archive, nullptr, 0, tensor.out(), error.out()), FERRY_ERROR_NOT_FOUND);
  EXPECT_EQ(ferry_archive_tensor_at(archive, 2, tensor.out(), nullptr), FERRY_ERROR_ARGUMENT);
}

TEST(CMetadata, ScalarsConvertOnlyIfTheyFit) {
  const CArchive archive = open_small_gguf();
  int64_t integer = 0;
  uint64_t count = 0;
  double number = 0;
  int32_t truth = 0;
  const char* text = "";
  EXPECT_OK(ferry_archive_get_int(archive, "negative", -1, &integer, nullptr));
  EXPECT_OK(ferry_archive_get_uint(archive, "count", -1, &count, nullptr));
  EXPECT_OK(ferry_archive_get_double(archive, "count", -1, &number, nullptr));
  EXPECT_EQ(std::tuple(integer, count, number), std::tuple(-1, 7U, 7.0));
  EXPECT_EQ(ferry_archive_get_uint(archive, "negative", -1, &count, nullptr), FERRY_ERROR_FORMAT);
  EXPECT_EQ(ferry_archive_get_bool(archive, "flags", -1, &truth, nullptr), FERRY_ERROR_FORMAT);
  EXPECT_EQ(ferry_archive_get_string(archive, "count", -1, &text, nullptr, nullptr), FERRY_ERROR_FORMAT);
  EXPECT_EQ(count, 0U);
  EXPECT_EQ(text, nullptr);
}

TEST(CMetadata, ArraysOutliveTheirArchive) {
  CValue flags;
  CValue nested;
  CValue inner;
  ASSERT_OK(ferry_archive_find_value(open_small_gguf(), "flags", -1, flags.out(), nullptr));
  ASSERT_OK(ferry_archive_find_value(open_small_gguf(), "nested", -1, nested.out(), nullptr));
  auto info = sized<ferry_value_info>();
  ASSERT_OK(ferry_value_get_info(flags, &info, nullptr));
  EXPECT_EQ(std::string(static_cast<const char*>(info.items), info.count), std::string("\1\0\1", 3));
  ASSERT_OK(ferry_value_get_info(nested, &info, nullptr));
  EXPECT_EQ(std::tuple(info.is_array, info.item_type, info.count), std::tuple(1, int32_t{FERRY_TYPE_ARRAY}, 2U));

  const char* text = nullptr;
  EXPECT_EQ(ferry_value_string_at(nested, 0, &text, nullptr, nullptr), FERRY_ERROR_FORMAT);
  EXPECT_EQ(ferry_value_array_at(nested, 2, inner.out(), nullptr), FERRY_ERROR_ARGUMENT);
  ASSERT_OK(ferry_value_array_at(nested, 1, inner.out(), nullptr));
  nested.reset();
  ASSERT_OK(ferry_value_string_at(inner, 0, &text, nullptr, nullptr));
  EXPECT_STREQ(text, "x");
}

TEST(CMetadata, AVocabularysStringsAreLentAndNotCopied) {
  const std::vector<const char*> tokens(150'000, "token");
  CValue made;
  CValue found;
  CArchive archive;
  ASSERT_OK(ferry_value_from_strings(tokens.data(), nullptr, tokens.size(), made.out(), nullptr));
  ASSERT_OK(ferry_archive_new(archive.out(), nullptr));
  ASSERT_OK(ferry_archive_set_value(archive, "tokens", -1, made, nullptr));
  ASSERT_OK(ferry_archive_find_value(archive, "tokens", -1, found.out(), nullptr));
  ASSERT_OK(ferry_archive_remove_value(archive, "tokens", -1, nullptr));
  EXPECT_EQ(ferry_archive_key_count(archive), 0U);
  const char* texts[2] = {};
  for (uint64_t i = 0; i < tokens.size(); ++i) {
    ferry_value_string_at(made, i, &texts[0], nullptr, nullptr);
    ferry_value_string_at(found, i, &texts[1], nullptr, nullptr);
    ASSERT_TRUE(texts[0] != nullptr && texts[0] == texts[1]);
  }
}

TEST(CMetadata, ValuesAreMadeFromNumbersAndArrays) {
  const uint8_t truths[] = {0, 2};
  CValue scalar;
  CValue bools;
  CValue nested;
  ASSERT_OK(ferry_value_from_numbers(FERRY_TYPE_U8, truths, 1, 0, scalar.out(), nullptr));
  ASSERT_OK(ferry_value_from_numbers(FERRY_TYPE_BOOL, truths, 2, 1, bools.out(), nullptr));
  const ferry_value* items[] = {bools, scalar};
  EXPECT_EQ(ferry_value_from_arrays(items, 2, nested.out(), nullptr), FERRY_ERROR_ARGUMENT);
  ASSERT_OK(ferry_value_from_arrays(items, 1, nested.out(), nullptr));
  CText json;
  ASSERT_OK(ferry_value_to_json(nested, json.out(), nullptr));
  EXPECT_STREQ(json, "[[false, true]]");
  for (const ferry_type type : {-1, int32_t{FERRY_TYPE_STRING}, int32_t{FERRY_TYPE_ARRAY}, 13})
    EXPECT_EQ(ferry_value_from_numbers(type, truths, 1, 1, scalar.out(), nullptr), FERRY_ERROR_ARGUMENT);
  EXPECT_EQ(ferry_value_from_numbers(FERRY_TYPE_U8, truths, 0, 0, scalar.out(), nullptr), FERRY_ERROR_ARGUMENT);
  EXPECT_EQ(ferry_value_from_numbers(FERRY_TYPE_F64, truths, UINT64_MAX, 1, scalar.out(), nullptr),
            FERRY_ERROR_ARGUMENT);
}

TEST(CMetadata, ArraysAreNestedOnlyAsDeepAsAFileMayHaveThem) {
  std::vector<CValue> levels(1);
  ASSERT_OK(ferry_value_parse("u8[]", "[1]", -1, levels.back().out(), nullptr));
  while (levels.size() <= 256) {
    const ferry_value* inner = levels.back();
    const ferry_status status = ferry_value_from_arrays(&inner, 1, levels.emplace_back().out(), nullptr);
    ASSERT_EQ(status, levels.size() <= 256 ? FERRY_OK : FERRY_ERROR_ARGUMENT);
  }
  CArchive archive;
  ASSERT_OK(ferry_archive_new(archive.out(), nullptr));
  ASSERT_OK(ferry_archive_set_value(archive, "deep", -1, levels[255], nullptr));
  const std::string path = testing::TempDir() + "tensorferry_deep.gguf";
  ASSERT_OK(ferry_archive_write(archive, path.c_str(), nullptr, nullptr, nullptr));
  EXPECT_OK(ferry_open(path.c_str(), nullptr, archive.out(), nullptr));
  archive.reset();
  std::remove(path.c_str());
}

TEST(CReading, ABufferHasTheExactSizeAndAnyAlignment) {
  const CTensor tensor = tensor_named(open_small_gguf(), "b");
  Bytes buffer(1 + 128 * sizeof(double));
  ASSERT_OK(ferry_tensor_read(tensor, "f64", &buffer[1], buffer.size() - 1, nullptr, nullptr));
  double last = 0;
  std::memcpy(&last, &buffer[buffer.size() - 8], 8);
  EXPECT_EQ(last, 1127);
  EXPECT_EQ(ferry_tensor_read(tensor, "f64", buffer.data(), buffer.size(), nullptr, nullptr), FERRY_ERROR_ARGUMENT);
  EXPECT_EQ(ferry_tensor_read(tensor, "q8_0", buffer.data(), 4 * 34, nullptr, nullptr), FERRY_ERROR_ARGUMENT);
  EXPECT_EQ(ferry_tensor_read(tensor, "u8", buffer.data(), 128, nullptr, nullptr), FERRY_ERROR_FAILED);
  const ferry_range nothing = {};
  EXPECT_OK(ferry_tensor_read_box(tensor, &nothing, 1, nullptr, nullptr, 0, nullptr, nullptr));
  EXPECT_EQ(ferry_tensor_read_box(tensor, &nothing, 65, nullptr, nullptr, 0, nullptr, nullptr), FERRY_ERROR_ARGUMENT);
}

TEST(CReading, CallbacksChangeNoResult) {
  const CTensor tensor = tensor_named(open_small_gguf(), "b");
  auto watched = sized<ferry_read_options>();
  watched.on_progress = [](void*, uint64_t, uint64_t) {};
  for (const char* dtype : {"f64", "f16", "bf16", "i32", "u8", "c64", "f8_e5m2"}) {
    uint64_t size = 0;
    ASSERT_OK(ferry_encoding_nbytes(dtype, 128, &size, nullptr));
    Bytes plain(size + 2);
    Bytes other(size + 2);
    for (const uint64_t given : {size + 1, size}) {
      const ferry_status status = ferry_tensor_read(tensor, dtype, &plain[1], given, nullptr, nullptr);
      EXPECT_EQ(ferry_tensor_read(tensor, dtype, &other[1], given, &watched, nullptr), status) << dtype;
      EXPECT_TRUE(status != FERRY_OK || plain == other) << dtype;
    }
  }
}

TEST(CReading, AnOverflowIsAWarningAndAnAbsentDeviceAnError) {
  std::vector<std::string> warnings;
  auto options = sized<ferry_read_options>();
  options.user_data = &warnings;
  options.on_warning = [](void* list, const char* text) {
    static_cast<std::vector<std::string>*>(list)->push_back(text);
  };
  const CTensor tensor = tensor_named(open_small_gguf(), "b");
  uint8_t bytes[128];
  EXPECT_OK(ferry_tensor_read(tensor, "f8_e4m3", bytes, sizeof bytes, &options, nullptr));
  EXPECT_EQ(warnings.size(), 1U);
  options.device = "tpu";
  EXPECT_EQ(ferry_tensor_read(tensor, "f8_e4m3", bytes, sizeof bytes, &options, nullptr), FERRY_ERROR_DEVICE);
}

TEST(CReading, ThreadsShareAHandle) {
  const CArchive archive = open_small_gguf();
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads)
    thread = std::thread([&] { EXPECT_EQ(floats_of(tensor_named(archive, "a")), counting(128)); });
  for (std::thread& thread : threads) thread.join();
}

TEST(CReading, TensorsAreSlicedJoinedAndReshaped) {
  const CArchive archive = open_small_gguf();
  const CTensor a = tensor_named(archive, "a");
  const CTensor b = tensor_named(archive, "b");
  const ferry_tensor* parts[] = {a, b};
  CTensor joined;
  CTensor flat;
  CTensor slice;
  const uint64_t shape = 256;
  const ferry_range backwards = {33, 3, -1};
  ASSERT_OK(ferry_tensor_concatenate("ab", -1, parts, 2, 1, joined.out(), nullptr));
  ASSERT_OK(ferry_tensor_reshape(joined, &shape, 1, flat.out(), nullptr));
  ASSERT_OK(ferry_tensor_slice(flat, &backwards, 1, slice.out(), nullptr));
  EXPECT_EQ(floats_of(slice), (std::vector<float>{1001, 1000, 31}));
  EXPECT_EQ(ferry_tensor_concatenate("ab", -1, parts, 0, 0, joined.out(), nullptr), FERRY_ERROR_ARGUMENT);
  EXPECT_EQ(ferry_tensor_concatenate("ab", -1, parts, 2, 2, joined.out(), nullptr), FERRY_ERROR_ARGUMENT);
  EXPECT_EQ(ferry_tensor_slice(a, &backwards, 1, slice.out(), nullptr), FERRY_ERROR_ARGUMENT);
}

TEST(CQuantizing, BuffersGetTheBlocksOfTheLibrary) {
  std::vector<float> values = gaussian(3 * 256, 1);
  for (float& value : values) value /= 8;  // The range of sfp ends at 1.875.
  const std::vector<float> importance = counting(256, 1);
  for (const char* name : {"q8_0", "q4_k", "sfp", "nuq", "sbs_i8"}) {
    for (const float* columns : {importance.data(), static_cast<const float*>(nullptr)}) {
      const auto weights =
          columns != nullptr ? std::optional(Tensor::from_vector("i", {256}, importance)) : std::nullopt;
      const Array expected = quantize(Tensor::from_vector("w", {3, 256}, values), Encoding::parse(name), weights);
      Bytes blocks(expected.nbytes());
      ASSERT_OK(
          ferry_quantize("f32", values.data(), 3, 256, columns, name, blocks.data(), blocks.size(), nullptr, nullptr));
      EXPECT_TRUE(std::ranges::equal(blocks, expected.bytes())) << name;
      std::vector<float> decoded(values.size());
      ASSERT_OK(
          ferry_dequantize(name, blocks.data(), blocks.size(), 768, "f32", decoded.data(), 4 * 768, nullptr, nullptr));
      EXPECT_TRUE(
          std::ranges::equal(decoded, dequantize(expected.as_tensor("w"), Encoding::parse(name)).values<float>()));
    }
  }
}

TEST(CQuantizing, WhatCannotBeQuantizedIsRefused) {
  const std::vector<float> values(256);
  Bytes blocks(1024);
  const auto status = [&](const char* dtype, uint64_t rows, uint64_t columns, const char* encoding, uint64_t size) {
    return ferry_quantize(dtype, values.data(), rows, columns, nullptr, encoding, blocks.data(), size, nullptr,
                          nullptr);
  };
  EXPECT_OK(status("f32", 0, 256, "q4_k", 0));
  EXPECT_EQ(status("f32", 1, 256, "iq2_xxs", 66), FERRY_ERROR_ARGUMENT);
  EXPECT_EQ(status("f32", 1, 256, "q4_k", 145), FERRY_ERROR_ARGUMENT);
  EXPECT_EQ(status("f32", 1, 256, "f16", 512), FERRY_ERROR_ARGUMENT);
  EXPECT_EQ(status("f32", uint64_t{1} << 62, 256, "q4_k", 0), FERRY_ERROR_ARGUMENT);
  EXPECT_EQ(status("f32", 2, 128, "q4_k", 144), FERRY_ERROR_UNSUPPORTED);
  EXPECT_EQ(status("i32", 1, 256, "q4_k", 144), FERRY_ERROR_UNSUPPORTED);
  uint64_t size = 0;
  EXPECT_EQ(ferry_encoding_nbytes("q4_k", 257, &size, nullptr), FERRY_ERROR_ARGUMENT);
  EXPECT_EQ(ferry_encoding_nbytes("f64", UINT64_MAX, &size, nullptr), FERRY_ERROR_ARGUMENT);
}

TEST(CQuantizing, ABoxThatCutsBlocksIsReadOnlyAsADtype) {
  const Bytes blocks(2 * 34);
  const uint64_t shape = 64;
  CTensor tensor;
  ASSERT_OK(
      ferry_tensor_from_memory("w", 1, "q8_0", &shape, 1, blocks.data(), 68, nullptr, nullptr, tensor.out(), nullptr));
  const ferry_range whole_block = {32, 32, 1};
  const ferry_range cut = {16, 32, 1};
  Bytes buffer(128);
  EXPECT_OK(ferry_tensor_read_box(tensor, &whole_block, 1, nullptr, buffer.data(), 34, nullptr, nullptr));
  EXPECT_EQ(ferry_tensor_read_box(tensor, &cut, 1, "q8_0", buffer.data(), 34, nullptr, nullptr), FERRY_ERROR_ARGUMENT);
  EXPECT_OK(ferry_tensor_read_box(tensor, &cut, 1, "f32", buffer.data(), 128, nullptr, nullptr));
}

TEST(CDlpack, TheLibraryOwnsWhatItIsGivenEvenIfItFails) {
  const Array array = Array::allocate(DType::kF32, {2});
  const auto owners = array.owner().use_count();
  CTensor tensor;
  EXPECT_EQ(ferry_tensor_from_dlpack("w", 1, to_dlpack(array), nullptr, nullptr), FERRY_ERROR_ARGUMENT);
  EXPECT_EQ(ferry_tensor_from_legacy_dlpack(nullptr, 1, to_legacy_dlpack(array), tensor.out(), nullptr),
            FERRY_ERROR_ARGUMENT);
  ferry_dlpack_free(to_dlpack(array));
  ferry_legacy_dlpack_free(to_legacy_dlpack(array));
  EXPECT_EQ(array.owner().use_count(), owners);

  DLManagedTensorVersioned* managed = nullptr;
  ASSERT_OK(ferry_tensor_to_dlpack(tensor_named(open_small_gguf(), "a"), "bf16", nullptr, &managed, nullptr));
  ASSERT_OK(ferry_tensor_from_dlpack("w", 1, managed, tensor.out(), nullptr));
  EXPECT_EQ(floats_of(tensor), counting(128));
}

ferry_convert_options options_with(const std::vector<const char*>& settings) {
  auto options = sized<ferry_convert_options>();
  options.settings = settings.data();
  options.setting_count = settings.size();
  return options;
}

TEST(CConverting, MemoryAndAWriterGetTheBytesOfTheLibrary) {
  const CArchive archive = open_small_gguf();
  for (const bool compress : {false, true}) {  // A compressed file's size is not known in advance.
    const Bytes expected = write_to_memory(
        open(memory_source(small_gguf())),
        {.dtype = DType::kF16, .rename = {{"a", "x=y"}}, .to = "npz", .compress = compress, .allow_inexact = true});
    const std::vector<const char*> settings = {"to=npz", "dtype=f16", "rename=a=x=y", "allow_inexact",
                                               compress ? "compress" : "compress=false"};
    const ferry_convert_options options = options_with(settings);
    Owned<void, ferry_free> bytes;
    uint64_t size = 0;
    CText report;
    ASSERT_OK(ferry_archive_write_memory(archive, &options, bytes.out(), &size, report.out(), nullptr));
    EXPECT_TRUE(std::ranges::equal(std::span(static_cast<std::byte*>(bytes.get()), size), expected));
    EXPECT_TRUE(contains(report.get(), R"({"name": "x=y", "shape": [4, 32], "from": "f32", "to": "f16", )"));

    Bytes written(expected.size());
    auto writer = sized<ferry_writer>();
    writer.user_data = written.data();
    writer.write = [](void* file, uint64_t offset, const void* piece, uint64_t length) {
      std::memcpy(static_cast<std::byte*>(file) + offset, piece, length);
      return 0;
    };
    ASSERT_OK(ferry_archive_write_to(archive, &writer, &options, nullptr, nullptr));
    EXPECT_EQ(written, expected);
    writer.write = [](void*, uint64_t, const void*, uint64_t) { return 28; };
    EXPECT_EQ(ferry_archive_write_to(archive, &writer, &options, nullptr, nullptr), FERRY_ERROR_CALLBACK);
  }
}

TEST(CConverting, AWrongSettingIsNamed) {
  const std::pair<const char*, const char*> cases[] = {
      {"dry-run", "did you mean dry_run?"},
      {"quantize", "as in quantize=TYPE"},
      {"sync=maybe", "\"sync\""},
      {"threads=-1", "\"threads\""},
      {"parts", "ferry_open"},
      {nullptr, "is null"},
  };
  for (const auto& [setting, part] : cases) {
    const std::vector<const char*> settings = {"dry_run", setting};
    const ferry_convert_options options = options_with(settings);
    CError error;
    EXPECT_EQ(ferry_archive_write(open_small_gguf(), "x.gguf", &options, nullptr, error.out()), FERRY_ERROR_ARGUMENT);
    EXPECT_TRUE(contains(ferry_error_message(error), part)) << ferry_error_message(error);
  }
}

}  // namespace
}  // namespace ferry::test
