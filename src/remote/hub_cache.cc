#include "remote/hub_cache.h"

#include <algorithm>

#include "base/names.h"
#include "io/config_file.h"
#include "io/paths.h"
#include "io/place.h"
#include "remote/environment.h"

namespace ferry::remote {
namespace {

std::string first_line_of(const std::string& path, const Limits& limits) {
  const std::string contents = read_settings_file(path, limits);
  const std::string_view text = trimmed(contents);
  return std::string(trimmed(text.substr(0, text.find('\n'))));
}

std::string hub_home() {
  return path_variable({"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
}

// Returns whether an output could differ without this file, as it could without a config, a tokenizer, code or a
// sidecar. Model cards and the main weights do not count, since people often download just one format on purpose.
bool affects_the_result(std::string_view path) {
  constexpr std::string_view kPatterns[] = {
      // Configs, tokenizers and code.
      "*.json", "*.yaml", "*.yml", "*.jinja", "*.model", "*.model.v[0-9]", "*.tiktoken", "*.spm", "*.bpe", "*.codes",
      "*.vocab", "*merges.txt", "*vocab.txt", "*.py",
      // Small weights that are loaded beside the main ones.
      "[0-9]_*/model.safetensors", "*_linear.pt", "*_head.*", "*mm_projector.bin", "*non_lora_trainables.bin",
      // A raster's sidecars.
      "*.xml", "*.aux", "*.msk", "*.ovr", "*.tfw", "*.tifw", "*.tiffw", "*.wld", "*.tab", "*.rpb", "*_rpc.txt",
      "*.imd"};
  const auto matches = [lower = lower_case(path)](std::string_view pattern) { return glob_matches(pattern, lower); };
  return !matches("*.index.*") && std::ranges::any_of(kPatterns, matches);
}

// Adds the paths of all files under `root + folder`, from `root`. Links to folders are left out.
void add_files_under(const std::string& root, const std::string& folder, std::vector<std::string>& paths) {
  for (const std::string& name : list_folder(root + folder)) {
    const std::string path = folder + name;
    if (!is_folder(root + path)) {
      paths.push_back(path);
    } else if (entry_kind(root + path) == PathKind::kFolder) {
      add_files_under(root, path + '/', paths);
    }
  }
}

}  // namespace

bool is_commit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string find_hub_token(const Limits& limits) {
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
  if (const std::string token = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}); !token.empty())
    return header_safe(token, "HF_TOKEN");
  const std::string path = path_variable({"HF_TOKEN_PATH"}, hub_home() + "/token");
  return header_safe(first_line_of(path, limits), "the token in " + printable(path));
}

HubCache::HubCache(std::string_view kind, std::string_view repository, const Limits& limits)
    : folder_(fmt::format("{}/{}--{}", path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home() + "/hub"),
                          kind, replace_all(repository, "/", "--"))),
      limits_(limits) {}

std::string HubCache::commit_of(const std::string& revision) const {
  return first_line_of(folder_ + "/refs/" + revision, limits_);
}

std::string HubCache::path_of(const std::string& commit, const std::string& file) const {
  return fmt::format("{}/snapshots/{}/{}", folder_, commit, file);
}

std::string HubCache::tree_path(const std::string& commit) const {
  return fmt::format("{}/trees/{}.json", folder_, commit);
}

bool HubCache::has_tree(const std::string& commit) const { return Place(tree_path(commit)).is_file(); }

std::vector<std::string> HubCache::files_of(const std::string& commit, const Leniency& leniency) const {
  const std::string snapshot = path_of(commit, "");
  std::vector<std::string> paths;
  add_files_under(snapshot, "", paths);
  std::ranges::sort(paths);
  if (!has_tree(commit)) return paths;

  const Config tree(read_config(*file_source(tree_path(commit)), limits_), tree_path(commit));
  const Config files = tree.part("files");
  std::vector<std::string> missing;
  for (const Json& file : files.json().items) {
    if (affects_the_result(file.key) && !std::ranges::binary_search(paths, file.key)) missing.push_back(file.key);
  }
  if (leniency.allow_inexact) {
    if (!missing.empty()) warn(leniency.on_warning, "{}: the cache lacks {}", printable(snapshot), quote_some(missing));
    return paths;
  }
  paths.insert(paths.end(), missing.begin(), missing.end());
  std::ranges::sort(paths);
  return paths;
}

}  // namespace ferry::remote
