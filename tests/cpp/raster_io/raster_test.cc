// Tests rasters through the C++ interface, and our own codecs. tests/python checks both against GDAL.
#include <map>

#include "codecs/chunk_decoder.h"
#include "support.h"

namespace ferry::test {
namespace {

constexpr uint64_t kHeight = 70;
constexpr uint64_t kWidth = 101;

uint16_t pixel(uint64_t band, uint64_t row, uint64_t column) {
  return static_cast<uint16_t>(1 + band * 10000 + row * kWidth + column);
}

Bytes scene(const CogOptions& options) {
  std::vector<uint16_t> pixels(3 * kHeight * kWidth);
  for (size_t i = 0; i < pixels.size(); ++i)
    pixels[i] = pixel(i / (kHeight * kWidth), i / kWidth % kHeight, i % kWidth);
  Archive archive;
  archive.tensors.add(Tensor::from_vector("image", {3, kHeight, kWidth}, std::move(pixels)));
  archive.tensors.add(Tensor::from_vector("mask", {kHeight, kWidth}, std::vector<uint8_t>(kHeight * kWidth, 1)));
  archive.metadata.set("geo.transform", std::vector{10, 0, 500, 0, -10, 900});
  archive.metadata.set("geo.epsg", 4326);
  archive.metadata.set("geo.nodata", 0);
  archive.metadata.set("geo.band_names", std::vector<std::string>{"r", "g", "b"});
  return write_to_memory(archive, {.to = "tif", .cog = options});
}

TEST(Rasters, TellWhereTheyAre) {
  const Raster raster = open_raster(memory_source(scene({.tile_size = 32})));
  EXPECT_EQ(raster.shape(), (Shape{3, kHeight, kWidth}));
  EXPECT_EQ(raster.epsg(), 4326U);
  EXPECT_TRUE(raster.nodata() == Number(int64_t{0}));
  EXPECT_EQ(raster.band_names()[1], "g");
  EXPECT_EQ(raster.xy_coords().first[1], 515);
  EXPECT_TRUE(raster.overviews() == (std::vector<Size>{{35, 50}, {17, 25}}));
  EXPECT_EQ(raster.overview(1).transform().value_or(Transform()).a, 10 * (101.0 / 25));
  EXPECT_EQ(raster.overview(0).overview(0).read_mask().shape(), (Shape{3, 17, 25}));
  EXPECT_EQ(raster.tensor().to_vector<int>()[kWidth], pixel(0, 1, 0));
}

TEST(Rasters, GiveAnyWindows) {
  std::mt19937 random(1);
  const std::vector<uint32_t> bands{2, 0};
  for (const char* compression : {"none", "deflate", "zstd"}) {
    const Raster raster = open_raster(memory_source(scene({.compression = compression, .tile_size = 32})));
    for (int trial = 0; trial < 100; ++trial) {
      const Size size{random() % 90, random() % 90};
      const Size step{1 + random() % 2 * 4, 1 + random() % 2 * 2};
      std::vector<Window> windows(1 + random() % 3);
      const auto place = [&] { return static_cast<int64_t>(random() % 200) - 80; };
      for (Window& window : windows) window = {place(), place(), size.height, size.width};

      std::vector<float> expected;
      for (size_t i = 0; i < windows.size() * bands.size() * size.height * size.width; ++i) {
        const uint64_t plane = i / size.width / size.height;
        const uint64_t row = static_cast<uint64_t>(windows[plane / 2].row) + i / size.width % size.height;
        const uint64_t column = static_cast<uint64_t>(windows[plane / 2].column) + i % size.width;
        if (i / size.width % size.height % step.height != 0 || i % size.width % step.width != 0) continue;
        expected.push_back(row < kHeight && column < kWidth ? static_cast<float>(pixel(bands[plane % 2], row, column))
                                                            : -1);
      }
      const Array batch =
          raster.read_windows(windows, {.bands = bands, .dtype = DType::kF32, .fill_value = -1.0, .step = step});
      ASSERT_TRUE(std::ranges::equal(batch.values<float>(), expected)) << compression << ' ' << trial;
    }
  }
}

TEST(Rasters, CanBeCancelled) {
  struct Cancel {};
  EXPECT_THROW(open_raster(memory_source(scene({}))).read({}, {.poll = [] { throw Cancel(); }}), Cancel);
}

TEST(Rasters, AnswerDamagedTagsWithOurOwnErrors) {
  const Bytes bytes = scene({.tile_size = 64});
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    Bytes damaged = bytes;
    for (int i = 0; i < 2; ++i) damaged[200 + random() % 1400] = static_cast<std::byte>(random() >> random() % 32);
    try {
      const Raster raster = open_raster(memory_source(damaged));
      raster.read(Window{50, 50, 30, 30}, {.bands = {{0}}, .verify = true});
      raster.read_mask(Window{0, 0, 9, 9}, {.bands = {{0}}});
      describe(open(memory_source(damaged), {.parts = true}));
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 300);
}

// Encodes LZW as the TIFF specification describes it.
Bytes lzw_encoded(const Bytes& plain) {
  std::map<std::pair<uint32_t, std::byte>, uint32_t> table;
  std::vector<bool> bits;
  const auto put = [&](uint32_t code, size_t strings) {
    for (auto bit = std::bit_width(258 + strings); bit-- > 0;) bits.push_back((code >> bit & 1) != 0);
  };
  put(256, 0);
  auto code = static_cast<uint32_t>(plain[0]);
  for (const std::byte next : std::span(plain).subspan(1)) {
    const auto [known, added] = table.try_emplace({code, next}, 258 + table.size());
    if (added) put(code, table.size() - 1);
    code = added ? static_cast<uint32_t>(next) : known->second;
    if (table.size() < 4094 - 258) continue;
    put(256, table.size());
    table.clear();
  }
  put(code, table.size());
  put(257, table.size() + 1);
  Bytes bytes(bits.size() / 8 + 1);
  for (size_t i = 0; i < bits.size(); ++i) bytes[i / 8] |= static_cast<std::byte>(bits[i] ? 0x80 >> i % 8 : 0);
  return bytes;
}

Bytes decoded(ChunkDecoder& decoder, const Bytes& stored, size_t size, size_t step) {
  const auto source = memory_source(stored);
  decoder.start({source.get(), 0, stored.size(), false, size, true});
  Bytes out;
  while (out.size() < size) {
    const size_t count = std::min(step, size - out.size());
    const std::byte* bytes = decoder.next(count);
    out.insert(out.end(), bytes, bytes + count);
  }
  decoder.finish();
  return out;
}

TEST(Lzw, DecodesShortAndLongStringsInAnySteps) {
  const std::unique_ptr<ChunkDecoder> decoder = lzw_decoder();
  for (const int values : {0xFF, 0x03, 0x00}) {
    Bytes plain = random_bytes(300'000, 1);
    for (std::byte& byte : plain) byte &= static_cast<std::byte>(values);
    const Bytes stored = lzw_encoded(plain);
    for (const size_t step : {7U, 4096U, 1'000'000U})
      EXPECT_TRUE(decoded(*decoder, stored, plain.size(), step) == plain);
    EXPECT_THROW(decoded(*decoder, stored, plain.size() + 1, 4096), BadChunk);
    EXPECT_THROW(decoded(*decoder, stored, plain.size() - 1, 4096), BadChunk);
  }
}

TEST(OurOwnCodecs, SurviveAnyBytes) {
  std::mt19937 random(1);
  Bytes plain = random_bytes(20'000, 1);
  for (std::byte& byte : plain) byte &= std::byte{1};
  const Bytes stored = lzw_encoded(plain);
  for (const auto& decoder : {lzw_decoder(), packbits_decoder()}) {
    int refused = 0;
    for (int trial = 0; trial < 1000; ++trial) {
      Bytes damaged(stored.begin(),
                    stored.end() - static_cast<ptrdiff_t>(trial % 4 == 0 ? random() % stored.size() : 0));
      damaged[random() % damaged.size()] = static_cast<std::byte>(random());
      try {
        decoded(*decoder, damaged, plain.size(), 1 + random() % 5000);
      } catch (const BadChunk&) {
        ++refused;
      }
    }
    EXPECT_GT(refused, 10);
  }
}

}  // namespace
}  // namespace ferry::test
