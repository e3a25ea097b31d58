#include "formats/tiff/geo_keys.h"

#include <algorithm>
#include <cstddef>

#include "formats/tiff/tags.h"

namespace ferry::tiff {
namespace {

constexpr uint16_t kModelType = 1024;
constexpr uint16_t kRasterType = 1025;
constexpr uint16_t kGeographicSystem = 2048;
constexpr uint16_t kProjectedSystem = 3072;
constexpr uint16_t kProjectedModel = 1;
constexpr uint16_t kGeographicModel = 2;
constexpr uint16_t kPixelIsArea = 1;
constexpr uint16_t kPixelIsPoint = 2;

// A file must say whether its code is geographic or projected. These stretches, with their ends, hold every geographic
// system of IOGP's EPSG dataset 11.022, and no projected one.
constexpr uint16_t kGeographicCodes[][2] = {
    {3819, 3824},   {3888, 3889},   {3906, 3906},   {4001, 4025},   {4027, 4036},   {4040, 4047},   {4052, 4055},
    {4074, 4081},   {4120, 4216},   {4218, 4388},   {4463, 4466},   {4469, 4470},   {4472, 4472},   {4475, 4483},
    {4490, 4490},   {4555, 4558},   {4600, 4646},   {4657, 4765},   {4801, 4811},   {4813, 4821},   {4823, 4824},
    {4883, 5013},   {5132, 5132},   {5228, 5233},   {5245, 5246},   {5251, 5252},   {5263, 5264},   {5323, 5324},
    {5340, 5342},   {5353, 5354},   {5359, 5360},   {5364, 5365},   {5370, 5381},   {5392, 5393},   {5451, 5451},
    {5464, 5464},   {5467, 5467},   {5488, 5489},   {5524, 5527},   {5545, 5546},   {5560, 5561},   {5592, 5593},
    {5681, 5681},   {5830, 5830},   {5885, 5886},   {6134, 6135},   {6207, 6207},   {6310, 6311},   {6318, 6325},
    {6364, 6365},   {6667, 6668},   {6705, 6706},   {6782, 6783},   {6881, 6883},   {6892, 6894},   {6979, 6983},
    {6986, 6990},   {7034, 7042},   {7072, 7073},   {7084, 7088},   {7133, 7139},   {7372, 7373},   {7657, 7686},
    {7797, 7798},   {7816, 7816},   {7843, 7844},   {7880, 7881},   {7885, 7886},   {7900, 7931},   {8042, 8043},
    {8085, 8086},   {8231, 8255},   {8351, 8351},   {8399, 8431},   {8449, 8449},   {8542, 8545},   {8684, 8685},
    {8694, 8818},   {8860, 8902},   {8906, 8907},   {8916, 8949},   {8972, 9019},   {9053, 9140},   {9147, 9148},
    {9152, 9153},   {9183, 9184},   {9248, 9248},   {9251, 9251},   {9253, 9253},   {9267, 9267},   {9293, 9294},
    {9299, 9299},   {9308, 9309},   {9332, 9333},   {9364, 9364},   {9372, 9372},   {9379, 9384},   {9403, 9403},
    {9453, 9453},   {9469, 9470},   {9474, 9475},   {9546, 9547},   {9695, 9696},   {9701, 9702},   {9739, 9739},
    {9754, 9758},   {9763, 9763},   {9776, 9784},   {9866, 9866},   {9871, 9871},   {9893, 9893},   {9939, 9939},
    {9964, 9964},   {9969, 9969},   {9974, 9974},   {9989, 10158},  {10175, 10178}, {10185, 10185}, {10191, 10191},
    {10196, 10196}, {10204, 10204}, {10209, 10209}, {10214, 10214}, {10219, 10219}, {10224, 10224}, {10229, 10229},
    {10237, 10237}, {10249, 10249}, {10252, 10252}, {10256, 10256}, {10260, 10260}, {10265, 10265}, {10268, 10268},
    {10272, 10272}, {10277, 10277}, {10283, 10284}, {10298, 10305}, {10307, 10312}, {10327, 10328}, {10345, 10414},
    {10468, 10468}, {10474, 10475}, {10570, 10571}, {10605, 10606}, {10623, 10623}, {10628, 10628}, {10670, 10673},
    {20033, 20041}, {20045, 20046}};

}  // namespace

GeoKeys GeoKeys::for_epsg(uint16_t epsg) {
  const bool geographic =
      std::ranges::any_of(kGeographicCodes, [&](const auto& codes) { return codes[0] <= epsg && epsg <= codes[1]; });
  GeoKeys keys;
  keys.set(kModelType, geographic ? kGeographicModel : kProjectedModel);
  keys.set(kRasterType, kPixelIsArea);
  keys.set(geographic ? kGeographicSystem : kProjectedSystem, epsg);
  return keys;
}

// A projection of the file's own has a geographic system as its base, which is not the image's.
std::optional<uint32_t> GeoKeys::epsg() const {
  const std::optional<uint16_t> model = find(kModelType);
  const std::optional<uint16_t> code = find(model == kGeographicModel ? kGeographicSystem : kProjectedSystem);
  return code && *code != 0 && *code < kUserDefined ? std::optional<uint32_t>(*code) : std::nullopt;
}

bool GeoKeys::pixel_is_point() const { return find(kRasterType) == kPixelIsPoint; }

void GeoKeys::set_pixel_is_point(bool is_point) {
  if (is_point != pixel_is_point()) set(kRasterType, is_point ? kPixelIsPoint : kPixelIsArea);
}

size_t GeoKeys::end() const {
  return directory_.size() < 4 ? 0 : std::min<size_t>(directory_.size() / 4, directory_[3] + size_t{1}) * 4;
}

size_t GeoKeys::place_of(uint16_t id) const {
  size_t after_lesser = 4;
  for (size_t at = 4; at < end(); at += 4) {
    if (directory_[at] == id) return at;
    if (directory_[at] < id) after_lesser = at + 4;
  }
  return after_lesser;
}

std::optional<uint16_t> GeoKeys::find(uint16_t id) const {
  const size_t at = place_of(id);
  if (at >= end() || directory_[at] != id) return std::nullopt;
  const uint16_t value = directory_[at + 3];
  if (directory_[at + 1] == 0) return value;
  const bool is_here = directory_[at + 1] == static_cast<uint16_t>(Tag::kGeoKeys) && value < directory_.size();
  return is_here ? std::optional(directory_[value]) : std::nullopt;
}

void GeoKeys::set(uint16_t id, uint16_t value) {
  if (directory_.size() < 4) directory_ = {1, 1, 0, 0};
  const size_t at = place_of(id);
  if (at >= end() || directory_[at] != id) {
    directory_.insert(directory_.begin() + static_cast<ptrdiff_t>(at), 4, id);
    ++directory_[3];
  }
  std::ranges::copy(std::initializer_list<uint16_t>{0, 1, value}, &directory_[at + 1]);
}

}  // namespace ferry::tiff
