#include "arguments.h"

#include <fmt/core.h>

#include <tensorferry/detail/frontend.h>
#include <CLI/CLI.hpp>
#include <span>

#include "completion.h"
#include "values.h"

namespace ferry::cli {
namespace {

constexpr const char* kSourceHelp =
    "A file, a Hugging Face folder, a Core ML model, a shard index, or the first file of a split GGUF; by its path, or "
    "as http(s)://..., s3://bucket/key, hf://org/repo[@revision][/file] or ollama:name[:tag]";

// An option that takes one value each time it is given, and hands it to `take`.
CLI::Option* add_value(CLI::App& command, const std::string& flag, const std::string& placeholder,
                       const std::string& help, std::function<void(const std::string&)> take) {
  const auto take_all = [flag, take = std::move(take)](const std::vector<std::string>& values) {
    try {
      for (const std::string& value : values) take(value);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("{}: {}", flag, error.what()));
    }
    return true;
  };
  return command.add_option(flag, take_all, help)->type_name(placeholder);
}

template <class Target, class Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& flag, const std::string& placeholder,
                        const std::string& help, Target& target, Parse parse) {
  return add_value(command, flag, placeholder, help,
                   [&target, parse](const std::string& text) { target = parse(text); });
}

template <class Item, class Parse>
CLI::Option* add_repeated(CLI::App& command, const std::string& flag, const std::string& placeholder,
                          const std::string& help, std::vector<Item>& list, Parse parse) {
  return add_value(command, flag, placeholder, help,
                   [&list, parse](const std::string& text) { list.push_back(parse(text)); })
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

void add_limits(CLI::App& command, Limits& limits) {
  const auto add = [&](const char* flag, bool is_size, const char* what, uint64_t& limit) {
    const std::string help = fmt::format("{} (default {})", what, is_size ? format_size(limit) : std::to_string(limit));
    add_parsed(command, flag, is_size ? "SIZE" : "N", help, limit, is_size ? parse_nonzero_size : parse_count<uint64_t>)
        ->group("Limits");
  };
  add("--max-header-size", true, "A JSON or NPY header, a zip directory, or a TIFF's tags", limits.max_header_size);
  add("--max-metadata-size", true, "A GGUF's metadata, or a pickle", limits.max_metadata_size);
  add("--max-tensors", false, "The number of tensors, or of an image's tiles", limits.max_tensors);
  add("--max-nesting", false, "The depth of nested values", limits.max_nesting);
  add("--max-expansion", false, "Output over stored size, for output above 4 GiB", limits.max_expansion);
}

void add_opening(CLI::App& command, bool& parts, std::string& quantization_config) {
  command.add_flag("--parts", parts, "Take a weight's codes and scales in place of it, and a raster's overviews too");
  add_parsed(command, "--quantization-config", "JSON", "Keys in place of those of a quantized checkpoint's config",
             quantization_config, not_empty);
}

void add_opening(CLI::App& command, OpenOptions& options) {
  add_opening(command, options.parts, options.quantization_config);
  command.add_flag("--allow-inexact", options.allow_inexact, "Read a source even if its values may come out wrong");
  add_limits(command, options.limits);
}

void add_source(CLI::App& command, const std::string& name, std::string& source, const char* help = kSourceHelp) {
  command.add_option(name, source, help)->required()->type_name("");
}

template <class Options>
void add_globs(CLI::App& command, Options& options) {
  add_repeated(command, "--include", "GLOB", "Take only the tensors that match (repeatable)", options.include, as_is);
  add_repeated(command, "--exclude", "GLOB", "Leave out the tensors that match (repeatable)", options.exclude, as_is);
}

template <class Options>
void add_renaming(CLI::App& command, Options& options, std::string_view names) {
  add_repeated(command, "--strip-prefix", "TEXT", fmt::format("Take this from the start of {} (repeatable)", names),
               options.strip_prefix, as_is);
  add_repeated(command, "--rename", "FROM=TO", fmt::format("Replace text in {} (repeatable)", names), options.rename,
               parse_rename);
  add_repeated(command, "--rename-regex", "PATTERN=TEXT",
               fmt::format("Replace matches in {}; \\1 stands for a group (repeatable)", names), options.rename_regex,
               parse_rename_regex);
}

void add_threads(CLI::App& command, unsigned& threads) {
  add_parsed(command, "--threads", "N", "The number of threads (default: all processors)", threads,
             parse_count<unsigned>);
}

void add_reading(CLI::App& command, Reading& reading, unsigned& threads) {
  add_threads(command, threads);
  command.add_flag("-q,--quiet", reading.quiet, "Print only warnings and errors, or the JSON");
  add_opening(command, reading.opening);
}

// Once it has been parsed, `chosen` is what it was given.
template <class Arguments>
std::pair<CLI::App&, Arguments&> add_command(CLI::App& app, const std::string& name, const std::string& help,
                                             std::optional<Command>& chosen) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App* command = app.add_subcommand(name, help)->callback([arguments, &chosen] { chosen = *arguments; });
  return {*command, *arguments};
}

