// The rules that hold across the C API: structs that grow, errors, loans and callbacks.
#include <atomic>
#include <cerrno>
#include <cstring>
#include <thread>

#include "c_support.h"

namespace ferry::test {
namespace {

template <class Struct>
struct Newer {
  Struct known = {};
  uint64_t added = 0;

  Newer() { known.struct_size = sizeof(Newer); }
};

ferry_status open_with(const ferry_open_options* options) {
  CArchive archive;
  return ferry_open_memory(small_gguf().data(), small_gguf().size(), nullptr, nullptr, options, archive.out(), nullptr);
}

TEST(CStructs, AnOlderCallerGetsDefaultsForWhatItLacks) {
  // The block is exactly as long as the older struct, so that the sanitizers see a read past its end.
  const std::vector<uint64_t> older = {16, FERRY_OPEN_NO_VERIFY};
  EXPECT_OK(open_with(reinterpret_cast<const ferry_open_options*>(older.data())));
  auto options = sized<ferry_open_options>();
  options.max_tensors = 1;
  EXPECT_EQ(open_with(&options), FERRY_ERROR_LIMIT);
  options.struct_size = offsetof(ferry_open_options, max_tensors);
  EXPECT_OK(open_with(&options));
}

TEST(CStructs, ANewerCallerIsRefusedOnlyIfItSetsWhatIsNew) {
  Newer<ferry_open_options> options;
  EXPECT_OK(open_with(&options.known));
  options.added = 1;
  EXPECT_EQ(open_with(&options.known), FERRY_ERROR_UNSUPPORTED);
  options.added = 0;
  options.known.flags = uint64_t{1} << 40;
  EXPECT_EQ(open_with(&options.known), FERRY_ERROR_UNSUPPORTED);
}

TEST(CStructs, ASizeThatWasNeverSetIsRefused) {
  for (const uint64_t size : {uint64_t{0}, uint64_t{4}, uint64_t{21}, uint64_t{1} << 32, ~uint64_t{0}}) {
    ferry_open_options options = {};
    options.struct_size = size;
    EXPECT_EQ(open_with(&options), FERRY_ERROR_ARGUMENT) << size;
    ferry_encoding_info info = {};
    info.struct_size = size;
    EXPECT_EQ(ferry_encoding_get_info("f32", &info, nullptr), FERRY_ERROR_ARGUMENT) << size;
  }
}

TEST(CStructs, AnOutputIsFilledAsFarAsBothSidesKnowIt) {
  auto older = sized<ferry_encoding_info>();
  older.struct_size = offsetof(ferry_encoding_info, ggml_type);
  older.ggml_type = 99;
  EXPECT_OK(ferry_encoding_get_info("Q4_K", &older, nullptr));
  EXPECT_EQ(std::tuple(older.struct_size, older.block_bytes, older.ggml_type),
            std::tuple(offsetof(ferry_encoding_info, ggml_type), 144U, 99));

  Newer<ferry_encoding_info> newer;
  newer.added = 99;
  EXPECT_OK(ferry_encoding_get_info("Q4_K", &newer.known, nullptr));
  EXPECT_EQ(std::tuple(newer.known.struct_size, newer.known.ggml_type, newer.added),
            std::tuple(sizeof(ferry_encoding_info), 12, 0U));
  EXPECT_EQ(ferry_encoding_get_info("q9", &newer.known, nullptr), FERRY_ERROR_ARGUMENT);
  EXPECT_EQ(newer.known.name, nullptr);
}

TEST(CErrors, AnErrorHasItsStatusCodeAndMessageOnAnyThread) {
  CArchive archive;
  CError error;
  EXPECT_EQ(ferry_open("absent\n.gguf", nullptr, archive.out(), error.out()), FERRY_ERROR_SYSTEM);
  EXPECT_EQ(archive.get(), nullptr);
  std::thread([&] {
    EXPECT_EQ(ferry_error_status(error), FERRY_ERROR_SYSTEM);
    EXPECT_TRUE(contains(ferry_error_message(error), "absent\\n.gguf"));
  }).join();
  EXPECT_EQ(ferry_open("absent.gguf", nullptr, archive.out(), error.out()), FERRY_ERROR_SYSTEM);
  EXPECT_EQ(ferry_error_code(error), ENOENT);
  EXPECT_OK(ferry_archive_new(archive.out(), error.out()));
  EXPECT_EQ(error.get(), nullptr);
}

TEST(CErrors, EveryPrefixOfAFileIsRefusedAndItsLoanEnded) {
  for (size_t size = 0; size < small_gguf().size(); size += 7) {
    const Bytes prefix(small_gguf().begin(), small_gguf().begin() + static_cast<ptrdiff_t>(size));
    int releases = 0;
    CArchive archive;
    const ferry_status status =
        ferry_open_memory(prefix.data(), size, count_release, &releases, nullptr, archive.out(), nullptr);
    EXPECT_TRUE(status == FERRY_ERROR_TRUNCATED || (status == FERRY_ERROR_FORMAT && size < 300)) << size;
    EXPECT_EQ(releases, 1);
  }
}

TEST(CLoans, ALoanEndsWithItsLastHandle) {
  int releases = 0;
  CArchive archive;
  ASSERT_OK(ferry_open_memory(small_gguf().data(), small_gguf().size(), count_release, &releases, nullptr,
                              archive.out(), nullptr));
  CTensor tensor = tensor_named(archive, "a");
  archive.reset();
  EXPECT_EQ(floats_of(tensor), counting(128));
  EXPECT_EQ(releases, 0);
  tensor.reset();
  EXPECT_EQ(releases, 1);
}

TEST(CLoans, ARefusedCallEndsItsLoanOnce) {
  int releases = 0;
  CArchive archive;
  CTensor tensor;
  CBackend backend;
  const uint64_t shape = 2;
  auto reader = sized<ferry_reader>();
  auto callbacks = sized<ferry_backend_callbacks>();
  reader.release = callbacks.release = count_release;
  reader.user_data = callbacks.user_data = &releases;
  const ferry_status statuses[] = {
      ferry_open_memory("", 0, count_release, &releases, nullptr, nullptr, nullptr),
      ferry_open_memory(nullptr, 1, count_release, &releases, nullptr, archive.out(), nullptr),
      ferry_open_reader(&reader, nullptr, archive.out(), nullptr),
      ferry_backend_custom(&callbacks, backend.out(), nullptr),
      ferry_tensor_from_memory("w", 1, "u8", &shape, 1, "x", 1, count_release, &releases, tensor.out(), nullptr),
      ferry_tensor_from_memory("w", -2, "u8", &shape, 1, "xy", 2, count_release, &releases, tensor.out(), nullptr),
  };
  for (const ferry_status status : statuses) EXPECT_EQ(status, FERRY_ERROR_ARGUMENT);
  EXPECT_EQ(releases, std::ssize(statuses));

  // A struct whose size was never set may hold anything, so none of its callbacks runs.
  ++reader.struct_size;
  EXPECT_EQ(ferry_open_reader(&reader, nullptr, archive.out(), nullptr), FERRY_ERROR_ARGUMENT);
  EXPECT_EQ(releases, std::ssize(statuses));
}

// A file of one large tensor, whose reads can be made to fail.
struct FileBehindCallbacks {
  static constexpr size_t kCount = size_t{1} << 21;

