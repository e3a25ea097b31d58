// Which of a folder's other files belong to its model. A folder also collects copies of the weights for other runtimes,
// a trainer's state and the user's own data, so a file or a subfolder travels only if its name is of a known kind, or
// if the model's configs or code mention it.
#include <algorithm>
#include <unordered_map>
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
    "*_head.safetensors", "*_head.bin", "*_head.pt", "*_head.pkl", "mm_projector.bin", "non_lora_trainables.bin",
    // The modules of sentence-transformers, further chat templates, and the parts of a processor.
    "[0-9]_*/", "additional_chat_templates/", "*tokenizer*/", "*processor*/"};
constexpr std::string_view kLeftovers[] = {
    // Other copies of the weights.
    kIndex, "*model*.safetensors", "*pytorch_model*.bin", "consolidated*", "tf_model*", "flax_model*", "rust_model*",
    "*.gguf", "*.onnx*", "*.tflite", "onnx/", "openvino/", "coreml/", "original/", "*.mlpackage/", "*.mlmodelc/",
    // A trainer's state and logs, and this program's unfinished outputs.
    "optimizer*", "scheduler.pt", "scaler.pt", "rng_state*", "training_args.bin", "events.out.*", "checkpoint-*/",
    "global_step*/", "runs/", "logs/", "wandb/", "__pycache__/", "*.partial*/"};
// The configs in which a model may name its code and its other files.
constexpr std::string_view kReferringFiles[] = {"config.json", "modules.json", "*processor_config.json",
                                                "tokenizer_config.json"};

constexpr std::string_view kLocalImport = "from .";
constexpr size_t kLongestName = 255;

bool is_among(std::span<const std::string_view> patterns, std::string_view name) {
  const std::string lower = lower_case(name);
  return std::ranges::any_of(patterns, [&](std::string_view pattern) { return glob_matches(pattern, lower); });
}

Attachment attachment_of(std::string name, const Place& file) {
  const Place lasting = file.is_local() ? Place(file.full_name()) : file;  // The working folder may change.
  return {std::move(name), [lasting] { return lasting.open(); }};
}

// What a text has in quotes, up to any slash, and the modules that it imports from its own folder. The keys of JSON
// objects do not count, and nor does the path that a model was once loaded from.
std::vector<std::string> mentions_in(std::string_view text) {
  std::vector<std::string> names;
  for (const std::string_view opening :
       std::initializer_list<std::string_view>{"\"", "'", "\"./", "'./", kLocalImport}) {
    for (size_t at = text.find(opening); at != std::string_view::npos; at = text.find(opening, at + 1)) {
      const std::string_view before = text.substr(0, at);
      if (before.ends_with("name_or_path\": ") || before.ends_with("name_or_path\":")) continue;
      const std::string_view rest = text.substr(at + opening.size(), kLongestName + 2);
      const size_t end = rest.find_first_of(opening == kLocalImport ? ". " : "\"'/");
      if (end != std::string_view::npos && rest.substr(end + 1, 1) != ":") names.emplace_back(rest.substr(0, end));
    }
  }
  return names;
}

// Reads the configs, the code that they name as "module.Class", and what that imports. A training script that lies
// beside them is not read, since it names the user's data and keys.
std::unordered_set<std::string> mentioned_names(std::span<const Attachment> files) {
  constexpr uint64_t kMostRead = 4 << 20;
  std::vector<const Attachment*> pending;
  std::unordered_map<std::string, const Attachment*> code;
  for (const Attachment& file : files) {
    if (is_among(kReferringFiles, file.name)) pending.push_back(&file);
    if (file.name.ends_with(".py")) code.emplace(file.name, &file);
  }
  std::unordered_set<std::string> names;
  while (!pending.empty()) {
    const auto source = pending.back()->open();
    const bool is_code = pending.back()->name.ends_with(".py");
    pending.pop_back();
    for (std::string& name : mentions_in(read_string(*source, 0, std::min(source->size(), kMostRead)))) {
      const size_t dot = name.find('.');
      if (is_code == (dot == std::string::npos)) {
        if (const auto module = code.extract(name.substr(0, dot) + ".py")) pending.push_back(module.mapped());
      }
      names.insert(std::move(name));
    }
  }
  return names;
}

class Collector {
 public:
  Collector(const Place& folder, Archive& archive)
      : folder_(folder), archive_(archive), weights_(archive.files.begin(), archive.files.end()) {}

