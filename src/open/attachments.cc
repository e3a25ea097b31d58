// Decides which of a folder's other files belong to its model. A folder also collects copies of the weights for other
// runtimes, a trainer's state and the user's own data. So a file or a subfolder is attached only if its name is of a
// known kind, or if the model's configs or code mention it.
#include <algorithm>
#include <unordered_set>

#include "base/fail.h"
#include "base/names.h"
#include "io/config_file.h"
#include "io/paths.h"
#include "io/sources.h"
#include "open/folder.h"

namespace ferry {
namespace {

// These patterns match names in lower case. A subfolder's name ends in a slash.
constexpr std::string_view kIndex = "*.index*.json";
constexpr std::string_view kModelFiles[] = {
    // Configs, tokenizers, code and documents.
    "*.json",     "*.txt",   "*.model", "*.model.v[0-9]", "*.spm",  "*.tiktoken", "*.bpe",       "*.codes", "*.vocab",
    "tokenizer*", "*.jinja", "*.py",    "*.md",           "*.yaml", "*.yml",      "licen[cs]e*", "notice*"};
constexpr std::string_view kModelParts[] = {
    // Small weights that are loaded beside the main ones.
    "adapter_model.safetensors", "adapter_model.bin", "adapter.*.safetensors", "adapter.*.bin", "*_linear.pt",
    "*_head.safetensors", "*_head.bin", "*_head.pt", "*_head.pth", "*_head.pkl", "*projector.safetensors",
    "*projector.bin", "*projector.pt", "classifier.safetensors", "classifier.bin", "classifier.pt",
    "non_lora_trainables.bin",
    // Subfolders: the modules of sentence-transformers, further chat templates, and a processor's components.
    "[0-9]_*/", "additional_chat_templates/", "*tokenizer*/", "*processor*/"};
constexpr std::string_view kLeftovers[] = {
    // Other copies of the weights.
    kIndex, "*model*.safetensors", "*pytorch_model*.bin", "consolidated*", "tf_model*", "flax_model*", "rust_model*",
    "*.gguf", "*.onnx*", "*.tflite", "onnx/", "openvino/", "coreml/", "original/", "*.mlpackage/", "*.mlmodelc/",
    // A trainer's state and logs, and this program's unfinished outputs.
    "optimizer*", "scheduler.pt", "scaler.pt", "rng_state*", "training_args.bin", "events.out.*", "checkpoint-*/",
    "global_step*/", "runs/", "logs/", "wandb/", "__pycache__/", "*.partial*/"};
// These files have the endings of a model's files, but hold a trainer's logs or a service's keys. They are attached
// only if the model mentions them.
constexpr std::string_view kUnlikelyFiles[] = {"trainer_state.json", "*secret*",  "*credential*",
                                               "*api_key*",          "token.txt", "*hf_token*.txt"};
// The configs in which a model may name its code and its other files.
constexpr std::string_view kReferringFiles[] = {kConfigFile, kModulesFile, "*processor_config.json",
                                                "tokenizer_config.json"};

constexpr size_t kLongestFileName = 255;

bool is_among(std::span<const std::string_view> patterns, std::string_view name) {
  const std::string lower = lower_case(name);
  return std::ranges::any_of(patterns, [&](std::string_view pattern) { return glob_matches(pattern, lower); });
}

// Returns the quoted strings in JSON or Python text, which may be file names, each cut at its first slash. The keys of
// JSON objects are left out, and so is the value of "_name_or_path", the path that a model was once loaded from.
std::vector<std::string> quoted_names(std::string_view text) {
  std::vector<std::string> names;
  for (const std::string_view opening : {"\"", "'", "\"./", "'./"}) {
    for (size_t at = text.find(opening); at != std::string_view::npos; at = text.find(opening, at + 1)) {
      const std::string_view before = text.substr(0, at);
      if (before.ends_with("name_or_path\": ") || before.ends_with("name_or_path\":")) continue;
      const std::string_view rest = text.substr(at + opening.size(), kLongestFileName + 2);
      const size_t end = rest.find_first_of("\"'/");
      if (end != std::string_view::npos && rest.substr(end + 1, 1) != ":") names.emplace_back(rest.substr(0, end));
    }
  }
  return names;
}

// Returns the modules and packages that Python code imports from its own folder.
std::vector<std::string> local_imports(std::string_view code) {
  constexpr std::string_view kImport = "from .";
  std::vector<std::string> names;
  for (size_t at = code.find(kImport); at != std::string_view::npos; at = code.find(kImport, at + 1)) {
    const std::string_view rest = code.substr(at + kImport.size(), kLongestFileName);
    names.emplace_back(rest.substr(0, rest.find_first_of(". ")));
  }
  return names;
}

std::string read_start(const Source& file) {
  constexpr uint64_t kMostRead = 4 << 20;
  return read_string(file, 0, std::min(file.size(), kMostRead));
}

// Walks the Python modules that `classes` name as "module.Class". `visit` gets each module's file name once, and
// returns the names of the modules that the file refers to, which are walked too.
void walk_modules(std::vector<std::string> classes,
                  const std::function<std::vector<std::string>(const std::string& file)>& visit) {
  std::unordered_set<std::string> seen;
  for (size_t i = 0; i < classes.size(); ++i) {  // NOLINT(modernize-loop-convert): the list grows.
    const std::string module = classes[i].substr(0, classes[i].find('.'));
    if (module.empty() || !seen.insert(module).second) continue;
    for (std::string& other : visit(module + ".py")) {
      if (other.find('.') == std::string::npos) classes.push_back(std::move(other));
    }
  }
}

// Returns the names that the configs mention, or that the Python modules reachable from those configs mention. Other
// Python files, such as a training script, are not read, since they may name the user's data and API keys.
std::unordered_set<std::string> mentioned_names(std::span<const Attachment> files) {
  std::unordered_set<std::string> names;
  std::vector<std::string> classes;
  for (const Attachment& file : files) {
    if (!is_among(kReferringFiles, file.name)) continue;
    for (const std::string& name : quoted_names(read_start(*file.open()))) {
      if (names.insert(name).second && name.find('.') != std::string::npos) classes.push_back(name);
    }
  }
  walk_modules(classes, [&](const std::string& file) -> std::vector<std::string> {
    const auto source = open_attachment(files, file);
    names.insert(file);
    if (!source) return {};
    const std::string code = read_start(*source);
    std::vector<std::string> mentions = quoted_names(code);
    std::ranges::copy(local_imports(code), std::back_inserter(mentions));
    names.insert(mentions.begin(), mentions.end());
    return mentions;
  });
  return names;
}

Attachment attachment_in(const ModelFolder& folder, const std::string& path) {
  return {path, path == kConfigFile ? folder.open_config : opener_of(folder.place / path)};
}

class Collector {
 public:
  Collector(const ModelFolder& folder, Archive& archive)
      : folder_(folder), archive_(archive), weights_(archive.files.begin(), archive.files.end()) {}

