// Tests the promises that every format keeps. tests/cli checks the bytes with the formats' own libraries.
#include <atomic>
#include <system_error>

#include "support.h"
#include "tensor/strided.h"

namespace ferry::test {
namespace {

struct Target {
  const char* label;
  const char* format;
  bool compress = false;
};

// Fails the call with the given number, counting from 0.
class Fuse {
 public:
  explicit Fuse(int failing_call) : failing_call_(failing_call) {}

  int calls() const { return calls_; }
  void call() const {
    if (calls_++ == failing_call_) throw std::system_error(make_error_code(std::errc::io_error));
  }

 private:
  int failing_call_;
  mutable std::atomic<int> calls_ = 0;
};

struct FaultySink final : Sink, Fuse {
  using Fuse::Fuse;

  void reserve(uint64_t size) override {
    call();
    reserved = size;
  }
  void write(uint64_t /*offset*/, std::span<const std::byte> bytes) override {
    call();
    written += bytes.size();
  }
  void flush() override { call(); }
  void commit() override { committed = true; }

  uint64_t reserved = 0;
  std::atomic<uint64_t> written = 0;
  bool committed = false;
};

struct FaultySource final : Source, Fuse {
  FaultySource(const Bytes& bytes, int failing_call) : Fuse(failing_call), inner(memory_source(bytes)) {}

  std::string name() const override { return "faulty"; }
  uint64_t size() const override { return inner->size(); }
  void read(uint64_t offset, std::span<std::byte> out) const override {
    call();
    inner->read(offset, out);
  }

  std::shared_ptr<const Source> inner;
};

class EveryFormat : public testing::TestWithParam<Target> {
 protected:
  static ConvertOptions options(unsigned threads = 3) {
    // The sample has a tensor with no rows, which GGUF holds and ggml does not load.
    return {.to = GetParam().format, .compress = GetParam().compress, .allow_inexact = is("gguf"), .threads = threads};
  }

  static bool is(std::string_view format) { return format == GetParam().format; }
  static std::string name() { return is("tiff") ? "image" : "tensor"; }
  static Shape shape(uint64_t rows, uint64_t columns) {
    return is("tiff") ? Shape{1, rows, columns} : Shape{rows, columns};
  }

  // With 2,500 rows, the first tensor is several pieces.
  static Archive sample(uint64_t rows) {
    std::vector<float> values(rows * 256);
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 1009);
    Archive archive;
    archive.tensors.add(Tensor::from_vector(name(), shape(rows, 256), std::move(values)));
    if (is("sbs")) {
      archive.tensors.add(Tensor::from_vector<float>("odd", {1, 3}, {1, -2, 3}));
      archive.metadata = sbs::to_metadata(sbs::model_config(sbs::Model::kGemmaTiny));
    }
    if (is("npy") || is("sbs") || is("tiff")) return archive;
    archive.tensors.add(Tensor::from_vector<int8_t>("odd", {3}, {1, -2, 3}));
    archive.tensors.add(Tensor::from_vector<int64_t>("empty", {0, 4}, {}));
    archive.tensors.add(Tensor::from_vector<double>("scalar", {}, {2.5}));
    archive.metadata.set("names", std::vector<std::string>{"a", "b"});
    archive.metadata.set("nested", std::vector<Value>{std::vector<int16_t>{1, 2}, std::vector<bool>{true}});
    return archive;
  }