  void collect() {
    const std::vector<std::string> names = entries_of("");
    const bool is_model = std::ranges::count(names, kConfigFile) + std::ranges::count(names, "modules.json") != 0;
    const std::string embedded = archive_.attachments.empty() ? "" : archive_.attachments[0].name;
    std::vector<std::string> parts;
    std::vector<std::string> unknown;
    for (const std::string& name : names) {
      const bool is_file = !name.ends_with('/');
      if (is_among(kModelParts, name) && (is_model || name == "additional_chat_templates/")) {
        parts.push_back(name);
      } else if (is_file && name != embedded && is_among(kModelFiles, name) && !glob_matches(kIndex, name)) {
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
  // The paths of what a subfolder holds, but for hidden files and the weights that were opened.
  std::vector<std::string> entries_of(const std::string& subfolder) const {
    std::vector<std::string> paths;
    for (const std::string& name : subfolder.empty() ? names_in(folder_) : (folder_ / subfolder).list_or_try({})) {
      const Place place = folder_ / (subfolder + name);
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
      // Only a job that copies the files fails.
      gave_up_ = true;
      const std::string message =
          fmt::format("{}: the model's subfolders are over {} deep or hold over {} files, at {}",
                      printable(folder_.name()), kDeepest, kMostEntries, quote(path));
      return archive_.attachments.push_back(
          {path.substr(0, path.find_last_not_of('/') + 1),
           [message]() -> std::shared_ptr<const Source> { throw LimitError(message); }});
    }
    if (!path.ends_with('/')) return archive_.attachments.push_back(attachment_of(path, folder_ / path));
    for (const std::string& inner : entries_of(path)) {
      if (!inner.ends_with("/__pycache__/")) add(inner);
    }
  }

  const Place& folder_;
  Archive& archive_;
  std::unordered_set<std::string> weights_;
  size_t entries_ = 0;
  bool gave_up_ = false;
};

// A server that lists no folders still serves the modules that sentence-transformers' own list names.
void add_unlisted_modules(const Place& folder, Archive& archive) {
  const auto list = open_attachment(archive.attachments, "modules.json");
  if (!list) return;
  for (const Json& module : parse_json_file(read_whole(*list, {}), list->name(), {}).items) {
    const Json* written = module.find("path");
    const std::optional<std::string> path = path_inside("", written == nullptr ? "" : written->text);
    if (!path || *path == ".") continue;
    for (const std::string& name :
         (folder / *path).list_or_try({"config.json", "model.safetensors", "pytorch_model.bin"}))
      archive.attachments.push_back(attachment_of(*path + '/' + name, folder / *path / name));
  }
}

// So does it serve the code that the configs name in "auto_map", as "module.Class", and the modules that this imports.
void add_unlisted_code(const Place& folder, Archive& archive) {
  constexpr size_t kMostModules = 100;
  std::vector<std::string> modules;
  const auto note = [&](std::string_view text) {
    const std::string module(text.substr(0, text.find_first_of(". ")));
    const bool is_plain = !module.empty() && !glob_matches("*[!A-Za-z0-9_]*", module);
    if (is_plain && modules.size() < kMostModules && std::ranges::count(modules, module) == 0)
      modules.push_back(module);
  };
  for (const Attachment& file : archive.attachments) {
    if (!is_among(kReferringFiles, file.name) || file.name == "modules.json") continue;
    std::string text = read_whole(*file.open(), {});
    if (text.find("auto_map") == std::string::npos) continue;
    const Config classes = Config(parse_config(std::move(text), file.name, {}), file.name).part("auto_map");
    for (const Json& entry : classes.json().items) {
      for (const Json& name : classes.list(entry.key)) {
        if (name.kind == Json::Kind::kString) note(name.text);
      }
    }
  }
  for (size_t i = 0; i < modules.size(); ++i) {  // NOLINT(modernize-loop-convert): the list grows.
    const std::string name = modules[i] + ".py";
    if (!(folder / name).is_file()) continue;
    archive.attachments.push_back(attachment_of(name, folder / name));
    const std::string code = read_whole(*(folder / name).open(), {});
    for (size_t at = code.find(kLocalImport); at != std::string::npos; at = code.find(kLocalImport, at + 1))
      note(std::string_view(code).substr(at + kLocalImport.size(), kLongestName));
  }
}

}  // namespace

void add_other_files(const Place& folder, Archive& archive) {
  Collector(folder, archive).collect();
  if (!folder.is_local() && !folder.list()) {
    add_unlisted_code(folder, archive);
    add_unlisted_modules(folder, archive);
  }
  // A job that needs one of these fails with the server's refusal.
  for (const std::string& name : withheld_names_in(folder))
    archive.attachments.push_back(attachment_of(name, folder / name));
}

}  // namespace ferry