void add_inspect(CLI::App& app, std::optional<Command>& chosen) {
  auto [command, inspect] =
      add_command<Inspect>(app, "inspect", "List the tensors and metadata of a file, reading only its headers", chosen);
  add_source(command, "SRC", inspect.source);
  command.add_flag("--json", inspect.json, "Print JSON, with nothing folded or shortened");
  command.add_flag("--all", inspect.describe.all, "List every tensor, and every value in full");
  add_opening(command, inspect.opening);
}

void add_diff(CLI::App& app, std::optional<Command>& chosen) {
  auto [command, diff] = add_command<DiffCommand>(
      app, "diff", "Compare the values of two files, of any formats; the exit status is 3 if they differ", chosen);
  add_source(command, "A", diff.a);
  add_source(command, "B", diff.b, "Another");
  add_parsed(command, "--atol", "X", "Values differ if |a - b| > atol + rtol * |b| (default 0)", diff.options.atol,
             parse_tolerance);
  add_parsed(command, "--rtol", "X", "See --atol (default 0)", diff.options.rtol, parse_tolerance);
  command.add_flag("--json", diff.json, "Print JSON, with every tensor");
  command.add_flag("--all", diff.describe.all, "List every tensor, and not just the worst");
  add_globs(command, diff.options);
  add_renaming(command, diff.options, "the names of A");
  command.add_flag("--raw", diff.options.raw, "Do not match a Hugging Face model to a GGUF or SBS as a model");
  add_reading(command, diff, diff.options.threads);
}

void add_verify(CLI::App& app, std::optional<Command>& chosen) {
  auto [command, verify] = add_command<VerifyCommand>(
      app, "verify", "Decode every tensor and check its checksum; the exit status is 1 on damage", chosen);
  add_source(command, "SRC", verify.source);
  command.add_flag("--json", verify.json, "Print JSON, with each tensor's SHA-256");
  command.add_flag("--all", verify.describe.all, "Do not shorten the lists");
  command.add_flag("--finite", verify.options.finite, "Count a NaN or an infinity as damage");
  add_globs(command, verify.options);
  add_reading(command, verify, verify.options.threads);
}

void add_show(CLI::App& app, std::optional<Command>& chosen) {
  auto [command, show] =
      add_command<ShowCommand>(app, "show", "Print a tensor's corners, statistics and histogram, and draw it", chosen);
  add_source(command, "SRC", show.source);
  add_parsed(command, "TENSOR", "", "Its name, unless it is the only one", show.tensor, as_is);
  add_parsed(command, "--png", "FILE", "Write a heat map, or a stretched preview of a raster", show.options.png,
             not_empty);
  add_parsed(command, "--bands", "R,G,B", "The bands of that preview, from 0; or one, for grey", show.options.bands,
             parse_bands);
  command.add_flag("--json", show.json, "Print JSON");
  add_reading(command, show, show.options.threads);
}

