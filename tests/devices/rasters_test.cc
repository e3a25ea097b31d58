// Tests reading rasters to a GPU, on the doubles of the driver and nvTIFF. tests/gpu does so with files from GDAL.
#include "devices/cuda/nvtiff_api.h"
#include "on_double.h"

namespace ferry::test {
namespace {

Raster scene(const CogOptions& options = {.tile_size = 32}, const Shape& shape = {3, 70, 101},
             DType dtype = DType::kU16) {
  Archive archive;
  const Bytes pixels = random_bytes(Encoding(dtype).nbytes(shape[0] * shape[1] * shape[2]), shape[1]);
  archive.tensors.add(Tensor::from_bytes("image", dtype, shape, pixels));
  archive.metadata.set("geo.nodata", 7);
  return open_raster(memory_source(write_to_memory(archive, {.to = "tif", .cog = options})));
}

Array expect_as_on_cpu(const Raster& raster, const std::vector<Window>& windows, RasterOptions options,
                       bool gpu_decode = true) {
  const Array expected = raster.read_windows(windows, {.bands = options.bands,
                                                       .dtype = options.dtype,
                                                       .scale = options.scale,
                                                       .fill_value = options.fill_value,
                                                       .step = options.step});
  options.device = kGpu;
  options.gpu_decode = gpu_decode;
  Array array = raster.read_windows(windows, options);
  EXPECT_EQ(array.shape(), expected.shape());
  EXPECT_EQ(array.dtype(), expected.dtype());
  EXPECT_TRUE(bytes_in(array) == bytes_in(expected));
  return array;
}

using GpuRasters = OnDouble;
using NvTiff = OnDoubleWithKernels;

const RasterOptions kByNvTiff = {.device = kGpu, .gpu_decode = true};
const std::vector<Window> kOverhanging = {{-5, 20, 60, 90}, {30, -9, 60, 90}};

TEST_F(NvTiff, GivesAnyWindowsInEachVersion) {
  std::mt19937 random(1);
  for (const auto& [minor, compression] : {std::pair(8, "none"), {8, "deflate"}, {9, "deflate"}, {9, "zstd"}}) {
    release_device_caches();
    machine.settings.nvtiff_minor = minor;
    for (const DType stored :
         {DType::kU8, DType::kI8, DType::kU16, DType::kI16, DType::kU32, DType::kI32, DType::kF32}) {
      const Raster raster = scene({.compression = compression, .tile_size = 32}, {3, 70, 101}, stored);
      for (int trial = 0; trial < 12; ++trial) {
        const Size size{1 + random() % 90, 1 + random() % 90};
        std::vector<Window> windows(1 + random() % 3);
        const auto place = [&] { return static_cast<int64_t>(random() % 150) - 50; };
        for (Window& window : windows) window = {place(), place(), size.height, size.width};
        const DType dtypes[] = {stored, DType::kF32, DType::kF16, DType::kBF16};
        const bool narrows = stored != DType::kU32 && stored != DType::kI32;
        const RasterOptions options{.bands = std::vector<uint32_t>{2, 0, 2},
                                    .dtype = dtypes[trial % (narrows ? 4 : 2)],
                                    .step = {1 + random() % 2 * 40, 1 + random() % 2 * 2}};
        const Array array = expect_as_on_cpu(trial == 0 ? raster.overview(0) : raster, windows, options);
        EXPECT_EQ(array.decoder(), Decoder::kNvTiff) << array.fallback_reason();
      }
    }
  }
}

TEST_F(NvTiff, DecodesABatchOfSeveralFilesAtOnce) {
  const RasterWindow windows[] = {{scene(), Window{0, 0, 40, 40}},
                                  {scene({.tile_size = 32}, {3, 50, 50}), Window{10, 10, 40, 40}},
                                  {scene({.compression = "none", .tile_size = 16}), Window{5, 5, 40, 40}}};
  EXPECT_EQ(bytes_in(read_windows(windows, kByNvTiff)), bytes_in(read_windows(windows)));
  EXPECT_EQ(machine.log.counts["nvtiffDecode"], 2);
}

TEST_F(NvTiff, WarnsOfOverflowsAsTheCpuDoes) {
  const Raster raster = scene();
  for (const Device device : {kGpu, Device()})
    raster.read({}, {.dtype = DType::kF16, .on_warning = collect, .device = device, .gpu_decode = true});
  ASSERT_EQ(warnings.size(), 2U);
  EXPECT_EQ(warnings[0], warnings[1]);
}

TEST_F(NvTiff, LeavesTheRestToTheCpuAndSaysWhy) {
  const auto reason = [&](const Raster& raster, const RasterOptions& options = {}) {
    const Array array = expect_as_on_cpu(raster, kOverhanging, options);
    EXPECT_EQ(array.decoder(), Decoder::kCpu);
    return std::string(array.fallback_reason());
  };
  EXPECT_EQ(reason(scene({.tile_size = 32}, {1, 70, 70}, DType::kU64)), "the samples have 64 bits");
  EXPECT_EQ(reason(scene(), {.scale = true}), "only the CPU applies scales, nodata and masks");
  EXPECT_EQ(reason(scene(), {.dtype = DType::kI64}), "only the CPU casts u16 to i64");
  for (int i = 0; i < 2; ++i)
    EXPECT_EQ(reason(scene({.compression = "zstd"})), "nvTIFF 0.8 does not decode tiles of this kind");
  EXPECT_EQ(machine.log.counts["nvtiffDecodeCheckSupported"], 1);
  for (const int minor : {5, 6, 7, 10}) {
    release_device_caches();
    machine.settings.nvtiff_minor = minor;
    EXPECT_EQ(reason(scene()), "nvTIFF is 0." + std::to_string(minor) +
                                   ", and only the APIs of 0.8 to 0.9 are known; install one of those");
    EXPECT_EQ(machine.log.counts["nvtiffDecodeCheckSupported"], 1);
  }
  machine.settings = {.nvtiff_refusal = cuda::nvtiff::kNvcompNotFound};
  EXPECT_TRUE(contains(reason(scene()), "needs nvCOMP"));
  reset();
  machine.settings.memory = 100'000;
  EXPECT_EQ(reason(scene()), "there is too little memory for nvTIFF's buffers");
}

TEST_F(NvTiff, IsUsedOnlyWhenAskedFor) {
  const Raster raster = scene();
  EXPECT_EQ(raster.read({}, {.device = kGpu}).fallback_reason(), "gpu_decode is off");
  EXPECT_EQ(machine.log.counts["nvtiffGetProperty"], 0);
  for (const bool verify : {true, false})
    EXPECT_EQ(expect_as_on_cpu(raster, kOverhanging, {.verify = verify}).decoder(), Decoder::kNvTiff);
}

TEST_F(NvTiff, NeverShowsThePixelsOfAnEarlierRead) {
  scene().read({}, kByNvTiff);
  machine.settings.nvtiff_writes = false;
  const Array array = scene({.tile_size = 32}, {3, 50, 50}).read({}, kByNvTiff);
  EXPECT_EQ(array.decoder(), Decoder::kNvTiff);
  EXPECT_TRUE(bytes_in(array) == Bytes(3 * 50 * 50 * 2));
}

TEST_F(NvTiff, FallsBackWithOneWarningIfItErrs) {
  machine.settings.nvtiff_errs = true;
  for (int i = 0; i < 2; ++i)
    EXPECT_EQ(expect_as_on_cpu(scene(), kOverhanging, {.on_warning = collect}).decoder(), Decoder::kCpu);
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_TRUE(contains(warnings[0], "deflate, predictor 2, 3 x u16 to u16 differ")) << warnings[0];
}

TEST_F(NvTiff, IsComparedWhereThereIsDetail) {
  std::vector<uint8_t> pixels(2 * 256 * 256);
  pixels[200 * 256 + 130] = 1;  // Only one tile has detail, and not in the last band.
  Archive archive;
  archive.tensors.add(Tensor::from_vector("image", {2, 256, 256}, pixels));
  const Raster raster = open_raster(memory_source(write_to_memory(archive, {.to = "tif", .cog = {.tile_size = 32}})));
  machine.settings.nvtiff_errs = true;
  EXPECT_EQ(raster.read(Window{0, 0, 64, 64}, kByNvTiff).decoder(), Decoder::kNvTiff);
  EXPECT_EQ(expect_as_on_cpu(raster, {{0, 0, 256, 256}}, {}).decoder(), Decoder::kCpu);
}

TEST_F(NvTiff, AllocatesAndFreesNothingInALoop) {
  const Raster raster = scene();
  const Array out = Array::allocate(DType::kF16, {3, 20, 20}, kGpu);
  for (int64_t step = 0; step < 5; ++step) {
    if (step == 1) machine.log.counts.clear();
    EXPECT_EQ(
        raster.read(Window{step, step, 20, 20}, {.out = out, .stream = CudaStream(), .gpu_decode = true}).decoder(),
        Decoder::kNvTiff);
  }
  for (const char* slow : {"cuCtxSynchronize", "cuMemAlloc_v2", "cuMemHostAlloc", "nvtiffDecoderCreateSimple"})
    EXPECT_EQ(machine.log.counts[slow], 0) << slow;
}

TEST_F(NvTiff, IsComparedOnlyUntilItHasMatched) {
  const Raster raster = scene();
  raster.read({}, kByNvTiff);
  const int downloads = machine.log.counts["cuMemcpy2DAsync_v2"];
  EXPECT_GT(downloads, 0);
  raster.read({}, kByNvTiff);
  EXPECT_EQ(machine.log.counts["cuMemcpy2DAsync_v2"], downloads);
}

TEST_F(NvTiff, SurvivesAFailureAtEachCall) {
  const RasterWindow windows[] = {{scene(), Window{-2, 0, 4, 40}},
                                  {scene({.compression = "none", .tile_size = 16}), Window{5, 5, 4, 40}}};
  const Bytes expected = bytes_in(read_windows(windows, {.dtype = DType::kF16}));
  for (const int minor : {9, 8}) {
    const auto stream = minor == 9 ? std::optional(CudaStream()) : std::nullopt;
    fail_each_call(
        [&] {
          EXPECT_EQ(bytes_in(read_windows(
                        windows, {.dtype = DType::kF16, .device = kGpu, .stream = stream, .gpu_decode = true})),
                    expected);
        },
        {.nvtiff_minor = minor});
  }
}

TEST_F(GpuRasters, SurviveAFailureAtEachCallOfTheCpusPath) {
  const Raster raster = scene();
  fail_each_call([&] { expect_as_on_cpu(raster, kOverhanging, {}, false); });
}

TEST_F(GpuRasters, GoInSlabsWhenTheyAreLarge) {
  const Raster raster = scene({.compression = "zstd", .overviews = 0}, {2, 1700, 1500}, DType::kU8);
  expect_as_on_cpu(raster, {{-100, 0, 3100, 1500}}, {.dtype = DType::kF64});
  EXPECT_LE(machine.log.most_pinned, 64U << 20);
  EXPECT_GT(machine.log.host_waits_with_more_queued, 0);
}

TEST_F(GpuRasters, FillAnArrayOnlyAfterItsOwnReadHasEnded) {
  const auto stream = std::make_shared<cuda::Context>(0)->create_stream();
  const Raster raster = scene();
  const Array out = raster.read(Window{0, 0, 9, 9}, {.device = kGpu, .stream = stream.get(), .gpu_decode = false});
  raster.read(Window{9, 9, 9, 9}, {.out = out, .gpu_decode = false});
  EXPECT_EQ(bytes_in(out), bytes_in(raster.read(Window{9, 9, 9, 9})));
}

TEST_F(GpuRasters, FillAnArrayThatExists) {
  const Raster raster = scene();
  for (const bool gpu_decode : {true, false}) {
    const Array out = Array::allocate(DType::kF32, raster.shape(), kGpu);
    EXPECT_EQ(raster.read({}, {.out = out, .gpu_decode = gpu_decode}).data(), out.data());
    EXPECT_EQ(machine.pending(), 0U);
    EXPECT_EQ(bytes_in(out), bytes_in(raster.read({}, {.dtype = DType::kF32})));
  }
  EXPECT_EQ(bytes_in(raster.read_mask({}, {.device = kGpu})), bytes_in(raster.read_mask()));
  EXPECT_THROW(raster.read({}, {.out = raster.read(), .device = kGpu}), std::invalid_argument);
}

}  // namespace
}  // namespace ferry::test