  static void expect_same_tensors(const Archive& actual, const Archive& expected) {
    ASSERT_EQ(actual.tensors.size(), expected.tensors.size());
    for (const Tensor& tensor : expected.tensors) {
      EXPECT_EQ(actual.at(tensor.name()).shape(), tensor.shape());
      EXPECT_TRUE(stored_bytes(actual.at(tensor.name())) == stored_bytes(tensor)) << tensor.name();
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, EveryFormat,
                         testing::Values(Target{"safetensors", "safetensors"}, Target{"gguf", "gguf"},
                                         Target{"npy", "npy"}, Target{"npz", "npz"},
                                         Target{"deflated_npz", "npz", true}, Target{"sbs", "sbs"},
                                         Target{"tiff", "tiff"}),
                         [](const auto& target) { return target.param.label; });

TEST_P(EveryFormat, ReadsWhatItWroteAndWritesTheSameOnAnyThreads) {
  const Archive input = sample(2500);
  const Bytes bytes = write_to_memory(input, options(1));
  const Archive output = open(memory_source(bytes));
  EXPECT_EQ(output.format, GetParam().format);
  expect_same_tensors(output, input);
  for (const unsigned threads : {2U, 7U}) {
    EXPECT_TRUE(write_to_memory(input, options(threads)) == bytes);
    EXPECT_TRUE(write_to_memory(output, options(threads)) == bytes);
  }
}

TEST_P(EveryFormat, TakesColumnMajorInput) {
  const Bytes stored = random_bytes(1500 * 800 * 4, 1);
  Archive input;
  const Shape sizes = shape(1500, 800);
  input.tensors.add({name(), strided_data(sizes, DType::kF32,
                                          {plain_extent(memory_source(stored)), 0, column_major_strides(sizes)})});
  expect_same_tensors(open(memory_source(write_to_memory(input, options()))), input);
}

TEST_P(EveryFormat, WritesEachByteOnceAndCommitsNothingWhenAnyWriteFails) {
  const Archive input = sample(2500);
  FaultySink healthy(-1);
  const Report report = convert(input, healthy, options());
  ASSERT_TRUE(healthy.committed);
  EXPECT_EQ(healthy.written, report.files[0].size);
  EXPECT_EQ(healthy.reserved, GetParam().compress ? 0 : report.files[0].size);

  for (int call = 0; call < healthy.calls(); ++call) {
    FaultySink sink(call);
    EXPECT_THROW(convert(input, sink, options()), std::system_error) << "call " << call;
    EXPECT_FALSE(sink.committed) << "call " << call;
  }
}

TEST_P(EveryFormat, CommitsNothingWhenAnyReadFails) {
  const Bytes bytes = write_to_memory(sample(2500), options());
  const auto healthy = std::make_shared<FaultySource>(bytes, -1);
  write_to_memory(open(healthy), options());
  for (int call = 0; call < healthy->calls(); ++call) {
    FaultySink sink(-1);
    EXPECT_THROW(convert(open(std::make_shared<FaultySource>(bytes, call)), sink, options()), std::system_error)
        << "call " << call;
    EXPECT_FALSE(sink.committed) << "call " << call;
  }
}

TEST_P(EveryFormat, CanBeCancelledUpToTheCommit) {
  struct Cancel {};
  for (const bool at_end : {false, true}) {
    ConvertOptions cancelling = options();
    cancelling.on_progress = [&](const Progress& progress) {
      if (!at_end || progress.done == progress.total) throw Cancel();
    };
    FaultySink sink(-1);
    EXPECT_THROW(convert(sample(2500), sink, cancelling), Cancel);
    EXPECT_FALSE(sink.committed);
  }
}

TEST_P(EveryFormat, CallsEveryCutTruncated) {
  const Archive input = sample(1);
  const Bytes bytes = write_to_memory(input, options());
  for (size_t size = 1; size < bytes.size(); ++size) {
    try {
      expect_same_tensors(open(memory_source(std::span(bytes).first(size))), input);
      ASSERT_LT(bytes.size() - size, 32U) << "only GGUF's last padding, or a tile's trailer, may be missing";
    } catch (const TruncatedError& error) {
      ASSERT_TRUE(contains(error.what(), "truncated") && contains(error.what(), std::to_string(size))) << error.what();
    }
  }
}

TEST_P(EveryFormat, AnswersAnyDamageWithItsOwnErrors) {
  const Bytes bytes = write_to_memory(sample(1), options());
  std::mt19937 random(1);
  int refused = 0;
  for (size_t trial = 0; trial < 3 * bytes.size(); ++trial) {
    const bool in_padding = trial / 3 > 4096 && trial / 3 + 4096 < bytes.size();  // Only SBS files are so long.
    if (in_padding) continue;
    Bytes damaged = bytes;
    damaged[trial / 3] = static_cast<std::byte>(trial % 3 == 0 ? 0xFF : trial % 3 == 1 ? 0 : random());
    try {
      const Archive archive = open(memory_source(damaged));
      for (const Tensor& tensor : archive.tensors) stored_bytes(tensor);
      if (archive.format == "npz") expect_same_tensors(archive, sample(1));  // NPZ's checksums catch any change.
      describe(archive);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

TEST(EmptyTensors, LieInsideTheirSourceWhateverTheFileSays) {
  const std::shared_ptr<const Source> source = memory_source(Bytes(8));
  const Tensor empty("w", strided_data({0, 4}, DType::kF32, {plain_extent(source), uint64_t{0} - 4096}));
  EXPECT_LE(empty.data()->location().value_or(Location{source, UINT64_MAX}).offset, source->size());
  EXPECT_TRUE(stored_bytes(empty).empty());
}

TEST(StoredZipMembers, CheckTheirCrcOnAnyReadUnlessToldNotTo) {
  Archive input;
  input.tensors.add(Tensor::from_vector("w", {100, 10}, gaussian(1000, 1)));
  Bytes bytes = write_to_memory(input, {.to = "npz"});
  bytes[3000] ^= std::byte{1};
  const Tensor damaged = open(memory_source(bytes)).at("w");
  std::vector<float> row(10);
  const auto read_row = [&](const Tensor& tensor) {
    tensor.read({{0, 0}, {1, 10}}, DType::kF32, std::as_writable_bytes(std::span(row)));
  };
  EXPECT_TRUE(contains(message_of<FormatError>([&] { read_row(damaged); }), "CRC"));
  read_row(open(memory_source(bytes), {.verify = false}).at("w"));
  EXPECT_EQ(row, gaussian(10, 1));
  EXPECT_TRUE(contains(message_of<FormatError>([&] { stored_bytes(damaged); }), "CRC"));
}

}  // namespace
}  // namespace ferry::test