void add_completions(CLI::App& app, std::optional<Command>& chosen) {
  auto [command, print] =
      add_command<Print>(app, "completions", "Print the script that completes commands in a shell", chosen);
  add_parsed(command, "SHELL", "", "bash, zsh or fish", print.text, completion_script)->required();
}

void add_quantizing(CLI::App& command, ConvertOptions& options) {
  for (CLI::Option* option : {
           add_parsed(command, "--quantize", "Q",
                      "Q4_K_M, Q8_0, IQ4_XS and so on for GGUF; nf4 or fp8 for safetensors; sfp, nuq or i8 for SBS",
                      options.quantize, not_empty),
           command.add_flag("--pure", options.pure, "Give every matrix of a model the same type"),
           command.add_flag("--allow-requantize", options.allow_requantize,
                            "Quantize tensors that are already quantized"),
           add_parsed(command, "--imatrix", "FILE", "An importance matrix, as GGUF or .dat", options.imatrix,
                      not_empty),
           add_repeated(command, "--include-weights", "TEXT", "Use it only for names with this in them (repeatable)",
                        options.include_weights, as_is),
           add_repeated(command, "--exclude-weights", "TEXT", "Do not use it for names with this in them (repeatable)",
                        options.exclude_weights, as_is),
           add_repeated(command, "--tensor-type", "REGEX=T", "The type of the tensors that match (repeatable)",
                        options.tensor_type, parse_tensor_type),
           add_parsed(command, "--tensor-type-file", "FILE", "More of those, between spaces or line breaks",
                      options.tensor_type_file, not_empty),
           add_parsed(command, "--output-tensor-type", "T", "The type of output.weight", options.output_tensor_type,
                      not_empty),
           add_parsed(command, "--token-embedding-type", "T", "The type of token_embd.weight",
                      options.token_embedding_type, not_empty),
           command.add_flag("--leave-output-tensor", options.leave_output_tensor, "Keep output.weight as it is"),
           command.add_flag("--double-quant", options.double_quant, "With nf4, quantize the scales too"),
       }) {
    option->group("Quantizing, with the flags of llama-quantize");
  }
}

void add_cog(CLI::App& command, CogOptions& options) {
  for (CLI::Option* option : {
           add_parsed(command, "--compression", "CODEC", "deflate (default), zstd or none", options.compression,
                      not_empty),
           add_parsed(command, "--compression-level", "N", "1 to 12 for deflate (default 6), 1 to 22 for zstd (3)",
                      options.compression_level, parse_count<uint32_t>),
           add_parsed(command, "--predictor", "N", "1 for none, 2 (default for integers) or 3 (for floats)",
                      options.predictor, parse_count<uint32_t>),
           add_parsed(command, "--tile-size", "N", "A multiple of 16 (default 512)", options.tile_size,
                      parse_count<uint32_t>),
           add_parsed(command, "--overviews", "N", "How many (default: until one tile holds the last)",
                      options.overviews, parse_index),
           add_parsed(command, "--resampling", "WAY",
                      "average, nearest or mode (default: average, unless they may be labels)", options.resampling,
                      parse_resampling),
           command.add_flag("--bigtiff", options.bigtiff, "Write BigTIFF even under 4 GiB"),
       }) {
    option->group("Cloud-Optimized GeoTIFF");
  }
}

