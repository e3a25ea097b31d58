#include "formats/coreml/detect.h"

#include "base/fail.h"
#include "base/json.h"
#include "io/config_file.h"
#include "io/paths.h"
#include "io/sources.h"

namespace ferry::coreml {
namespace {

bool starts_text(std::string_view head) {
  const std::string text = text_file_as_utf8(std::string(head));
  return trimmed(text).starts_with("program") && trimmed(trimmed(text).substr(7)).starts_with('(');
}

// Returns the path of a package's root model, or nothing if the file is not a Core ML manifest.
std::optional<std::string> root_model_of(const Source& manifest, const Limits& limits) {
  const Json root = parse_json(text_file_as_utf8(read_whole(manifest, limits)), manifest.name(), limits);
  const Json* entries = root.find("itemInfoEntries");
  const Json* id = root.find("rootModelIdentifier");
  const Json* entry = entries != nullptr && id != nullptr ? entries->find(id->text) : nullptr;
  const Json* path = entry != nullptr ? entry->find("path") : nullptr;
  if (entries == nullptr && id == nullptr) return std::nullopt;
  if (path == nullptr) fail_in(manifest, "the manifest does not give the path of its root model");
  const std::optional<std::string> inside = path_inside("", path->text);
  if (!inside) fail_in(manifest, "the model {} is not inside the package", quote(path->text));
  return "Data/" + *inside;
}

}  // namespace

// A model starts with field 1, the specification's version, and then field 2, the description.
bool starts_protobuf(std::string_view head) {
  return head.size() > 3 && head[0] == 0x08 && head[1] > 0 && head[1] < 64 && head[2] == 0x12;
}

bool starts_program(std::string_view head) { return starts_protobuf(head) || starts_text(head); }

std::optional<std::string> find_package_program(const Place& root, const Limits& limits) {
  if ((root / "Manifest.json").is_file() && (root / "Data/").is_folder()) {
    if (auto path = root_model_of(*(root / "Manifest.json").open(), limits)) return path;
  }
  // Some downloads leave the manifest out.
  for (const std::string usual : {"Data/com.apple.CoreML/", ""}) {
    const bool may_be_there = usual.empty() || (root / "Data/").is_folder();
    if (may_be_there && (root / usual / "model.mlmodel").is_file() && (root / usual / "weights/").is_folder())
      return usual + "model.mlmodel";
  }
  return std::nullopt;
}

bool is_compiled(const Place& folder) {
  return folder.is_folder() && ((folder / "model.mil").is_file() || (folder / "coremldata.bin").is_file());
}

bool is_compiled_model(const Place& root) { return is_compiled(root) || is_compiled(root / "model0"); }

}  // namespace ferry::coreml
