#include "api/folder.h"

#include <algorithm>
#include <unordered_set>

#include "base/fail.h"
#include "base/names.h"
#include "tensor/archive_details.h"
#include "tokenizers/tokenizer.h"

namespace ferry {
namespace {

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

// What is asked for, beside the usual weights, of a server that lists no folders.
constexpr std::string_view kLikelyNames[] = {
    "LICENSE",
    "README.md",
    "adapter_config.json",
    "adapter_model.bin",
    "adapter_model.safetensors",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "generation_config.json",
    "hf_quant_config.json",
    "merges.txt",
    "model.gguf",
    "preprocessor_config.json",
    "processor_config.json",
    "quant_config.json",
    "quantize_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
};

constexpr std::string_view kShardNumbers = "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]";

bool is_shard(std::string_view name) { return glob_matches(fmt::format("*{}.*", kShardNumbers), name); }

std::vector<std::string> visible_files(const Place& folder) {
  std::vector<std::string> names = names_in(folder);
  std::erase_if(names, [&](const std::string& name) { return name.starts_with('.') || (folder / name).is_folder(); });
  return names;
}

Attachment attachment_of(std::string name, const Place& file) {
  const Place lasting = file.is_local() ? Place(file.full_name()) : file;  // The working folder may change.
  return {std::move(name), [lasting] { return lasting.open(); }};
}

// What the server said of the likeliest name tells whether it is the URL that is wrong, or the credentials.
[[noreturn]] void fail_as_unlisted(const Place& folder) try {
  (folder / kUsualNames[0]).open();
  fail<FormatError>("{}: {} is not a file", printable(folder.name()), kUsualNames[0]);
} catch (const RemoteError& error) {
  throw RemoteError(
      fmt::format("{}. The folder cannot be listed, so give the weights' own URL if they have another name",
                  error.what()),
      error.status());
}

// Of a folder that cannot be listed. A server that refuses every name that it does not serve tells nothing by it.
std::vector<std::string> withheld_files(const Place& folder) {
  std::vector<std::string> names;
  bool tells_absence = false;
  for (const std::string_view name : kLikelyNames) {
    if ((folder / name).is_file()) continue;
    if ((folder / name).is_withheld()) {
      names.emplace_back(name);
    } else {
      tells_absence = true;
    }
  }
  if (!tells_absence) names.clear();
  return names;
}

}  // namespace

std::vector<std::string> names_in(const Place& folder) {
  std::vector<std::string> likely(std::begin(kUsualNames), std::end(kUsualNames));
  likely.insert(likely.end(), std::begin(kLikelyNames), std::end(kLikelyNames));
  return folder.list_or_try(likely);
}

Place find_weights(const Place& folder) {
  const std::vector<std::string> names = visible_files(folder);
  const std::string where = printable(folder.name());
  for (const std::string_view name : kUsualNames) {
    if (std::ranges::count(names, name) != 0) return folder / name;
  }
  for (const std::string_view pattern : kOtherNames) {
    std::vector<std::string> found;
    for (const std::string& name : names) {
      if (!glob_matches(pattern, name)) continue;
      if (is_shard(name) && !name.ends_with(".gguf")) {
        fail<FormatError>("{}: the folder has shards, such as {}, but not the index.json that lists them", where,
                          quote(name));
      }
      // A split GGUF counts once, by the first of its files that is there.
      const size_t numbers = name.rfind("-of-") - std::string_view("00001").size();
      if (!is_shard(name) || found.empty() || found.back().compare(0, numbers, name, 0, numbers) != 0)
        found.push_back(name);
    }
    if (found.size() == 1) return folder / found[0];
    if (!found.empty()) {
      fail<FormatError>("{}: the folder has several sets of weights ({}); give the path of one", where,
                        quote_some(found));
    }
  }
  if (!folder.list()) fail_as_unlisted(folder);
  std::vector<std::string> models = names_in(folder);
  if (models.empty() && !folder.is_local())
    throw RemoteError(fmt::format("{}: there is no such folder, or it is empty; check its name", where), 404);
  std::erase_if(models,
                [](const std::string& name) { return !name.ends_with(".mlpackage") && !name.ends_with(".mlmodelc"); });
  if (!models.empty())
    fail<FormatError>("{}: the folder holds Core ML models ({}); give the path of one", where, quote_some(models));
  fail<FormatError>("{}: the folder has no safetensors, GGUF, PyTorch, NumPy, SBS or Core ML file{}", where,
                    names.empty() ? "" : ", only " + quote_some(names));
}

void add_other_files(const Place& folder, Archive& archive) {
  const std::unordered_set<std::string> weights(archive.files.begin(), archive.files.end());
  for (const std::string& name : names_in(folder)) {
    const Place place = folder / name;
    if (name.starts_with('.') || weights.contains(place.full_name())) continue;
    const auto matches = [lower = lower_case(name)](std::string_view pattern) { return glob_matches(pattern, lower); };
    const bool embedded = !archive.attachments.empty() && archive.attachments[0].name == name;
    if (place.is_folder()) {
      archive.unread_files.push_back(name + '/');
    } else if (embedded || matches("*.index*.json") || std::ranges::none_of(kAttachmentNames, matches)) {
      archive.unread_files.push_back(name);
    } else {
      archive.attachments.push_back(attachment_of(name, place));
    }
  }
  if (!folder.is_local() && !folder.list())
    std::ranges::copy(withheld_files(folder), std::back_inserter(archive.unread_files));
  if (std::ranges::count(archive.unread_files, tokenizers::kTemplatesFolder) == 0) return;
  for (const std::string& name : (folder / tokenizers::kTemplatesFolder).list_or_try({})) {
    const std::string path = std::string(tokenizers::kTemplatesFolder) + name;
    if (!name.starts_with('.')) edit_details(archive).further_templates.push_back(attachment_of(path, folder / path));
  }
}

std::vector<Place> find_cuts(const Place& file) {
  std::vector<Place> cuts = {file};
  const std::string name = file.file_name();
  constexpr std::string_view kFirstPart = ".part1of";
  if (const size_t at = name.rfind(kFirstPart); at != std::string::npos) {
    const int count = parse_number<uint8_t>(std::string_view(name).substr(at + kFirstPart.size())).value_or(1);
    for (int part = 2; part <= count; ++part)
      cuts.push_back(file.parent() / fmt::format("{}.part{}of{}", name.substr(0, at), part, count));
  } else if (name.ends_with("-split-a")) {
    for (std::string next = name; ++next.back() <= 'z' && (file.parent() / next).is_file();)
      cuts.push_back(file.parent() / next);
  }
  return cuts;
}

}  // namespace ferry
