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

constexpr std::string_view kNeuralNetwork = "model.espresso.net";

// The folders model0, model1 and so on.
std::vector<std::string> stages_in(const fs::path& folder) {
  std::vector<std::string> names = list_folder(folder);
  std::erase_if(names, [&](const std::string& name) {
    return !name.starts_with("model") || !parse_number<uint32_t>(name.substr(5)) || !is_folder(folder / name);
  });
  std::ranges::sort(names, natural_less);
  for (size_t i = 0; i < names.size(); ++i) {
    if (const std::string wanted = fmt::format("model{}", i); names[i] != wanted)
      fail_as_missing((folder / wanted).string());
  }
  return names;
}

bool is_compiled(const fs::path& folder) {
  return path_exists(folder / "model.mil") || path_exists(folder / "coremldata.bin");
}

// A compiled pipeline has a folder for each stage, which may be a pipeline too, or a model with no weights.
std::vector<std::string> find_compiled(const fs::path& root) {
  constexpr size_t kMostStages = 1024;  // Symbolic links can make any number.
  std::vector<std::string> programs;
  std::vector<std::string> folders = {""};
  for (size_t i = 0; i < folders.size(); ++i) {
    const std::string prefix = folders[i];
    const fs::path folder = root / prefix;
    if (const bool old = path_exists(folder / kNeuralNetwork); old || path_exists(folder / "model.mil")) {
      programs.push_back(prefix + std::string(old ? kNeuralNetwork : "model.mil"));
      continue;
    }
    const std::vector<std::string> stages = stages_in(folder);
    if (stages.empty() && (path_exists(folder / "weights") || !is_compiled(folder)))
      fail_as_missing((folder / "model.mil").string());
    for (const std::string& stage : stages) folders.push_back(prefix + stage + '/');
    if (folders.size() > kMostStages)
      fail<FormatError>("{}: the pipeline has over {} stages", printable(root.string()), kMostStages);
  }
  if (programs.empty()) fail_without_program({}, root.string());
  std::ranges::sort(programs, natural_less);
  return programs;
}

void read_program(const Source& program, const std::string& folder, WeightList& weights, Archive& archive,
                  const OpenOptions& options) {
  check_metadata_size(options.limits, program.name(), program.size());
  std::string contents = read_string(program, 0, program.size());
  const bool is_protobuf = starts_protobuf(contents);
  const auto take = [&](const std::string& stage, const Function& function) {
    weights.add(program, folder, is_protobuf ? stage : replace_all(folder, "/", "."), function);
  };
  is_protobuf ? parse_protobuf(contents, program, options, take, archive)
              : parse_text(text_file_as_utf8(std::move(contents)), program, options, take);
}

Archive open(const OpenContext& context) {
  if (!context.open_file) fail_in(*context.source, "a shard cannot be a Core ML model");
  Archive archive;
  WeightList weights(archive, context.open_file, context.options);
  read_program(*context.source, "", weights, archive, context.options);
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
  for (const char* usual : {"Data/com.apple.CoreML/model.mlmodel", "model.mlmodel"}) {
    if (path_exists(root / usual) && is_folder(root / fs::path(usual).replace_filename("weights"))) return {usual};
  }
  return is_compiled(root) || is_compiled(root / "model0") ? find_compiled(root) : std::vector<std::string>();
}

Archive open_programs(const std::string& folder, const std::vector<std::string>& programs, const OpenFile& open_file,
                      const OpenFile& open_program, const OpenOptions& options) {
  Archive archive{.format = std::string(kFormat.name)};
  WeightList weights(archive, open_file, options);
  if (path_exists(fs::path(folder) / "Manifest.json")) open_file("Manifest.json");  // It is one of the model's files.
  bool has_program = false;
  for (const std::string& path : programs) {
    const std::string inside = path.substr(0, path.rfind('/') + 1);
    if (path.ends_with(kNeuralNetwork)) {
      skip_neural_network(archive, replace_all(inside, "/", "."));
    } else {
      read_program(*open_program(path), inside, weights, archive, options);
      has_program = true;
    }
  }
  if (!has_program) fail_without_program(archive, folder);
  return archive;
}

void fail_as_missing(const std::string& path) {
  fail<FormatError>("{}: this part of the model is missing; download or copy all of its folder", printable(path));
}

}  // namespace ferry::coreml
