// Which of a folder's other files belong to its model. A folder also collects copies of the weights for other runtimes,
// a trainer's state and the user's own data, so a file or a subfolder travels only if its name is of a known kind, or
// if the model's configs or code mention it.
#include <algorithm>
#include <unordered_set>

#include "api/folder.h"
#include "base/fail.h"
#include "base/names.h"
#include "io/config_file.h"
#include "io/paths.h"
#include "io/sources.h"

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
// The files in which a model may name its other files.
constexpr std::string_view kReferringFiles[] = {"config.json", "modules.json", "*processor_config.json",
                                                "tokenizer_config.json", "*.py"};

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

// Adds what a text has in quotes, up to any slash, and the packages that it imports from its own folder. The keys of
// JSON objects do not count.
void add_mentions(std::string_view text, std::unordered_set<std::string>& names) {
  for (const std::string_view opening :
       std::initializer_list<std::string_view>{"\"", "'", "\"./", "'./", kLocalImport}) {
    for (size_t at = text.find(opening); at != std::string_view::npos; at = text.find(opening, at + 1)) {
      const std::string_view rest = text.substr(at + opening.size(), kLongestName + 2);
      const size_t end = rest.find_first_of(opening == kLocalImport ? ". " : "\"'/");
      if (end != std::string_view::npos && rest.substr(end + 1, 1) != ":") names.emplace(rest.substr(0, end));
    }
  }
}

std::unordered_set<std::string> mentioned_names(std::span<const Attachment> files) {
  constexpr uint64_t kMostRead = 4 << 20;
  std::unordered_set<std::string> names;
  for (const Attachment& file : files) {
    if (!is_among(kReferringFiles, file.name)) continue;
    const auto source = file.open();
    add_mentions(read_string(*source, 0, std::min(source->size(), kMostRead)), names);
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
    if (std::ranges::count(path, '/') > kDeepest || ++entries_ > kMostEntries) {
      fail<LimitError>(
          "{}: the model's subfolders are over {} deep or hold over {} files, at {}; give the weights' file",
          printable(folder_.name()), kDeepest, kMostEntries, quote(path));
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
    if (!is_among(kReferringFiles, file.name) || !file.name.ends_with("config.json")) continue;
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
