// TIFF's numbers, from TIFF 6.0, OGC GeoTIFF 1.1 and GDAL's description of its own tags.
#pragma once

#include <cstdint>

namespace ferry::tiff {

enum class Tag : uint16_t {
  kNewSubfileType = 254,
  kSubfileType = 255,
  kImageWidth = 256,
  kImageLength = 257,
  kBitsPerSample = 258,
  kCompression = 259,
  kPhotometric = 262,
  kFillOrder = 266,
  kImageDescription = 270,
  kStripOffsets = 273,
  kSamplesPerPixel = 277,
  kRowsPerStrip = 278,
  kStripByteCounts = 279,
  kPlanarConfiguration = 284,
  kTransferFunction = 301,
  kPredictor = 317,
  kColorMap = 320,
  kTileWidth = 322,
  kTileLength = 323,
  kTileOffsets = 324,
  kTileByteCounts = 325,
  kSubIfds = 330,
  kExtraSamples = 338,
  kSampleFormat = 339,
  kJpegTables = 347,
  kYCbCrCoefficients = 529,
  kYCbCrSubsampling = 530,
  kReferenceBlackWhite = 532,
  kImageDepth = 32997,
  kModelPixelScale = 33550,
  kStkUic2 = 33629,
  kIptc = 33723,
  kModelTiepoint = 33922,
  kModelTransformation = 34264,
  kExif = 34665,
  kIccProfile = 34675,
  kGeoKeyDirectory = 34735,
  kGeoDoubleParams = 34736,
  kGeoAsciiParams = 34737,
  kGps = 34853,
  kMakerNote = 37500,
  kInteroperability = 40965,
  kGdalMetadata = 42112,
  kGdalNodata = 42113,
  kLercParameters = 50674,
  kRpcCoefficients = 50844,
};

enum class Type : uint16_t {
  kByte = 1,
  kAscii = 2,
  kShort = 3,
  kLong = 4,
  kRational = 5,
  kSignedByte = 6,
  kUndefined = 7,
  kSignedShort = 8,
  kSignedLong = 9,
  kSignedRational = 10,
  kFloat = 11,
  kDouble = 12,
  kDirectory = 13,
  kLong8 = 16,
  kSignedLong8 = 17,
  kDirectory8 = 18,
};

enum Compression : uint16_t {
  kNone = 1,
  kLzw = 5,
  kJpeg = 7,
  kDeflate = 8,
  kPackBits = 32773,
  kOldDeflate = 32946,
  kLerc = 34887,
  kLzma = 34925,
  kZstd = 50000,
  kWebp = 50001,
};

enum Photometric : uint16_t { kMinIsBlack = 1, kRgb = 2, kPalette = 3, kMask = 4, kSeparated = 5, kYCbCr = 6 };

enum SampleFormat : uint16_t {
  kUnsigned = 1,
  kSigned = 2,
  kFloat = 3,
  kVoid = 4,
  kComplexSigned = 5,
  kComplexFloat = 6
};

enum Predictor : uint16_t { kNoPredictor = 1, kHorizontalPredictor = 2, kFloatPredictor = 3 };

// The flags of NewSubfileType.
inline constexpr uint32_t kReducedFlag = 1;
inline constexpr uint32_t kMaskFlag = 4;

}  // namespace ferry::tiff
