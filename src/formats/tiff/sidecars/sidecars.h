// Finds and reads the files that GDAL reads together with a TIFF. For "scene.tif" they are:
//
//   scene.tif.aux.xml                                  metadata of every kind, which wins over the TIFF's own
//   scene.tif.msk, scene.tif.ovr                       a mask and overviews, for a TIFF that has none inside it
//   scene.tab, scene.tfw, scene.tifw, scene.wld        georeferencing, if the TIFF has no transform; the first wins
//   scene.xml                                          Esri's metadata, whose coordinate system wins over the TIFF's
//   scene.RPB, scene_RPC.TXT, scene.rpc, scene.IMD     a satellite's sensor model and its description
//   scene.aux, scene.tif.aux                           Erdas's binary forerunner of the .aux.xml
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/fail.h"
#include "formats/tiff/storage.h"
#include "plan/format.h"

namespace ferry::tiff {

// A sidecar's name is a suffix after either the TIFF's whole name or its stem, which is the name without the extension.
struct Suffix {
  enum Base : uint8_t { kName, kStem };

  Base base;
  std::string text;
};

// Finds and opens the sidecars of one TIFF. Not thread-safe.
class Sidecars {
 public:
  // A TIFF in memory has no sidecars.
  Sidecars() = default;
  // `open_file` opens a file in the TIFF's folder by its name.
  Sidecars(const Place& tiff, OpenFile open_file, const OpenOptions& options);

  const std::string& stem() const { return stem_; }
  // Whether the TIFF is on a server. There each file lookup costs a request, so rare sidecars and spellings are
  // skipped.
  bool is_remote() const { return folder_ && !folder_->is_local(); }
  // Requests all these files from a server at once, so that opening them one by one needs no further round trip.
  void expect(const std::vector<Suffix>& suffixes) const;
  // Opens a sidecar. Returns null if there is no such file, or it is empty. GDAL matches names in any case, so in a
  // folder with both "a.tif" and "A.tif" it applies the sidecars of one to the other as well. Such a sidecar is refused
  // through `inexact`, and ignored if that is allowed.
  std::shared_ptr<const Source> open(const Suffix& suffix, bool only_tiff = false) const;
  // Does the same, but treats a file that is not a TIFF as absent.
  std::shared_ptr<const Source> open_tiff(const Suffix& suffix) const { return open(suffix, true); }

  struct Text {
    std::string name;  // For messages.
    std::string contents;
  };
  std::optional<Text> read(const Suffix& suffix) const;

  // Returns the suffixes of world files, in the order in which GDAL tries them.
  std::vector<Suffix> world_files() const;
  // Returns the sidecar's name as the folder spells it, if the sidecar exists.
  std::optional<std::string> find(const Suffix& suffix) const { return find(suffix, is_alone_); }
  // Whether `name` is a file in the folder other than the TIFF.
  bool is_other_file(const std::string& name) const;
  // Returns a copy that tries suffixes in the other letter case. Only a server needs this, since `find` tries both
  // cases in a local folder.
  Sidecars in_other_case() const;

 private:
  std::string name_for(const Suffix& suffix) const;
  std::optional<std::string> find(const Suffix& suffix, bool stem_in_any_case) const;

  std::optional<Place> folder_;
  OpenFile open_file_;
  Limits limits_;
  Leniency leniency_;
  std::string name_;
  std::string stem_;
  bool in_capitals_ = false;  // The TIFF's extension is in capitals, so the suffixes after its stem likely are too.
  bool is_alone_ = true;      // No other file's name differs from the TIFF's only by case.
  // The names in a local folder that start with the stem in any case. Unset if the folder was not listed.
  std::optional<std::vector<std::string>> siblings_;
};

// Returns the sorted names in a local folder that start with `stem` in any case, or nullopt if the folder is too large.
std::optional<std::vector<std::string>> names_starting_with(const std::string& folder, const std::string& stem);

// Reads the transform or control points, and the CRS, of MapInfo's .tab. Without a .tab, reads a world file's
// transform.
void read_georef_file(const Sidecars& sidecars, const Leniency& leniency, Metadata& metadata);

// Reads the code of the CRS from Esri's metadata file, "scene.xml".
void read_esri_metadata(const Sidecars& sidecars, Metadata& metadata);

// Whether a .tab exists and describes a raster. MapInfo uses the same extension for vector tables.
bool has_raster_tab(const Sidecars& sidecars);

// Returns the RPC files that are looked for on a server too.
std::vector<Suffix> usual_rpc_files();

// Reads a .RPB, a _RPC.TXT or a .rpc, which win over the TIFF's tag, and the items of an .IMD.
void read_rpc_files(const Sidecars& sidecars, const Leniency& leniency, Metadata& metadata);

// Sets the RPCs from items that have GDAL's names in lower case, such as "line_off". Returns false if any is missing.
bool set_rpcs(Metadata& metadata, const std::map<std::string, std::string>& items);

// What an Erdas .aux says about its TIFF. GDAL lets all of this but the colour table win over the TIFF's own tags.
struct ErdasAux {
  struct Band {
    std::string name;
    std::optional<double> nodata = {};
    bool is_thematic = false;
  };

  std::string file_name;  // For messages.
  std::vector<Band> bands = {};
  // Whether the file has georeferencing, and a colour table. Neither is parsed.
  bool has_georeferencing = false;
  bool has_color_table = false;

  // Sets the bands' names, nodata and LAYER_TYPE. Refuses through `inexact` if GDAL would use the file's georeferencing
  // or colour table.
  void apply(DType dtype, const Leniency& leniency, Metadata& metadata) const;
};

// Returns the .aux that GDAL would use: it names no other existing image, and has the size and the bands of `grid`.
std::optional<ErdasAux> read_erdas_aux(const Sidecars& sidecars, const raster::Grid& grid);

// Whether `source`, which may be null, has the signature of an Erdas .aux.
bool is_erdas_aux(const std::shared_ptr<const Source>& source);

// Reads GDAL's .aux.xml, its Persistent Auxiliary Metadata (PAM), which overrides the TIFF and all other sidecars.
class Pam {
 public:
  Pam(const Sidecars& sidecars, Leniency leniency);
  ~Pam();

  bool exists() const { return contents_ != nullptr; }
  // Applies the file's section for `page`, counted from 0, to that page's metadata.
  void apply(size_t page, const Storage& storage, Metadata& metadata) const;

 private:
  struct Contents;

  std::unique_ptr<Contents> contents_;
  Leniency leniency_;
};

}  // namespace ferry::tiff
