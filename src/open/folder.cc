#include "open/folder.h"

#include <algorithm>

#include "base/fail.h"
#include "base/names.h"
#include "formats/pytorch/detect.h"
#include "io/config_file.h"
#include "io/paths.h"
#include "io/sources.h"
#include "models/native/slices.h"

namespace ferry {
namespace {

// The weights files that transformers and diffusers look for, in their order of preference.
constexpr std::string_view kUsualNames[] = {
    "model.safetensors",
    "model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
};

// If no usual name is there, the first of these globs that matches any file picks the weights.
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

// A server without folder listings is asked for each of these files, and for each of kUsualNames.
constexpr std::string_view kLikelyNames[] = {
    "LICENSE",
    "README.md",
    "adapter_config.json",
    "adapter_model.bin",
    "adapter_model.safetensors",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    kConfigFile,
    "config_sentence_transformers.json",
    kGenerationFile,
    "hf_quant_config.json",
    "merges.txt",
    "model.gguf",
    kModulesFile,
    models::native::kParamsFile,
    "preprocessor_config.json",
    "processor_config.json",
    "quant_config.json",
    "quantize_config.json",
    "sentence_bert_config.json",
    "sentencepiece.bpe.model",
    "special_tokens_map.json",
    "spiece.model",
    "tekken.json",
    "tiktoken.model",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "video_preprocessor_config.json",
    "vocab.json",
    "vocab.txt",
};

bool is_shard(std::string_view name) { return glob_matches(fmt::format("*{}.*", kShardNumbers), name); }

bool is_slice(std::string_view name) { return glob_matches("consolidated.[0-9][0-9].*", name); }

std::vector<std::string> visible_files(const Place& folder) {
  std::vector<std::string> names = names_in(folder);
  std::erase_if(names, [&](const std::string& name) { return name.starts_with('.') || (folder / name).is_folder(); });
  return names;
}

// Throws for a remote folder that cannot be listed and has no weights under a usual name. The error is the server's
// answer to a request for model.safetensors, which tells whether the URL or the credentials are wrong.
[[noreturn]] void fail_as_unlisted(const Place& folder) try {
  (folder / kUsualNames[0]).open();
  fail<FormatError>("{}: {} is not a file", printable(folder.name()), kUsualNames[0]);
} catch (const RemoteError& error) {
  throw RemoteError(
      fmt::format("{}. The folder cannot be listed, so give the weights' own URL if they have another name",
                  error.what()),
      error.status());
}

std::optional<Place> named_weights(const ModelFolder& folder) {
  const auto file = folder.open_config();
  std::optional<Json> config = config_that_names_weights(*file, folder.limits);
  const std::string name = config ? Config(std::move(*config), file->name()).text(kWeightsKey) : "";
  if (name.empty()) return std::nullopt;
  const std::optional<std::string> path = path_inside("", name);
  if (!path || !(folder.place / *path).is_file())
    fail_in(*file, "{} names {}, which is not a file in the model's folder", kWeightsKey, quote(name));
  return folder.place / *path;
}

// Whether the files `found` are one set of weights. `names` are all files of their folder.
bool is_one_set(const std::vector<std::string>& found, const std::vector<std::string>& names) {
  return found.size() == 1 || (!found.empty() && std::ranges::all_of(found, is_slice) &&
                               std::ranges::count(names, models::native::kParamsFile) != 0);
}

[[noreturn]] void fail_as_several(const std::string& where, const std::vector<std::string>& names) {
  if (std::ranges::all_of(names, is_slice)) {
    fail<FormatError>("{}: each of {} holds a slice of the matrices of one model, and joining them needs its {}", where,
                      quote_some(names), models::native::kParamsFile);
  }
  const auto is_rank = [](const std::string& name) {
    return glob_matches("*mp_rank_*", name) || glob_matches("*world_size_*_rank_*", name);
  };
  if (std::ranges::all_of(names, is_rank)) {
    fail<UnsupportedError>(
        "{}: each of {} holds a slice of the matrices of one model, and tensorferry does not join such slices; convert "
        "the model's Hugging Face release",
        where, quote_some(names));
  }
  fail<FormatError>("{}: the folder has several sets of weights ({}); give the path of one", where, quote_some(names));
}

// `names` are the folder's visible files.
Place find_own_weights(const ModelFolder& model, const std::vector<std::string>& names) {
  const Place& folder = model.place;
  const std::string where = printable(folder.name());
  if (std::ranges::count(names, kConfigFile) != 0) {
    if (std::optional<Place> named = named_weights(model)) return std::move(*named);
  }
  for (const std::string_view name : kUsualNames) {
    if (std::ranges::count(names, name) != 0) return folder / name;
  }
  for (const std::string_view pattern : kOtherNames) {
    std::vector<std::string> found;
    for (const std::string& name : names) {
      const std::string lower = lower_case(name);
      if (!glob_matches(pattern, lower)) continue;
      if (is_shard(name) && !lower.ends_with(".gguf")) {
        fail<FormatError>("{}: the folder has shards, such as {}, but not the index.json that lists them", where,
                          quote(name));
      }
      // The shards of a split GGUF count as one set of weights, which the first shard stands for.
      const size_t numbers = name.rfind("-of-") - std::string_view("00001").size();
      if (!is_shard(name) || found.empty() || found.back().compare(0, numbers, name, 0, numbers) != 0)
        found.push_back(name);
    }
    if (is_one_set(found, names)) return folder / std::ranges::min(found);
    if (!found.empty()) fail_as_several(where, found);
  }
  if (std::ranges::any_of(names, [](const std::string& name) { return name.ends_with(".distcp"); })) {
    fail<UnsupportedError>("{}: {}", where, pytorch::kDistributedAdvice);
  }
  if (std::ranges::count(names, kModulesFile) != 0 && std::ranges::count(names, kConfigFile) == 0) {
    fail<UnsupportedError>(
        "{}: this model of sentence-transformers has its weights in subfolders, as a Router has, and only a "
        "Transformer "
        "in the model's own folder is read; a subfolder converts alone, without the other modules",
        where);
  }
  if (!folder.list()) fail_as_unlisted(folder);
  std::vector<std::string> models = names_in(folder);
  if (models.empty() && !folder.is_local())
    throw RemoteError(fmt::format("{}: there is no such folder, or it is empty; check its name", where), 404);
  std::vector<std::string> checkpoints = models;
  std::erase_if(checkpoints, [](const std::string& name) { return !glob_matches("checkpoint-[0-9]*", name); });
  if (!checkpoints.empty()) {
    fail<FormatError>("{}: the folder holds a trainer's checkpoints; give the path of one, such as {}", where,
                      quote(std::ranges::max(checkpoints, natural_less)));
  }
  std::erase_if(models, [](const std::string& name) {
    const std::string lower = lower_case(name);
    return !lower.ends_with(".mlpackage") && !lower.ends_with(".mlmodelc");
  });
  if (!models.empty())
    fail<FormatError>("{}: the folder holds Core ML models ({}); give the path of one", where, quote_some(models));
  fail<FormatError>("{}: the folder has no safetensors, GGUF, PyTorch, NumPy, SBS or Core ML file{}", where,
                    names.empty() ? "" : ", only " + quote_some(names));
}

// Returns the folder of a pipeline's transformer, unless the pipeline's own folder has the single file of a model.
// FLUX's has its VAE as a file too.
std::optional<Place> transformer_of_pipeline(const Place& folder, const std::vector<std::string>& names) {
  if (std::ranges::count(names, kPipelineFile) == 0 || !(folder / kTransformerFolder / kConfigFile).is_file())
    return std::nullopt;
  const auto is_weights = [](const std::string& name) {
    return std::ranges::any_of(kOtherNames, [&](std::string_view glob) { return glob_matches(glob, name); });
  };
  if (std::ranges::find_first_of(names, kUsualNames) != names.end()) return std::nullopt;
  if (std::ranges::count_if(names, is_weights) == 1 && std::ranges::count(names, "ae.safetensors") == 0)
    return std::nullopt;
  if ((folder / "transformer_2" / kConfigFile).is_file()) {
    fail<FormatError>("{}: the pipeline has two transformers; give the path of transformer/ or of transformer_2/",
                      printable(folder.name()));
  }
  return folder / kTransformerFolder;
}

}  // namespace

ModelFolder::ModelFolder(Place folder, const Limits& limits_to_keep)
    : place(std::move(folder)), limits(limits_to_keep), open_config(parsed_once(opener_of(place / kConfigFile))) {}

OpenSource opener_of(const Place& file) {
  return [absolute = file.is_local() ? Place(file.full_name()) : file] { return absolute.open(); };
}

std::vector<std::string> names_in(const Place& folder) {
  std::vector<std::string> likely(std::begin(kUsualNames), std::end(kUsualNames));
  likely.insert(likely.end(), std::begin(kLikelyNames), std::end(kLikelyNames));
  return folder.list_or_try(likely);
}

std::optional<Json> config_that_names_weights(const Source& config, const Limits& limits) {
  if (config.size() > limits.max_header_size) return std::nullopt;
  if (text_file_as_utf8(read_string(config, 0, config.size())).find(kWeightsKey) == std::string::npos)
    return std::nullopt;
  return read_config(config, limits);
}

Place find_weights(const ModelFolder& model) {
  const std::vector<std::string> names = visible_files(model.place);
  const std::optional<Place> transformer = transformer_of_pipeline(model.place, names);
  return transformer ? find_own_weights({*transformer, model.limits}, visible_files(*transformer))
                     : find_own_weights(model, names);
}

std::vector<Place> find_slices(const ModelFolder& model, const Place& weights) {
  const std::string first = weights.file_name();
  if (!is_slice(first)) return {weights};
  const std::string ending = first.substr(std::string_view("consolidated.00").size());
  const std::vector<std::string> names = visible_files(model.place);
  const auto count =
      std::ranges::count_if(names, [&](const std::string& name) { return is_slice(name) && name.ends_with(ending); });
  if (count <= 1) return {weights};
  std::vector<Place> slices;
  for (int rank = 0; rank < count; ++rank) {
    const std::string name = fmt::format("consolidated.{:02}{}", rank, ending);
    if (std::ranges::count(names, name) == 0) {
      fail<FormatError>("{}: the slice {} is missing; download it into the same folder", printable(model.place.name()),
                        quote(name));
    }
    slices.push_back(model.place / name);
  }
  return slices;
}

// Some servers answer "forbidden" for every file that they lack. So a refusal shows that a file exists only if the
// server answers "not found" for some other file.
std::vector<std::string> withheld_names_in(const Place& folder) {
  std::vector<std::string> names;
  if (folder.is_local() || folder.list()) return names;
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

std::vector<Place> find_file_pieces(const Place& file) {
  std::vector<Place> pieces = {file};
  const std::string name = file.file_name();
  constexpr std::string_view kFirstPart = ".part1of";
  if (const size_t at = name.rfind(kFirstPart); at != std::string::npos) {
    const int count = parse_number<uint8_t>(std::string_view(name).substr(at + kFirstPart.size())).value_or(1);
    for (int part = 2; part <= count; ++part)
      pieces.push_back(file.parent() / fmt::format("{}.part{}of{}", name.substr(0, at), part, count));
  } else if (name.ends_with("-split-a")) {
    for (std::string next = name; ++next.back() <= 'z' && (file.parent() / next).is_file();)
      pieces.push_back(file.parent() / next);
  }
  return pieces;
}

}  // namespace ferry
