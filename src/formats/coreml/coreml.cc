#include "formats/coreml/coreml.h"

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/names.h"
#include "formats/coreml/weights.h"
#include "io/paths.h"
#include "io/sources.h"

namespace ferry::coreml {
namespace {

namespace fs = std::filesystem;

bool probe(std::string_view head) { return starts_protobuf(head) || starts_text(head); }

// Empty if it is some other manifest.
std::optional<std::string> root_model_of(const Source& manifest, const Limits& limits) {
  check_header_size(limits, manifest.name(), manifest.size());
  const Json root = parse_json(text_file_as_utf8(read_string(manifest, 0, manifest.size())), manifest.name(), limits);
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

// A compiled pipeline has a folder for each stage, which may be a pipeline too.
std::vector<std::string> find_compiled(const fs::path& root) {
  constexpr size_t kMostStages = 1024;  // Symbolic links can make any number.
  std::vector<std::string> programs;
  std::vector<std::string> folders = {""};
  for (size_t i = 0; i < folders.size(); ++i) {
    const std::string prefix = folders[i];
    if (path_exists(root / prefix / "model.espresso.net")) fail_as_neural_network((root / prefix).string());
    if (path_exists(root / prefix / "model.mil")) programs.push_back(prefix + "model.mil");
    if (!path_exists(root / prefix / "coremldata.bin")) continue;
    for (int stage = 0; is_folder(root / fmt::format("{}model{}", prefix, stage)); ++stage) {
      if (folders.size() > kMostStages)
        fail<FormatError>("{}: the pipeline has over {} stages", printable(root.string()), kMostStages);
      folders.push_back(fmt::format("{}model{}/", prefix, stage));
    }
  }
  if (programs.empty() && path_exists(root / "coremldata.bin"))
    fail<UnsupportedError>("{}: this compiled Core ML model has no model.mil; it is incomplete, or not an ML program",
                           printable(root.string()));
  std::ranges::sort(programs, natural_less);
  return programs;
}

void read_program(const Source& program, const std::string& folder, WeightList& weights, Metadata& metadata,
                  const OpenOptions& options) {
  check_metadata_size(options.limits, program.name(), program.size());
  std::string contents = read_string(program, 0, program.size());
  if (starts_protobuf(contents)) {
    metadata = parse_protobuf(contents, program, options, [&](const std::string& stage, const Function& function) {
      weights.add(program, folder, stage, function);
    });
    return;
  }
  parse_text(text_file_as_utf8(std::move(contents)), program, options,
             [&](const std::string& /*stage*/, const Function& function) {
               weights.add(program, folder, replace_all(folder, "/", "."), function);
             });
}

Archive open(const OpenContext& context) {
  if (!context.open_file) fail_in(*context.source, "a shard cannot be a Core ML model");
  Archive archive;
  WeightList weights(archive, context.open_file, context.options);
  read_program(*context.source, "", weights, archive.metadata, context.options);
  return archive;
}

}  // namespace

constexpr Format kFormat{.name = "coreml", .probe = probe, .open = open};

std::vector<std::string> find_programs(const std::string& folder, const Limits& limits) {
  const fs::path root = folder;
  if (path_exists(root / "Manifest.json") && is_folder(root / "Data")) {
    if (auto path = root_model_of(*file_source((root / "Manifest.json").string()), limits)) return {*path};
  }
  // Some downloads leave the manifest out.
  const std::string usual = "Data/com.apple.CoreML/model.mlmodel";
  if (path_exists(root / usual)) return {usual};
  return find_compiled(root);
}

Archive open_programs(const std::vector<std::string>& programs, const OpenFile& open_file, const OpenOptions& options) {
  Archive archive{.format = std::string(kFormat.name)};
  WeightList weights(archive, open_file, options);
  for (const std::string& path : programs)
    read_program(*open_file(path), path.substr(0, path.rfind('/') + 1), weights, archive.metadata, options);
  return archive;
}

}  // namespace ferry::coreml
