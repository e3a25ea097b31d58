// Ollama's store on this machine: "manifests/host/namespace/model/tag" names the files in "blobs/" by their digests.
#include <algorithm>

#include "base/fail.h"
#include "base/file_system.h"
#include "base/names.h"
#include "io/config_file.h"
#include "io/paths.h"
#include "remote/environment.h"
#include "remote/locate.h"
#include "remote/url.h"

namespace ferry::remote {
namespace {

constexpr std::string_view kMediaPrefix = "application/vnd.ollama.image.";

// Parses [[host/]namespace/]model[:tag] into the four parts of the manifest's path, with Ollama's defaults.
std::vector<std::string> steps_of(std::string_view name) {
  std::string_view rest = name;
  std::vector<std::string> steps = {"registry.ollama.ai", "library", "", "latest"};
  if (const size_t colon = rest.rfind(':');
      colon != std::string_view::npos && rest.find('/', colon) == std::string_view::npos) {
    steps[3] = rest.substr(colon + 1);
    rest = rest.substr(0, colon);
  }
  for (size_t step = 3; step-- > 0;) {
    const size_t slash = step == 0 ? std::string_view::npos : rest.rfind('/');
    steps[step] = rest.substr(slash + 1);
    if (slash == std::string_view::npos) break;
    rest = rest.substr(0, slash);
  }
  for (const std::string& step : steps) {
    if (const std::string plain = replace_all(step, ":", ""); step.empty() || step[0] == '.' || escape(plain) != plain)
      fail<std::invalid_argument>("{} is not of the form ollama:name[:tag]", quote(fmt::format("ollama:{}", name)));
  }
  return steps;
}

// Returns the folders to search: OLLAMA_MODELS if it is set, or else the user's store and then the Linux service's.
std::vector<std::string> stores() {
  const std::string own = path_variable({"OLLAMA_MODELS"}, "~/.ollama/models");
  const bool has_drives = absolute_path("/") != "/";
  if (!first_variable({"OLLAMA_MODELS"}).empty() || has_drives) return {own};
  return {own, "/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama"};
}

// Finds a manifest, ignoring letter case as Ollama does. If only the tag is missing, fills `tags` with the model's
// tags.
std::optional<Place> find_manifest(const Place& store, const std::vector<std::string>& steps,
                                   std::vector<std::string>& tags) {
  Place place = store / "manifests";
  for (const std::string& step : steps) {
    if (!place.is_folder()) return std::nullopt;
    const std::vector<std::string> names = place.list_or_try({});
    auto found = std::ranges::find(names, step);
    if (found == names.end()) found = std::ranges::find(names, lower_case(step), lower_case);
    if (found == names.end() && &step == &steps.back()) tags = names;
    if (found == names.end()) return std::nullopt;
    place = place / *found;
  }
  return place;
}

Place blob_of(const Place& store, const Config& layer) {
  const std::string digest = replace_all(layer.text("digest"), ":", "-");
  constexpr std::string_view kStart = "sha256-";
  if (!digest.starts_with(kStart) || digest.size() != kStart.size() + 64 ||
      digest.find_first_not_of("0123456789abcdefABCDEF", kStart.size()) != std::string::npos) {
    layer.refuse("digest", "\"sha256:\" and 64 hexadecimal digits");
  }
  const Place usual = store / "blobs" / digest;
  const Place older = store / "blobs" / replace_all(digest, "-", ":");
  return !usual.is_file() && older.is_file() ? older : usual;
}

Place whole_blob_of(const Place& store, const Config& layer, const std::string& label) {
  Place blob = blob_of(store, layer);
  const std::optional<int64_t> size = integer_of(layer.find("size"));
  if (!blob.is_file() || (size && static_cast<uint64_t>(*size) != blob.open()->size()))
    fail<FormatError>("{}: the blob {} is missing or incomplete; run `ollama pull` again", label, blob.file_name());
  return blob;
}

Place weights_in(const Place& store, const Place& manifest, const std::string& label, const OpenOptions& options) {
  const Config root(read_config(*manifest.open(), options.limits), manifest.name());
  std::optional<Place> weights;
  std::vector<std::pair<std::string, std::string>> others;  // The kind and path of each further layer of weights.
  for (const Json& entry : root.list("layers")) {
    const Config layer(entry, manifest.name());
    const std::string type = layer.text("mediaType");
    const std::string kind = type.starts_with(kMediaPrefix) ? type.substr(kMediaPrefix.size()) : "";
    if (kind == "model" && !weights) {
      weights = whole_blob_of(store, layer, label);
    } else if (kind == "model" || kind == "adapter" || kind == "projector") {
      others.emplace_back(kind, blob_of(store, layer).name());
    }
  }
  if (!weights)
    fail<UnsupportedError>("{}: the manifest has no GGUF layer; a cloud model, for one, keeps none here", label);
  for (const auto& [kind, path] : others) {
    // A vision projector changes none of the model's own tensors. So it is only listed as skipped, unless the job is
    // meant to read every tensor.
    if (kind == "projector" && !options.reads_all) {
      weights->skipped.push_back({kind, "it is a file of its own, " + path, true});
      continue;
    }
    inexact(options, "{}: only the model's layer, {}, is read, and not its {}, {}; each opens by its own path", label,
            printable(weights->name()), kind, printable(path));
  }
  return *weights;
}

}  // namespace

Place locate_in_ollama(std::string_view name, const OpenOptions& options) {
  const std::vector<std::string> steps = steps_of(name);
  const std::string label = fmt::format("ollama:{}", name);
  std::vector<std::string> tags;
  for (const std::string& folder : stores()) {
    const Place store(folder);
    if (const std::optional<Place> manifest = find_manifest(store, steps, tags))
      return weights_in(store, *manifest, label, options);
  }
  throw std::system_error(
      make_error_code(std::errc::no_such_file_or_directory),
      fmt::format("{} is not in {}{}; run `ollama pull {}`, or set OLLAMA_MODELS", label, printable(stores()[0]),
                  tags.empty() ? "" : ", which has its tags " + quote_some(tags), name));
}

}  // namespace ferry::remote
