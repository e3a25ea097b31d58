// The fuzz targets. None of them opens a socket or writes a file.
#include "targets.h"

#include <sys/mman.h>
#include <tensorferry/detail/frontend.h>
#include <tensorferry/tensorferry.h>
#include <unistd.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/json.h"
#include "base/names.h"
#include "bundle.h"
#include "io/config_file.h"
#include "io/paths.h"
#include "models/lora/lora.h"
#include "open/open.h"
#include "raster/sample.h"
#include "remote/aws_settings.h"
#include "remote/response.h"
#include "remote/url.h"

namespace ferry::fuzz {
namespace {

// A small, valid file may expand to gigabytes. Reading so many values would be slow, and would find nothing.
constexpr uint64_t kMostValues = 1 << 18;
constexpr Limits kLimits{.max_header_size = 1 << 20, .max_metadata_size = 1 << 20, .max_tensors = 10'000};
const OpenOptions kOpening{kLimits, check_printable};

[[noreturn]] void report(std::string_view finding, std::string_view text) {
  fmt::print(stderr, "{}: {}\n", finding, printable(text));
  std::abort();
}

void check_json(const std::string& text) {
  check_printable(text);
  if (!nlohmann::json::accept(text)) report("this is not JSON", text);
}

// Runs a step that may fail with `Allowed`, so that the target can go on to its next step.
template <class Allowed = Error, class Step>
void attempt(Step step) {
  try {
    step();
  } catch (const Allowed& error) {
    check_printable(error.what());
  }
}

bool is_small(const Archive& archive) {
  uint64_t values = 0;
  for (const Tensor& tensor : archive.tensors) values += std::min(tensor.size(), kMostValues + 1);
  return values <= kMostValues;
}

void write(const Archive& archive, const std::string& format) {
  MemorySink sink;
  Limits limits = kLimits;
  limits.max_expansion = 1;
  const Report planned =
      convert(archive, sink, {.to = format, .dry_run = true, .limits = limits, .on_warning = check_printable});
  if (planned.files[0].size <= 32 * kMostValues) convert(archive, sink, {.to = format, .threads = 1});
}

// Describes an archive, and verifies it if it is small. Returns whether it was small.
bool exercise(const Archive& archive) {
  check_printable(describe(archive));
  check_json(describe_json(archive));
  if (!is_small(archive)) return false;
  check_json(describe_json(verify(archive, {.threads = 1, .on_warning = check_printable})));
  return true;
}

void run_file(std::string_view input) {
  const Archive archive = open(memory_source(bytes_of(input)), kOpening);
  if (!exercise(archive)) return;
  constexpr const char* kOthers[] = {"safetensors", "gguf", "npz"};
  write(archive, archive.format == "sbs" ? "sbs" : kOthers[input.size() % std::size(kOthers)]);
}

// `open_with` takes OpenOptions, and returns the raster opened as an Archive.
template <class Open>
void exercise_raster(Open open_with) {
  OpenOptions opening = kOpening;
  opening.parts = true;
  if (!exercise(open_with(opening))) return;
  const Archive archive = open_with(kOpening);
  MemorySink sink;
  // `show` and `convert` exercise the code that reads the tags.
  if (archive.at("image").size() <= 4096) show(archive, "image", {.picture = true, .threads = 1});
  convert(archive, sink, {.to = "tiff", .dry_run = true, .on_warning = check_printable});
}

void run_tiff(std::string_view input) {
  const std::shared_ptr<const Source> source = memory_source(bytes_of(input));
  const Raster raster = open_raster(source, 0, kOpening);
  if (raster.tile_size().height * raster.tile_size().width > kMostValues / raster.shape()[0]) return;
  attempt([&] { raster.read(Window{-1, 3, 20, 20}, {.step = {2, 3}, .threads = 1}); });
  const bool is_real = raster.dtype() != DType::kC64 && raster.dtype() != DType::kC128;
  attempt([&] { raster.read(Window{0, 0, 8, 8}, {.nodata_to_nan = is_real, .threads = 1}); });
  attempt([&] { raster.read_mask(Window{0, 0, 8, 8}, {.threads = 1}); });
  exercise_raster([&](const OpenOptions& options) { return open(source, options); });
}

// The input is a bundle of "scene.tif" and its sidecars.
void run_sidecars(std::string_view input) {
  const Place file = folder_of(unbundle(input)) / "scene.tif";
  if (open_place(file, kOpening).format != "tiff") return;
  exercise_raster([&](const OpenOptions& options) { return open_place(file, options); });
}

void run_folder(std::string_view input) {
  const Archive archive = open_place(folder_of(unbundle(input)), kOpening);
  if (!exercise(archive)) return;
  for (const std::optional<DType> dtype : {std::optional<DType>(), std::optional(DType::kBF16)})
    attempt([&] {
      convert(archive, "out/", {.dtype = dtype, .dry_run = true, .limits = kLimits, .on_warning = check_printable});
    });
}

// Returns a path at which `input` can be read until the next call.
std::string path_to(std::string_view input) {
  static const int file = ::memfd_create("input", 0);
  if (::ftruncate(file, 0) != 0 || ::pwrite(file, input.data(), input.size(), 0) < 0) std::abort();
  return fmt::format("/proc/self/fd/{}", file);
}

// The input is a bundle of a Hugging Face folder, perhaps with "adapter/" in it, or of a GGUF, perhaps with
// "vision/mmproj.gguf".
void run_model(std::string_view input) {
  const Place folder = folder_of(unbundle(input));
  Archive model = open_place(folder, kOpening);
  if (!is_small(model)) return;
  const bool is_gguf = model.format == "gguf";
  const ConvertOptions planning{.dry_run = true, .limits = kLimits, .on_warning = check_printable};
  const auto path_of = [](const Place& file) { return path_to(read_whole(*file.open(), kLimits)); };
  if ((folder / "adapter").is_folder()) {
    const Archive adapter = open_place(folder / "adapter", kOpening);
    ConvertOptions apart = planning;
    apart.base = path_of(folder / (is_gguf ? "model.gguf" : kConfigFile));
    // A folder that has a model beside the adapter is opened again by its path, which a bundle does not have.
    if (!lora::has_own_adapter(adapter)) attempt([&] { convert(adapter, "lora.gguf", apart); });
    model = lora::merged(model, adapter, {true, kLimits, kOpening.on_warning});
    exercise(model);
  }
  if (!is_gguf) attempt([&] { convert(model, "out.sbs", planning); });
  convert(model, is_gguf ? "out/" : "out.gguf", planning);
  const Place mmproj = folder / "vision" / "mmproj.gguf";
  if (is_gguf && !mmproj.is_file()) return;
  ConvertOptions pair = planning;
  pair.mmproj = is_gguf ? path_of(mmproj) : "mmproj.gguf";
  attempt<std::invalid_argument>([&] { convert(model, is_gguf ? "out/" : "out.gguf", pair); });
}

// The model has the shape of the seeds' weight. Its values may differ from theirs, which `allow_inexact` lets pass.
void run_calibration(const std::string& path) {
  Archive model;
  model.metadata.set("general.architecture", std::string("llama"));
  model.metadata.set("llama.block_count", uint32_t{1});
  std::vector<float> values(size_t{48} * 96);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 37) - 18;
  model.tensors.add(Tensor::from_vector("blk.0.ffn_down.weight", {48, 96}, std::move(values)));
  ConvertOptions options{.quantize = "Q4_0", .to = "gguf", .threads = 1, .limits = kLimits};
  options.on_warning = check_printable;
  options.allow_inexact = true;
  options.calibration = path;
  MemorySink sink;
  convert(model, sink, options);
}

void run_imatrix(std::string_view input) {
  const std::string path = path_to(input);
  attempt([&] { run_calibration(path); });
  Archive weights;
  for (const char* name : {"w", "blk.0.attn_q.weight", "blk.0.ffn_up.weight"})
    weights.tensors.add(Tensor::from_vector(name, {1, 256}, std::vector(256, 0.5F)));
  MemorySink sink;
  convert(weights, sink,
          {.quantize = "Q4_0",
           .imatrix = path,
           .to = "gguf",
           .threads = 1,
           .limits = kLimits,
           .on_warning = check_printable});
}

// Fuzzes the parsers of text from users and servers. A parser of two texts gets the first line and the rest.
void run_text(std::string_view input) {
  const std::string_view line = input.substr(0, input.find('\n'));
  const std::string_view rest = input.substr(std::min(line.size() + 1, input.size()));
  if (const std::optional<remote::Url> url = remote::Url::parse(line)) {
    url->unsigned_query();
    const std::optional<remote::Url> next = url->follow(rest);
    if (next && remote::Url::parse(next->text()).value_or(remote::Url()).origin() != next->origin())
      report("this URL changes its origin when it is read again", next->text());
  }
  without_secrets(line);
  if (remote::unescape(remote::escape(input)) != input) report("escaping changes this", input);
  remote::Response response;
  for (size_t start = 0, end = 0; start < input.size(); start = end + 1) {
    end = std::min(input.find('\n', start), input.size());
    response.add_line(input.substr(start, end + 1 - start));
  }
  check_printable(response.status_text());
  attempt([&] { remote::ContentRange::of(response, "a server"); });

  glob_matches(line, rest);
  path_inside("a/", line);
  raster::parse_printed_number(line);
  attempt<std::invalid_argument>([&] { parse_size(line); });
  attempt<std::invalid_argument>([&] { check_json(Value::parse(line, rest).to_json()); });
  attempt([&] { parse_json_file(std::string(input), "a config", kLimits).dump_indented(); });

  for (const char* variable : {"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"})
    ::setenv(variable, path_to(input).c_str(), 1);
  remote::AwsSettings::read(kOpening);
}

// Targets that share a function differ in their seeds.
constexpr Target kTargets[] = {
    {"safetensors", run_file}, {"gguf", run_file},       {"numpy", run_file},    {"pytorch", run_file},
    {"sbs", run_file},         {"tiff", run_tiff},       {"coreml", run_folder}, {"checkpoint", run_folder},
    {"model", run_model},      {"imatrix", run_imatrix}, {"text", run_text},     {"sidecars", run_sidecars},
};

}  // namespace

std::span<const Target> all_targets() { return kTargets; }

void check_printable(std::string_view text) {
  if (const std::string line = replace_all(text, "\n", ""); printable(line) != line)
    report("this is not safe to print", text);
}

}  // namespace ferry::fuzz
