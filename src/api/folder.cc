#include "api/folder.h"

#include <algorithm>
#include <filesystem>
#include <unordered_set>

#include "base/fail.h"
#include "base/names.h"
#include "io/paths.h"

namespace ferry {
namespace {

namespace fs = std::filesystem;

// In the order in which transformers and diffusers look.
constexpr std::string_view kUsualNames[] = {
    "model.safetensors",
    "model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
};

// The first of these that matches any file decides.
constexpr std::string_view kOtherNames[] = {
    "*.safetensors.index*.json",
    "*.safetensors",
    "*.gguf",
    "*.bin.index*.json",
    "*model*.bin",
    "*.pth",
    "*.pt",
    "*.ckpt",
    "*.np[zy]",
    "*.sbs",
};

constexpr std::string_view kAttachmentNames[] = {
    "*.json",     "*.txt",   "*.model", "*.model.v[0-9]", "*.spm",  "*.tiktoken", "*.bpe",       "*.codes",
    "tokenizer*", "*.jinja", "*.py",    "*.md",           "*.yaml", "*.yml",      "licen[cs]e*", "notice*",
};

constexpr std::string_view kShardNumbers = "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]";

bool is_shard(std::string_view name) { return glob_matches(fmt::format("*{}.*", kShardNumbers), name); }

std::vector<std::string> visible_files(const fs::path& folder) {
  std::vector<std::string> names = list_folder(folder);
  std::erase_if(names, [&](const std::string& name) { return name.starts_with('.') || is_folder(folder / name); });
  return names;
}

}  // namespace

std::string find_weights(const std::string& folder) {
  const std::vector<std::string> names = visible_files(folder);
  for (const std::string_view name : kUsualNames) {
    if (std::ranges::count(names, name) != 0) return (fs::path(folder) / name).string();
  }
  for (const std::string_view pattern : kOtherNames) {
    std::vector<std::string> found;
    for (const std::string& name : names) {
      if (!glob_matches(pattern, name)) continue;
      if (is_shard(name) && !name.ends_with(".gguf")) {
        fail<FormatError>("{}: the folder has shards, such as {}, but not the index.json that lists them",
                          printable(folder), quote(name));
      }
      // A split GGUF counts once, by the first of its files that is there.
      const size_t numbers = name.rfind("-of-") - std::string_view("00001").size();
      if (!is_shard(name) || found.empty() || found.back().compare(0, numbers, name, 0, numbers) != 0)
        found.push_back(name);
    }
    if (found.size() == 1) return (fs::path(folder) / found[0]).string();
    if (!found.empty()) {
      fail<FormatError>("{}: the folder has several sets of weights ({}); give the path of one", printable(folder),
                        quote_some(found));
    }
  }
  std::vector<std::string> models = list_folder(folder);
  std::erase_if(models,
                [](const std::string& name) { return !name.ends_with(".mlpackage") && !name.ends_with(".mlmodelc"); });
  if (!models.empty())
    fail<FormatError>("{}: the folder holds Core ML models ({}); give the path of one", printable(folder),
                      quote_some(models));
  fail<FormatError>("{}: the folder has no safetensors, GGUF, PyTorch, NumPy, SBS or Core ML file{}", printable(folder),
                    names.empty() ? "" : ", only " + quote_some(names));
}

void add_other_files(const std::string& folder, Archive& archive) {
  const std::unordered_set<std::string> weights(archive.files.begin(), archive.files.end());
  for (const std::string& name : list_folder(folder)) {
    const std::string path = fs::absolute(fs::path(folder) / name).string();
    if (name.starts_with('.') || weights.contains(path)) continue;
    const auto matches = [lower = lower_case(name)](std::string_view pattern) { return glob_matches(pattern, lower); };
    const bool embedded = !archive.attachments.empty() && archive.attachments[0].name == name;
    if (embedded || is_folder(path) || matches("*.index*.json") || std::ranges::none_of(kAttachmentNames, matches)) {
      archive.unread_files.push_back(is_folder(path) ? name + '/' : name);
    } else {
      archive.attachments.push_back({name, [path] { return file_source(path); }});
    }
  }
}

std::vector<std::string> find_cuts(const std::string& path) {
  std::vector<std::string> paths = {path};
  constexpr std::string_view kFirstPart = ".part1of";
  if (const size_t at = path.rfind(kFirstPart); at != std::string::npos) {
    const int count = parse_number<uint8_t>(std::string_view(path).substr(at + kFirstPart.size())).value_or(1);
    for (int part = 2; part <= count; ++part)
      paths.push_back(fmt::format("{}.part{}of{}", path.substr(0, at), part, count));
  } else if (path.ends_with("-split-a")) {
    for (std::string next = path; ++next.back() <= 'z' && path_exists(next);) paths.push_back(next);
  }
  return paths;
}

}  // namespace ferry
