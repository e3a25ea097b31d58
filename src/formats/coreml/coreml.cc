#include "formats/coreml/coreml.h"

#include <algorithm>

#include "base/fail.h"
#include "base/limits.h"
#include "base/names.h"
#include "formats/coreml/detect.h"
#include "formats/coreml/weights.h"
#include "io/sources.h"

namespace ferry::coreml {
namespace {

constexpr std::string_view kNeuralNetwork = "model.espresso.net";

// Returns the subfolders model0, model1 and so on, and throws if the numbers have a gap.
std::vector<std::string> stages_in(const Place& folder) {
  std::vector<std::string> names = folder.list_or_try({});
  std::erase_if(names, [&](const std::string& name) {
    return !name.starts_with("model") || !parse_number<uint32_t>(name.substr(5)) || !(folder / name).is_folder();
  });
  std::ranges::sort(names, natural_less);
  for (size_t i = 0; i < names.size(); ++i) {
    if (const std::string wanted = fmt::format("model{}", i); names[i] != wanted)
      fail_as_missing((folder / wanted).name());
  }
  return names;
}

// Returns the paths of a compiled model's programs. A pipeline has a folder for each stage, and a stage may itself be a
// pipeline, or a model with no weights.
std::vector<std::string> find_compiled(const Place& root) {
  constexpr size_t kMostStages = 1024;  // A loop of symbolic links would make stages without end.
  std::vector<std::string> programs;
  std::vector<std::string> folders = {""};
  for (size_t i = 0; i < folders.size(); ++i) {
    const std::string prefix = folders[i];
    const Place folder = root / prefix;
    if (const bool old = (folder / kNeuralNetwork).is_file(); old || (folder / "model.mil").is_file()) {
      programs.push_back(prefix + std::string(old ? kNeuralNetwork : "model.mil"));
      continue;
    }
    const std::vector<std::string> stages = stages_in(folder);
    if (stages.empty() && ((folder / "weights").is_folder() || !is_compiled(folder)))
      fail_as_missing((folder / "model.mil").name());
    for (const std::string& stage : stages) folders.push_back(prefix + stage + '/');
    if (folders.size() > kMostStages)
      fail<FormatError>("{}: the pipeline has over {} stages", printable(root.name()), kMostStages);
  }
  if (programs.empty()) fail_without_program({}, root.name());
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

// Returns the paths of the programs inside a folder, or none if the folder is not a Core ML model.
std::vector<std::string> find_programs(const Place& root, const Limits& limits) {
  if (std::optional<std::string> path = find_package_program(root, limits)) return {std::move(*path)};
  return is_compiled_model(root) ? find_compiled(root) : std::vector<std::string>();
}

// Opens all programs of a model's folder as one archive. A compiled pipeline has several, each in its own subfolder.
std::optional<Archive> open_folder(const FolderContext& context) {
  const auto& [folder, options, open_file, open_program] = context;
  const std::vector<std::string> programs = find_programs(folder, options.limits);
  if (programs.empty()) return std::nullopt;
  Archive archive;
  WeightList weights(archive, open_file, options);
  // Opening the manifest records it as one of the model's files.
  if ((folder / "Manifest.json").is_file()) open_file("Manifest.json");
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
  if (!has_program) fail_without_program(archive, folder.name());
  return archive;
}

}  // namespace

constexpr Format kFormat{.name = "coreml", .probe = starts_program, .open = open, .open_folder = open_folder};

}  // namespace ferry::coreml
