// Erdas Imagine's .aux file, the binary forerunner of the .aux.xml. GDAL reads it for a TIFF that has no .aux.xml.
// An .aux is an HFA file: a little-endian tree of named nodes. The root has a child "DependentFile", which names the
// image, and a child of type Eimg_Layer for each band.
#include <unordered_set>

#include "base/bytes.h"
#include "encodings/transcode.h"
#include "formats/tiff/geo/geo.h"
#include "formats/tiff/sidecars/sidecars.h"
#include "io/sources.h"

namespace ferry::tiff {
namespace {

// Reads `size` bytes, or gives zeros if they lie outside the file.
std::string bytes_or_zeros(const Source& source, uint64_t offset, uint64_t size) {
  return offset + size <= source.size() ? read_string(source, offset, size) : std::string(size, '\0');
}

uint32_t word_at(const std::string& bytes, size_t offset) { return load<uint32_t>(&bytes_of(bytes)[offset]); }
std::string text_at(const std::string& bytes, size_t offset) {
  return bytes.substr(offset, bytes.find('\0', offset) - offset);
}

// A node is the offsets of its next sibling, previous sibling, parent, first child and data, then the size of its
// data, its name in 64 bytes and its type in 32.
class HfaNode {
 public:
  HfaNode(const Source& source, uint64_t offset) : source_(&source), bytes_(bytes_or_zeros(source, offset, 120)) {}

  std::string name() const { return text_at(bytes_, 24); }
  std::string type() const { return text_at(bytes_, 88); }

  // Returns the first `size` bytes of the node's data, padded with zeros.
  std::string data(uint32_t size) const {
    std::string bytes = bytes_or_zeros(*source_, word_at(bytes_, 16), std::min(size, word_at(bytes_, 20)));
    bytes.resize(size);
    return bytes;
  }

  // Returns the first `most` children.
  std::vector<HfaNode> children(size_t most) const {
    std::vector<HfaNode> nodes;
    std::unordered_set<uint64_t> visited;
    for (uint64_t at = word_at(bytes_, 12); at != 0 && nodes.size() < most; at = word_at(nodes.back().bytes_, 0)) {
      if (!visited.insert(at).second) fail_as_damaged("its nodes form a loop");
      nodes.emplace_back(*source_, at);
    }
    return nodes;
  }

  [[noreturn]] void fail_as_damaged(std::string_view cause) const {
    fail_in(*source_, "the Erdas file is damaged: {}", cause);
  }

 private:
  const Source* source_;
  std::string bytes_;
};

constexpr uint32_t kMostOtherNodes = 128;  // Real files have a few children besides the layers.

// The node's data is a pointer (8 bytes), the numbers of rows and columns (4 each), the value's type code (2), 2 bytes
// that are ignored here, and the value.
double nodata_of_node(const HfaNode& node) {
  using enum DType;
  constexpr DType kByCode[] = {kU8, kU8, kU8, kU8, kI8, kU16, kI16, kU32, kI32, kF32, kF64, kF32, kF64};
  const std::string data = node.data(28);
  alignas(double) std::byte stored[sizeof(double)];
  std::ranges::copy(bytes_of(data).last(sizeof(double)), stored);
  const uint32_t code = word_at(data, 16) & 0xFFFF;
  if (code >= std::size(kByCode)) node.fail_as_damaged("its nodata value has no known type");
  double value = 0;
  transcode(kByCode[code], stored, 1, kF64, reinterpret_cast<std::byte*>(&value));
  return value;
}

// A layer is one band. Its data starts with its width and height (4 bytes each), and then a layer type (2 bytes) that
// is 0 if its pixels are class labels.
void add_layer(const HfaNode& layer, ErdasAux& aux) {
  ErdasAux::Band band{.name = layer.name(), .is_thematic = (word_at(layer.data(12), 8) & 0xFFFF) == 0};
  for (const HfaNode& node : layer.children(kMostOtherNodes)) {
    const std::string name = node.name();
    if (name == "Eimg_NonInitializedValue") band.nodata = nodata_of_node(node);
    aux.has_georeferencing |= name == "Map_Info" || name == "MapToPixelXForm" || name == "Projection";
    if (name == "Descriptor_Table" && aux.bands.empty())
      aux.has_color_table = std::ranges::count(node.children(kMostOtherNodes), "Red", &HfaNode::name) != 0;
  }
  aux.bands.push_back(std::move(band));
}

}  // namespace

std::optional<ErdasAux> read_erdas_aux(const Sidecars& sidecars, const raster::Grid& grid) {
  for (const Suffix::Base base : {Suffix::kStem, Suffix::kName}) {
    const std::shared_ptr<const Source> source = sidecars.open({base, ".aux"});
    if (!is_erdas_aux(source)) continue;
    // The signature is followed by the offset of the file's header, which has the root's offset at byte 8.
    const uint32_t header = word_at(bytes_or_zeros(*source, 16, 4), 0);
    const HfaNode root(*source, word_at(bytes_or_zeros(*source, header, 12), 8));
    ErdasAux aux{printable(source->name())};
    bool is_for_this_tiff = false;
    for (const HfaNode& node : root.children(grid.bands + kMostOtherNodes)) {
      // The image's name follows a pointer of 8 bytes.
      if (node.name() == "DependentFile") is_for_this_tiff = !sidecars.is_other_file(text_at(node.data(4096), 8));
      const std::string size = node.data(8);
      if (node.type() == "Eimg_Layer" && Size{word_at(size, 4), word_at(size, 0)} == grid.size) add_layer(node, aux);
    }
    if (is_for_this_tiff && aux.bands.size() == grid.bands) return aux;
  }
  return std::nullopt;
}

void ErdasAux::apply(DType dtype, const Leniency& leniency, Metadata& metadata) const {
  if (has_georeferencing || (has_color_table && !metadata.contains(key::kColorMap))) {
    inexact(leniency,
            "{}: the raster's {} is in this Erdas file, which is not read; `gdal_translate` moves it into the TIFF",
            file_name, has_georeferencing ? "georeferencing" : "colour table");
  }
  std::vector<std::string> names;
  raster::BandNodata nodata;
  for (uint32_t i = 0; i < bands.size(); ++i) {
    const Band& band = bands[i];
    names.push_back(band.name);
    nodata.push_back(band.nodata ? parse_nodata(fmt::format("{}", *band.nodata), dtype) : nodata_of(metadata));
    set_gdal_item(metadata, "LAYER_TYPE", i, "", band.is_thematic ? "thematic" : "athematic");
  }
  metadata.set(key::kBandNames, std::move(names));
  set_band_nodata(metadata, nodata);
}

bool is_erdas_aux(const std::shared_ptr<const Source>& source) {
  constexpr std::string_view kSignature = "EHFA_HEADER_TAG";
  return source && bytes_or_zeros(*source, 0, kSignature.size()) == kSignature;
}

}  // namespace ferry::tiff