  void collect() {
    const std::vector<std::string> names = entries_of("");
    const bool is_model = std::ranges::count(names, kConfigFile) + std::ranges::count(names, kModulesFile) != 0;
    const std::string embedded = archive_.attachments.empty() ? "" : archive_.attachments[0].name;
    std::vector<std::string> parts;
    std::vector<std::string> unknown;
    for (const std::string& name : names) {
      const bool is_file = !name.ends_with('/');
      if (is_among(kModelParts, name) && (is_model || name == "additional_chat_templates/")) {
        parts.push_back(name);
      } else if (is_file && name != embedded && is_among(kModelFiles, name) && !is_among(kUnlikelyFiles, name) &&
                 !glob_matches(kIndex, name)) {
        add(name);
      } else {
        (is_model && name != embedded && !is_among(kLeftovers, name) ? unknown : archive_.unread_files).push_back(name);
      }
    }
    if (!unknown.empty()) {
      const std::unordered_set<std::string> mentioned = mentioned_names(archive_.attachments);
      for (const std::string& name : unknown)
        (mentioned.contains(name.substr(0, name.find('/'))) ? parts : archive_.unread_files).push_back(name);
    }
    for (const std::string& name : parts) add(name);
    std::ranges::sort(archive_.unread_files);
  }

 private:
  // Returns the paths in a subfolder, except for hidden files and the weights that were opened.
  std::vector<std::string> entries_of(const std::string& subfolder) const {
    std::vector<std::string> paths;
    for (const std::string& name :
         subfolder.empty() ? names_in(folder_.place) : (folder_.place / subfolder).list_or_try({})) {
      const Place place = folder_.place / (subfolder + name);
      if (name.starts_with('.') || weights_.contains(place.full_name())) continue;
      paths.push_back(subfolder + name + (place.is_folder() ? "/" : ""));
    }
    return paths;
  }