  Bytes bytes;
  std::atomic<int> inside = 0;
  std::atomic<bool> overlapped = false;
  std::function<int32_t()> result = [] { return 0; };

  FileBehindCallbacks() {
    Archive archive;
    archive.tensors.add(Tensor::from_vector("w", {kCount}, counting(kCount)));
    bytes = write_to_memory(archive, {.to = "safetensors"});
  }

  CArchive open() {
    auto reader = sized<ferry_reader>();
    reader.size = bytes.size();
    reader.user_data = this;
    reader.read = [](void* self, uint64_t offset, void* buffer, uint64_t size) {
      auto& file = *static_cast<FileBehindCallbacks*>(self);
      if (++file.inside > 1) file.overlapped = true;
      std::this_thread::yield();
      std::memcpy(buffer, &file.bytes.at(offset), size);
      --file.inside;
      return file.result();
    };
    CArchive archive;
    EXPECT_OK(ferry_open_reader(&reader, nullptr, archive.out(), nullptr));
    return archive;
  }
};

TEST(CCallbacks, AReaderIsCalledOneAtATimeAndItsFailuresComeBack) {
  FileBehindCallbacks file;
  const CTensor tensor = tensor_named(file.open(), "w");
  auto options = sized<ferry_read_options>();
  options.threads = 4;
  std::vector<float> values(FileBehindCallbacks::kCount);
  CError error;
  const auto read = [&] {
    return ferry_tensor_read(tensor, nullptr, values.data(), 4 * values.size(), &options, error.out());
  };
  EXPECT_OK(read());
  EXPECT_TRUE(values == counting(values.size()));
  EXPECT_FALSE(file.overlapped);

  file.result = [] { return -5; };
  EXPECT_EQ(read(), FERRY_ERROR_CALLBACK);
  EXPECT_EQ(ferry_error_code(error), -5);
  file.result = []() -> int32_t { throw std::out_of_range("the caller's own"); };
  EXPECT_EQ(read(), FERRY_ERROR_CALLBACK);
  EXPECT_TRUE(contains(ferry_error_message(error), "the caller's own"));
  file.result = []() -> int32_t { throw 7; };
  EXPECT_EQ(read(), FERRY_ERROR_CALLBACK);
}

TEST(CCallbacks, WithOneThreadEveryCallbackRunsOnTheCallersThread) {
  FileBehindCallbacks file;
  std::function<int32_t()> is_elsewhere = [caller = std::this_thread::get_id()] {
    return std::this_thread::get_id() != caller ? 1 : 0;
  };
  file.result = is_elsewhere;
  auto writer = sized<ferry_writer>();
  writer.user_data = &is_elsewhere;
  writer.write = [](void* check, uint64_t, const void*, uint64_t) {
    return (*static_cast<decltype(is_elsewhere)*>(check))();
  };
  const char* settings[] = {"threads=1", "to=npz", "compress"};
  auto options = sized<ferry_convert_options>();
  options.settings = settings;
  for (options.setting_count = 2; options.setting_count <= 3; ++options.setting_count)
    EXPECT_OK(ferry_archive_write_to(file.open(), &writer, &options, nullptr, nullptr));
}

TEST(CCallbacks, AReleaseThatThrowsDoesNotEndTheProcess) {
  int releases = 0;
  const ferry_release release = [](void* count) {
    count_release(count);
    throw std::runtime_error("release");
  };
  CTensor tensor;
  EXPECT_OK(ferry_tensor_from_memory("w", 1, "u8", nullptr, 0, "x", 1, release, &releases, tensor.out(), nullptr));
  tensor.reset();
  EXPECT_EQ(releases, 1);
}

TEST(CCallbacks, ReadsAndConversionsCanBeCancelled) {
  const CArchive archive = open_small_gguf();
  const ferry_should_cancel always = [](void* /*user_data*/) { return 1; };
  auto reading = sized<ferry_read_options>();
  reading.should_cancel = always;
  float values[128];
  EXPECT_EQ(ferry_tensor_read(tensor_named(archive, "a"), nullptr, values, sizeof values, &reading, nullptr),
            FERRY_ERROR_CANCELLED);

  auto converting = sized<ferry_convert_options>();
  converting.should_cancel = always;
  const std::string path = testing::TempDir() + "tensorferry_cancelled.npz";
  CText report;
  EXPECT_EQ(ferry_archive_write(archive, path.c_str(), &converting, report.out(), nullptr), FERRY_ERROR_CANCELLED);
  EXPECT_EQ(report.get(), nullptr);
  CArchive written;
  EXPECT_EQ(ferry_open(path.c_str(), nullptr, written.out(), nullptr), FERRY_ERROR_SYSTEM);
}

}  // namespace
}  // namespace ferry::test
