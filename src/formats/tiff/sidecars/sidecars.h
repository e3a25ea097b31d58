// Finding the files that GDAL reads together with a TIFF. For "scene.tif" they are:
//
//   scene.tif.aux.xml                                  metadata of every kind, which wins over the TIFF's own
//   scene.tif.msk, scene.tif.ovr                       a mask and overviews, for a TIFF that has none inside it
//   scene.tab, scene.tfw, scene.tifw, scene.wld        its place, for a TIFF that has no transform; the first wins
//   scene.xml                                          Esri's metadata, whose coordinate system wins over the TIFF's
//   scene.RPB, scene_RPC.TXT, scene.rpc, scene.IMD     a satellite's sensor model and its description
//   scene.aux, scene.tif.aux                           Erdas's binary forerunner of the .aux.xml
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/fail.h"
#include "plan/format.h"

namespace ferry::tiff {

// A sidecar's name is an ending after the TIFF's whole name, or after its name without the extension.
struct Ending {
  enum Base : uint8_t { kName, kStem };

  Base base;
  std::string text;
};

// For one thread.
class Sidecars {
 public:
  // For a TIFF that is not a file, and so has none.
  Sidecars() = default;
  // `open_file` opens a file in the TIFF's folder by its name.
  Sidecars(const Place& tiff, OpenFile open_file, const OpenOptions& options);

  const std::string& stem() const { return stem_; }
  // Each look on a server is a request, so rare kinds and spellings are not tried there.
  bool is_remote() const { return folder_ && !folder_->is_local(); }
  // Has a server asked for all of these at once.
  void expect(const std::vector<Ending>& endings) const;
  // Returns null if there is no such file, or it is empty. Beside both "a.tif" and "A.tif", GDAL gives the sidecars of
  // one to the other as well. Such a sidecar is refused through `inexact`, and ignored if that is allowed.
  std::shared_ptr<const Source> open(const Ending& ending) const { return open(ending, false); }
  // The same, but a file that is not a TIFF counts as absent.
  std::shared_ptr<const Source> open_tiff(const Ending& ending) const { return open(ending, true); }

  struct Text {
    std::string name;  // For messages.
    std::string contents;
  };
  std::optional<Text> read(const Ending& ending) const;

  // The endings of world files, in GDAL's order.
  std::vector<Ending> world_files() const;
  // Its name as it is spelled in the folder.
  std::optional<std::string> find(const Ending& ending) const { return find(ending, is_alone_); }
  // Whether that name is of a file in the folder other than the TIFF.
  bool is_other_file(const std::string& name) const;
  // On a server, these are the same sidecars with their endings in the case that the TIFF's extension is not in.
  Sidecars in_other_case() const;

 private:
  std::string name_for(const Ending& ending) const;
  std::optional<std::string> find(const Ending& ending, bool stem_in_any_case) const;
  std::shared_ptr<const Source> open(const Ending& ending, bool only_tiff) const;

  std::optional<Place> folder_;
  OpenFile open_file_;
  Limits limits_;
  Leniency leniency_;
  std::string name_;
  std::string stem_;
  bool in_capitals_ = false;  // The likely case of the endings that follow the stem.
  bool is_alone_ = true;      // No other file's name differs from the TIFF's only by case.
  // The names in a local folder that start with the stem in any case. Empty if the folder was not listed.
  std::optional<std::vector<std::string>> siblings_;
};

// The names in a local folder that start with `stem` in any case, sorted. Empty if the folder is too large to list.
std::optional<std::vector<std::string>> names_starting_with(const std::string& folder, const std::string& stem);

}  // namespace ferry::tiff
