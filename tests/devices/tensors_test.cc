// Tests copying tensors to a GPU and back, on the double of the driver.
#include <tensorferry/detail/frontend.h>
#include <thread>

#include "load/dlpack_abi.h"
#include "on_double.h"

namespace ferry::test {
namespace {

using Uploads = OnDouble;
using GpuDecoding = OnDoubleWithKernels;

constexpr const char* kGpuTypes[] = {"q4_0", "q8_0", "q4_k", "q5_k", "q6_k"};

Tensor floats(const std::string& name, const Shape& shape) {
  uint64_t size = 1;
  for (const uint64_t dimension : shape) size *= dimension;
  return Tensor::from_vector(name, shape, gaussian(size, size));
}

Tensor quantized(const std::string& type, const Tensor& values) {
  const Encoding encoding = Encoding::parse(type);
  const Array blocks = quantize(values, encoding);
  return Tensor::from_bytes(type, encoding, values.shape(), blocks.bytes(), blocks.owner());
}

Tensor transposed(uint64_t rows, uint64_t columns) {
  const auto values = std::make_shared<std::vector<float>>(gaussian(rows * columns, 5));
  return Tensor::from_strided("transposed", DType::kF32, {rows, columns}, values->data(),
                              {4, static_cast<int64_t>(4 * rows)}, values);
}

Archive mixed_model() {
  Archive archive;
  for (const Tensor& tensor :
       {floats("matrix", {64, 256}), floats("scalar", {}), floats("empty", {0, 3}), transposed(30, 50),
        quantized("q4_k", floats("", {8, 256})), quantized("iq4_nl", floats("", {4, 32})),
        Tensor::from_vector<int64_t>("steps", {3}, {1, -2, 3})}) {
    archive.tensors.add(tensor);
  }
  return archive;
}

void expect_loads(const Archive& archive, std::optional<DType> dtype, const ReadOptions& options) {
  for (const auto& [name, array] : load(archive, dtype, options)) {
    EXPECT_EQ(array.device(), options.device);
    EXPECT_EQ(array.shape(), archive.at(name).shape());
    EXPECT_TRUE(bytes_in(array) == read_as(archive.at(name), loaded_dtype(archive.at(name), dtype))) << name;
  }
}

TEST_F(Uploads, GiveTheCpusValues) {
  Archive archive = mixed_model();
  archive.tensors.add(floats("large", {3001, 1001}));
  archive.tensors.add(transposed(1500, 2100).renamed("tiles"));
  archive.tensors.add(archive.at("large").slice({{2999, 1000, -3}, {5, 900}}).renamed("slice"));
  const Archive deflated = open(memory_source(write_to_memory(mixed_model(), {.to = "npz", .compress = true})));
  for (const unsigned threads : {1U, 4U}) {
    expect_loads(archive, {}, {.threads = threads, .device = kGpu});
    expect_loads(archive, DType::kBF16, {.threads = threads, .device = Device::cuda(1)});
    expect_loads(deflated, {}, {.threads = threads, .device = kGpu});
  }
}

TEST_F(Uploads, OverlapTheirDecodingInTwoPinnedBuffers) {
  const Tensor tensor = floats("large", {10 << 20});
  const Array array = read(tensor, {}, {.threads = 1, .device = kGpu});
  EXPECT_EQ(machine.pending(), 0U);
  EXPECT_EQ(machine.log.most_pinned, 8U << 20);
  EXPECT_EQ(machine.log.counts["cuMemcpyHtoDAsync_v2"], 10);
  EXPECT_EQ(machine.log.host_waits_with_more_queued, 8);  // The host waits before all fills but the first two.
  EXPECT_TRUE(bytes_in(array) == stored_bytes(tensor));

  read(tensor, {}, {.threads = 1, .device = kGpu});
  EXPECT_EQ(machine.log.counts["cuMemHostAlloc"], 2);
}

TEST_F(Uploads, SendATilesRowsAsOneCopy) {
  const Tensor tensor = transposed(2100, 2100);
  EXPECT_TRUE(bytes_in(read(tensor, {}, {.device = kGpu})) == stored_bytes(tensor));
  EXPECT_LT(machine.log.counts["cuMemcpyHtoDAsync_v2"] + machine.log.counts["cuMemcpy2DAsync_v2"], 20);
}

TEST_F(Uploads, StayOnTheCallersStream) {
  const auto context = std::make_shared<cuda::Context>(0);
  const auto own = context->create_stream();
  const Tensor tensor = floats("large", {3 << 20});
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  for (CudaStream stream : {own.get(), CudaStream(), reinterpret_cast<CudaStream>(cuda::kPerThreadStream)}) {
    const Array array = read(tensor, {}, {.threads = 4, .device = kGpu, .stream = stream});
    EXPECT_GT(machine.pending(), 0U);
    EXPECT_TRUE(seen_on(*context, stream, array.data(), array.nbytes()) == stored_bytes(tensor));
    EXPECT_EQ(machine.pending(), 0U);
  }
  EXPECT_EQ(machine.log.counts["cuStreamCreate"], 1);
}

TEST_F(Uploads, DoNotReuseABufferThatIsStillQueued) {
  const auto context = std::make_shared<cuda::Context>(0);
  const auto stream = context->create_stream();
  std::vector<std::pair<Tensor, Array>> pairs;
  for (uint64_t size = 100; size < 120; ++size) {
    const Tensor tensor = floats("small", {size});
    pairs.emplace_back(tensor, read(tensor, {}, {.device = kGpu, .stream = stream.get()}));
  }
  for (const auto& [tensor, array] : pairs) EXPECT_EQ(bytes_in(array.clone()), stored_bytes(tensor));
  EXPECT_LE(machine.log.most_pinned, 16U << 20);
}

TEST_F(Uploads, AreOrderedForADlpackConsumer) {
  const auto context = std::make_shared<cuda::Context>(1);
  const auto producer = context->create_stream();
  const auto other = context->create_stream();
  const Tensor tensor = floats("w", {100});
  for (const auto consumer : {std::optional(other.get()), std::optional(CudaStream()), std::optional<CudaStream>()}) {
    DLManagedTensorVersioned* managed =
        to_dlpack(read(tensor, {}, {.device = Device::cuda(1), .stream = producer.get()}), false, consumer);
    const dlpack::Tensor& exported = reinterpret_cast<dlpack::Versioned*>(managed)->dl_tensor;
    EXPECT_EQ(std::pair(exported.device_type, exported.device_id), std::pair(2, 1));
    // A consumer that names no stream sees junk, which proves that the double exposes a missing wait.
    EXPECT_EQ(seen_on(*context, consumer.value_or(other.get()), exported.data, 400) == stored_bytes(tensor),
              consumer.has_value());
    std::thread([&] { release_dlpack(managed); }).join();
  }
}

TEST_F(Uploads, ComeBackThroughDlpackWithAnyStrides) {
  const Tensor tensor = floats("w", {40, 30});
  const Array host = read(tensor);
  const Array array = host.to(kGpu);
  const std::array<int64_t, 5> views[] = {
      {40, 30, 30, 1, 0}, {30, 40, 1, 30, 0}, {20, 7, 60, 4, 1}, {40, 15, -30, -2, 1199}, {5, 30, 0, 1, 60}};
  for (const auto& view : views) {
    const auto through_dlpack = [&](const Array& from) {
      DLManagedTensorVersioned* managed = to_dlpack(from);
      dlpack::Tensor& exported = reinterpret_cast<dlpack::Versioned*>(managed)->dl_tensor;
      std::copy_n(view.begin(), 2, exported.shape);
      std::copy_n(view.begin() + 2, 2, exported.strides);
      exported.byte_offset = static_cast<uint64_t>(view[4] * 4);
      Archive archive;
      archive.tensors.add(from_dlpack("w", managed));
      return write_to_memory(archive, {.dtype = DType::kF16, .to = "safetensors"});
    };
    EXPECT_EQ(through_dlpack(array), through_dlpack(host));
  }
  EXPECT_THROW(array.bytes(), DeviceError);
  EXPECT_EQ(array_from_dlpack(to_dlpack(array)).data(), array.data());
  EXPECT_EQ(bytes_in(array.to(Device::cuda(1))), stored_bytes(tensor));
}

TEST_F(Uploads, ComeBackInFewCopiesFromAView) {
  const Tensor tensor = floats("w", {2000, 1000});
  const Array array = read(tensor, {}, {.device = kGpu});
  DLManagedTensorVersioned* managed = to_dlpack(array);
  reinterpret_cast<dlpack::Versioned*>(managed)->dl_tensor.shape[1] = 3;
  EXPECT_EQ(stored_bytes(from_dlpack("w", managed)), stored_bytes(tensor.slice({{0, 2000}, {0, 3}})));
  EXPECT_EQ(machine.log.counts["cuMemcpy2D_v2"] + machine.log.counts["cuMemcpyDtoH_v2"], 1);
}

TEST_F(Uploads, FillTheWeightLoadersOneAllocation) {
  const Archive model = mixed_model();
  WeightLoader loader(model);
  const Weight weights[] = {loader.require("matrix", {.as = DType::kF16}), loader.require("q4_k"),
                            loader.require("q4_k", {.as = DType::kBF16}), loader.require("steps")};
  const std::unique_ptr<Backend> backend = cuda_backend();
  const Weights loaded = loader.load(*backend);
  const auto context = std::make_shared<cuda::Context>(0);
  for (const Weight& weight : weights) {
    EXPECT_EQ(loaded.offset(weight) % 256, 0U);
    EXPECT_EQ(seen_on(*context, nullptr, loaded.data(weight), weight.nbytes),
              read_as(model.at(weight.name), weight.encoding));
  }
  const Bytes patch = random_bytes(10, 1);
  backend->upload(loaded.allocation(), 3, patch);
  EXPECT_EQ(seen_on(*context, nullptr, static_cast<std::byte*>(loaded.allocation().address) + 3, 10), patch);
  EXPECT_THROW(loader.load(host_backend(), {.device = kGpu}), std::invalid_argument);
}

// Requests weights for two GPUs and the host, of which some are tied, joined or sliced, and checks what arrives.
void expect_split_model(const ReadOptions& options, const std::function<Bytes(int, void*, uint64_t)>& download) {
  const std::unique_ptr<Backend> gpus[] = {cuda_backend(0), cuda_backend(1)};
  const Shard columns{.axis = 1, .rank = 1, .ranks = 2};
  const auto ask = [&](WeightLoader& loader, Backend* first, Backend* second) {
    return std::vector{
        loader.require("matrix", {.backend = first}),
        loader.require("matrix", {.backend = second}),
        loader.require("matrix"),
        loader.require("q4_k", {.as = DType::kF16, .shard = Shard{.ranks = 2}, .backend = second}),
        loader.require("q4_k", {.as = DType::kBF16, .backend = first}),
        loader.require("q4_k", {.as = DType::kBF16}),
        loader.concatenate("rows", {{"q4_k"}, {"matrix"}}, 0, {.as = DType::kF32, .shard = columns, .backend = first}),
        loader.concatenate("columns", {{"matrix", {{0, 8}}}, {"q4_k"}}, 1, {.as = DType::kF32, .backend = second}),
    };
  };
  WeightLoader loader(mixed_model());
  WeightLoader on_host(loader.archive());
  const std::vector<Weight> asked = ask(loader, gpus[0].get(), gpus[1].get());
  const std::vector<Weight> plain = ask(on_host, nullptr, nullptr);
  const Weights loaded = loader.load(host_backend(), options);
  const Weights expected = on_host.load();
  ASSERT_EQ(loaded.buffers().size(), 3U);
  for (size_t i = 0; i < asked.size(); ++i) {
    const auto bytes_at = [&](const void* address) {
      return Bytes(static_cast<const std::byte*>(address), static_cast<const std::byte*>(address) + asked[i].nbytes);
    };
    const Device device = loaded.buffer(asked[i]).allocation.device;
    void* address = loaded.data(asked[i]);
    const Bytes actual = device.is_cpu() ? bytes_at(address) : download(device.index, address, asked[i].nbytes);
    EXPECT_TRUE(actual == bytes_at(expected.data(plain[i]))) << i;
  }
}

TEST_F(Uploads, SplitAModelBetweenGpusAndTheHost) {
  const auto download = [](int gpu, const void* address, uint64_t size) {
    return seen_on(cuda::Context(gpu), nullptr, address, size);
  };
  expect_split_model({.threads = 3}, download);
  expect_split_model({.gpu_decode = false}, download);
  expect_split_model({.device = Device::cuda(1), .stream = CudaStream()}, download);
  EXPECT_THROW(expect_split_model({.stream = CudaStream()}, download), std::invalid_argument);
  expect_clean();
  const auto download_or_throw = [](int gpu, void* address, uint64_t size) {
    return bytes_in(Array(DType::kU8, {size}, static_cast<std::byte*>(address), nullptr, Device::cuda(gpu)));
  };
  fail_each_call([&] { expect_split_model({.threads = 1}, download_or_throw); });
}

TEST_F(Uploads, StopWritingToABackendsOwnMemoryBeforeTheyThrow) {
  struct Arena final : Backend {
    Array memory = Array::allocate(DType::kU8, {1 << 20}, kGpu);
    Allocation allocate(uint64_t /*size*/) override { return {.address = memory.data(), .device = kGpu}; }
    void upload(const Allocation& /*allocation*/, uint64_t /*offset*/, std::span<const std::byte> /*bytes*/) override {
      FAIL();
    }
  } arena;
  WeightLoader loader(mixed_model());
  loader.require("matrix");
  const auto cancel = [](const Progress& progress) {
    if (progress.done == progress.total) throw std::runtime_error("cancelled");
  };
  EXPECT_THROW(loader.load(arena, {.on_progress = cancel, .stream = CudaStream()}), std::runtime_error);
  EXPECT_EQ(machine.pending(), 0U);
}

TEST_F(Uploads, SayWhatIsMissing) {
  const Tensor tensor = floats("w", {1000});
  EXPECT_EQ(cuda_device_count(), 2);
  EXPECT_TRUE(contains(message_of<DeviceError>([&] { read(tensor, {}, {.device = Device::cuda(2)}); }),
                       "no CUDA device 2: the driver finds 2 GPUs"));
  machine.settings.memory = 1000;
  const std::string message = message_of<DeviceError>([&] { read(tensor, {}, {.device = kGpu}); });
  EXPECT_TRUE(contains(message, "out of memory on cuda:0: 4.00 kB more are needed")) << message;
  EXPECT_THROW(read(tensor, {}, {.stream = CudaStream()}), std::invalid_argument);
}

TEST_F(Uploads, LeaveNothingWhenCancelledOrDamaged) {
  const Tensor tensor = floats("large", {3 << 20});
  const auto cancel = [](const Progress& progress) {
    if (progress.done != 0) throw std::runtime_error("cancelled");
  };
  EXPECT_THROW(read(tensor, {}, {.on_progress = cancel, .device = kGpu, .stream = CudaStream()}), std::runtime_error);
  std::vector<int> integers(3 << 20);
  integers.back() = 1 << 20;
  EXPECT_THROW(read(Tensor::from_vector("w", {integers.size()}, integers), DType::kI16, {.device = kGpu}), Error);
}

TEST_F(Uploads, SurviveAFailureAtEachCall) {
  Archive archive = mixed_model();
  fail_each_call([&] { expect_loads(archive, DType::kF16, {.threads = 1, .device = kGpu}); });
  fail_each_call([&] { expect_loads(archive, {}, {.threads = 1, .device = kGpu, .stream = CudaStream()}); });
}

TEST_F(Uploads, SurviveAFailureAtEachCallWithBothBuffersAndTwoThreads) {
  const Tensor tensor = floats("large", {9 << 18});
  const Bytes expected = stored_bytes(tensor);
  for (const unsigned threads : {1U, 2U})
    fail_each_call([&] { EXPECT_TRUE(bytes_in(read(tensor, {}, {.threads = threads, .device = kGpu})) == expected); });
}

TEST_F(Uploads, SurviveAFailureAtEachCallOfCopyingExportingAndLoadingWeights) {
  const Archive model = mixed_model();
  WeightLoader loader(model);
  const Weight weight = loader.require("q4_k", {.as = DType::kF32});
  fail_each_call([&] {
    const Weights weights = loader.load(*cuda_backend());
    const Array array(DType::kF32, weight.shape, static_cast<std::byte*>(weights.data(weight)), nullptr, kGpu);
    const Array again = read(array.clone().as_tensor("w"), {}, {.device = kGpu, .stream = CudaStream()});
    EXPECT_EQ(stored_bytes(from_dlpack("w", to_dlpack(again))), read_as(model.at("q4_k"), DType::kF32));
  });
}

TEST_F(GpuDecoding, SendsOnlyTheBlocks) {
  for (const char* type : kGpuTypes) {
    const Tensor tensor = quantized(type, floats("", {1030, 1024}));
    for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
      const Tensor part = tensor.slice({{3, 100, 2}, {256, 512}});
      EXPECT_TRUE(bytes_in(read(part, dtype, {.device = kGpu})) == read_as(part, dtype)) << type;
      machine.log.uploaded_bytes = 0;
      const Array array = read(tensor, dtype, {.on_warning = collect, .device = kGpu});
      EXPECT_EQ(array.decoder(), Decoder::kCuda);
      EXPECT_EQ(machine.log.uploaded_bytes, tensor.nbytes());
      EXPECT_TRUE(bytes_in(array) == read_as(tensor, dtype)) << type;
    }
  }
  EXPECT_TRUE(warnings.empty());
}

TEST_F(GpuDecoding, ReusesItsBuffersOnALongTensor) {
  const Tensor tensor = quantized("q8_0", floats("", {9 << 10, 1024}));
  EXPECT_TRUE(bytes_in(read(tensor, DType::kBF16, {.threads = 1, .device = kGpu})) == read_as(tensor, DType::kBF16));
}

TEST_F(GpuDecoding, WarnsOfOverflowsAsTheCpuDoes) {
  std::vector<float> values = gaussian(4096, 1);
  for (float& value : values) value *= 5e4F;
  const Tensor tensor = quantized("q8_0", Tensor::from_vector("", {4096}, values));
  EXPECT_EQ(bytes_in(read(tensor, DType::kF16, {.on_warning = collect, .device = kGpu})),
            bytes_in(read(tensor, DType::kF16, {.on_warning = collect})));
  ASSERT_EQ(warnings.size(), 2U);
  EXPECT_EQ(warnings[0], warnings[1]);
}

TEST_F(GpuDecoding, LeavesTheRestToTheCpuAndSaysWhy) {
  const Tensor tensor = quantized("q4_0", floats("", {64}));
  EXPECT_EQ(read(tensor, DType::kF64, {.device = kGpu}).fallback_reason(), "there is no kernel for q4_0 to f64");
  EXPECT_EQ(read(tensor, {}, {.device = kGpu, .gpu_decode = false}).fallback_reason(), "gpu_decode is off");
  EXPECT_EQ(machine.log.counts["cuLaunchKernel"], 0);
}

TEST_F(GpuDecoding, FallsBackWithOneWarningIfTheKernelsErrOrDoNotLoad) {
  const Tensor tensor = quantized("q6_k", floats("", {512}));
  for (const bool loads : {true, false}) {
    reset();
    machine.settings = {.kernels_load = loads, .kernels_err = true};
    for (int i = 0; i < 2; ++i) {
      const Array array = read(tensor, {}, {.on_warning = collect, .device = kGpu});
      EXPECT_EQ(array.decoder(), Decoder::kCpu);
      EXPECT_EQ(bytes_in(array), read_as(tensor, DType::kF32));
    }
    ASSERT_EQ(warnings.size(), 1U);
    EXPECT_TRUE(contains(warnings[0], loads ? "q6_k to f32 differs" : "cannot load our kernels")) << warnings[0];
  }
}

}  // namespace
}  // namespace ferry::test