  void add(const std::string& path) {
    // Symbolic links can lead a walk round in circles.
    constexpr int kDeepest = 8;
    constexpr size_t kMostEntries = 100'000;
    if (gave_up_) return;
    if (std::ranges::count(path, '/') > kDeepest || ++entries_ > kMostEntries) {
      // The error is thrown when the attachment is opened, so only a job that copies the files fails.
      gave_up_ = true;
      const std::string message =
          fmt::format("{}: the model's subfolders are over {} deep or hold over {} files, at {}",
                      printable(folder_.place.name()), kDeepest, kMostEntries, quote(path));
      return archive_.attachments.push_back(
          {path.substr(0, path.find_last_not_of('/') + 1),
           [message]() -> std::shared_ptr<const Source> { throw LimitError(message); }});
    }
    if (!path.ends_with('/')) return archive_.attachments.push_back(attachment_in(folder_, path));
    for (const std::string& inner : entries_of(path)) {
      if (!inner.ends_with("/__pycache__/")) add(inner);
    }
  }

  const ModelFolder& folder_;
  Archive& archive_;
  std::unordered_set<std::string> weights_;
  size_t entries_ = 0;
  bool gave_up_ = false;
};

// For a server without folder listings, attaches the usual files of each subfolder that sentence-transformers'
// modules.json names.
void add_unlisted_modules(const ModelFolder& folder, Archive& archive) {
  const auto list = open_attachment(archive.attachments, kModulesFile);
  if (!list) return;
  for (const Json& module : parse_json_file(read_whole(*list, folder.limits), list->name(), folder.limits).items) {
    const Json* written = module.find("path");
    const std::optional<std::string> path = path_inside("", written == nullptr ? "" : written->text);
    if (!path || *path == ".") continue;
    for (const std::string& name :
         (folder.place / *path).list_or_try({"config.json", "model.safetensors", "pytorch_model.bin"}))
      archive.attachments.push_back(attachment_in(folder, *path + '/' + name));
  }
}

// For a server without folder listings, attaches the Python files that the configs name in "auto_map", and the files
// that those import from the same folder.
void add_unlisted_code(const ModelFolder& folder, Archive& archive) {
  std::vector<std::string> classes;
  for (const Attachment& file : archive.attachments) {
    if (!is_among(kReferringFiles, file.name) || file.name == kModulesFile) continue;
    const auto source = file.open();
    if (read_whole(*source, folder.limits).find("auto_map") == std::string::npos) continue;
    const Config auto_map = Config(read_config(*source, folder.limits), file.name).part("auto_map");
    for (const Json& entry : auto_map.json().items) {
      for (const Json& name : auto_map.list(entry.key)) {
        if (name.kind == Json::Kind::kString) classes.push_back(name.text);
      }
    }
  }
  int requests_left = 100;
  walk_modules(classes, [&](const std::string& file) -> std::vector<std::string> {
    if (glob_matches("*[!A-Za-z0-9_.]*", file) || requests_left-- <= 0 || !(folder.place / file).is_file()) return {};
    archive.attachments.push_back(attachment_in(folder, file));
    return local_imports(read_whole(*archive.attachments.back().open(), folder.limits));
  });
}

}  // namespace

void add_other_files(const ModelFolder& folder, Archive& archive) {
  Collector(folder, archive).collect();
  if (!folder.place.is_local() && !folder.place.list()) {
    add_unlisted_code(folder, archive);
    add_unlisted_modules(folder, archive);
  }
  // A file that the server has but refuses to serve is attached too, so that a job that needs it fails with that
  // refusal.
  for (const std::string& name : withheld_names_in(folder.place))
    archive.attachments.push_back(attachment_in(folder, name));
}

}  // namespace ferry