void add_convert(CLI::App& app, std::optional<Command>& chosen) {
  auto [command, convert] =
      add_command<Convert>(app, "convert", "Write tensors in another format, dtype or quantization", chosen);
  ConvertOptions& options = convert.options;
  add_source(command, "SRC", convert.source);
  add_source(command, "DST", convert.destination,
             "Ends in .safetensors, .gguf, .sbs, .npz, .npy or .tif, or in / for a folder");
  add_parsed(command, "--dtype", "T", "Cast floating and quantized tensors: f64, f32, f16, bf16, f8_e4m3, f8_e5m2",
             options.dtype, parse_dtype);
  add_globs(command, options);
  add_renaming(command, options, "the tensors' names");
  add_repeated(command, "--metadata", "KEY[:TYPE]=VALUE", "Set a metadata key (repeatable)", options.metadata,
               parse_edit);
  add_parsed(command, "--max-shard-size", "SIZE", "Split the output, for example at 5GB", options.max_shard_size,
             parse_nonzero_size);
  command.add_flag("--keep-split", options.keep_split, "Split the output as the source is split");
  add_parsed(command, "--to", "FORMAT", "The format, whatever DST ends in: safetensors, gguf, sbs, npz, npy, tiff",
             options.to, as_is);
  command.add_flag("--compress", options.compress, "Deflate the members of an NPZ");
  command.add_flag("--raw", options.raw, "Do not translate a model between a Hugging Face folder and GGUF or SBS");
  add_parsed(command, "--lora", "DIR", "Merge the PEFT adapter in this folder", options.lora, not_empty);
  add_opening(command, options.parts, options.quantization_config);
  add_threads(command, options.threads);
  command.add_flag("--allow-inexact", options.allow_inexact,
                   "Write the output even if it will hold or compute something else, and say what");
  command.add_flag("!--no-verify", options.verify, "Do not check the source's checksums");
  command.add_flag("--dry-run", options.dry_run, "Print what would be written, and write nothing");
  command.add_flag("--report", options.report, "Print each tensor's error, worst first");
  command.add_flag("--sync", options.sync, "Wait until the output is on the disk");
  command.add_flag("-q,--quiet", convert.quiet, "Print only warnings and errors");
  add_quantizing(command, options);
  add_cog(command, options.cog);
  add_limits(command, options.limits);
}

CLI::App* add_bench(CLI::App& app, std::optional<Command>& chosen) {
  CLI::App* bench = app.add_subcommand("bench", "Measure this machine");
  auto [command, handoff] = add_command<BenchHandoff>(
      *bench, "handoff", "Time the handing over of arrays: DLPack, CUDA and MLMultiArray", chosen);
  command.add_flag("--json", handoff.json, "Print JSON");
  return bench;
}

// The parser quotes the arguments that it does not expect, and one may be a signed URL, alone or after "--flag=".
std::string hide_secrets(std::string message, std::span<const char* const> arguments) {
  for (std::string_view argument : arguments) {
    if (argument.starts_with('-')) argument.remove_prefix(argument.find('=') + 1);
    if (const size_t at = message.find(argument); at != std::string::npos)
      message.replace(at, argument.size(), without_secrets(argument));
  }
  return message;
}

}  // namespace

Command parse_arguments(int argc, const char* const* argv) {
  CLI::App app(
      "Moves tensors between safetensors, NumPy, PyTorch, GGUF, SBS, Core ML and GeoTIFF files: exactly, in constant "
      "memory.",
      "tensorferry");
  app.get_formatter()->column_width(32);
  app.set_version_flag("--version", [] { return fmt::format("tensorferry {} ({})\n", version(), simd_target()); });
  app.require_subcommand(0, 1);
  std::optional<Command> chosen;
  for (const auto add : {add_inspect, add_convert, add_diff, add_verify, add_show}) add(app, chosen);
  const CLI::App* bench = add_bench(app, chosen);
  add_completions(app, chosen);
  if (argc > 1 && argv[1] == kCompleteCommand) return Print{complete(app, {argv + 2, argv + argc})};
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return Print{app.help()};
  } catch (const CLI::CallForVersion& text) {
    return Print{text.what()};
  } catch (const CLI::ParseError& error) {
    throw std::invalid_argument(printable(hide_secrets(error.what(), {argv, argv + argc})) + "; see --help");
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(hide_secrets(error.what(), {argv, argv + argc}));
  }
  if (chosen) return *chosen;
  throw std::invalid_argument(bench->parsed() ? "name the benchmark, handoff; see --help"
                                              : "name a command: inspect, convert, diff, verify or show; see --help");
}

}  // namespace ferry::cli
