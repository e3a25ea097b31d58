#include "arguments.h"

#include <fmt/core.h>

#include <tensorferry/detail/frontend.h>
#include <CLI/CLI.hpp>
#include <charconv>
#include <span>

namespace ferry::cli {
namespace {

constexpr const char* kSourceHelp =
    "A file, a Hugging Face folder, a Core ML model, a shard index, or the first file of a split GGUF; by its path, or "
    "as http(s)://..., s3://bucket/key, hf://org/repo[@revision][/file] or ollama:name[:tag]";

template <class Number>
Number parse_count(const std::string& text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value == 0) {
    throw std::invalid_argument(fmt::format("\"{}\" is not a whole number above 0", printable(text)));
  }
  return value;
}

uint64_t parse_nonzero_size(const std::string& text) {
  const uint64_t size = parse_size(text);
  if (size == 0) throw std::invalid_argument("the size must be above 0");
  return size;
}

std::pair<std::string, std::string> split_at(const std::string& text, size_t equals) {
  if (equals == std::string::npos) throw std::invalid_argument(fmt::format("\"{}\" has no = in it", printable(text)));
  return {text.substr(0, equals), text.substr(equals + 1)};
}

std::string as_is(const std::string& text) { return text; }

// An option that the library would take for absent if it were empty, as it is when a shell variable is not set.
std::string not_empty(const std::string& text) {
  if (text.empty()) throw std::invalid_argument("the value is empty");
  return text;
}

TensorType parse_tensor_type(const std::string& text) {
  auto [pattern, type] = split_at(text, text.rfind('='));  // A regular expression may have one too.
  return {std::move(pattern), std::move(type)};
}

Rename parse_rename(const std::string& text) {
  auto [from, to] = split_at(text, text.find('='));
  return {std::move(from), std::move(to)};
}

MetadataEdit parse_edit(const std::string& text) {
  auto [key, value] = split_at(text, text.find('='));
  const size_t colon = key.rfind(':');
  if (colon == std::string::npos) return {std::move(key), std::move(value)};
  return {key.substr(0, colon), std::move(value), key.substr(colon + 1)};
}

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
  command.add_flag("--parts", parts,
                   "Take a weight's codes and scales in place of it, and a raster's mask, overviews and pages too");
  add_parsed(command, "--quantization-config", "JSON", "Keys in place of those of a quantized checkpoint's config",
             quantization_config, not_empty);
}

CLI::App* add_inspect(CLI::App& app, Inspect& inspect) {
  CLI::App& command =
      *app.add_subcommand("inspect", "List the tensors and metadata of a file, reading only its headers");
  command.add_option("SRC", inspect.source, kSourceHelp)->required()->type_name("");
  command.add_flag("--json", inspect.json, "Print JSON, with nothing folded or shortened");
  command.add_flag("--all", inspect.describe.all, "List every tensor, and every value in full");
  add_opening(command, inspect.parts, inspect.quantization_config);
  add_limits(command, inspect.limits);
  return &command;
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
  const auto parse_overviews = [](const std::string& text) { return text == "0" ? 0 : parse_count<uint32_t>(text); };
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
                      options.overviews, parse_overviews),
           add_parsed(command, "--resampling", "WAY", "average (default), nearest, or mode for class labels",
                      options.resampling, parse_resampling),
           command.add_flag("--bigtiff", options.bigtiff, "Write BigTIFF even under 4 GiB"),
       }) {
    option->group("Cloud-Optimized GeoTIFF");
  }
}

void add_convert(CLI::App& app, Convert& convert) {
  CLI::App& command = *app.add_subcommand("convert", "Write tensors in another format, dtype or quantization");
  ConvertOptions& options = convert.options;
  command.add_option("SRC", convert.source, kSourceHelp)->required()->type_name("");
  command
      .add_option("DST", convert.destination,
                  "Ends in .safetensors, .gguf, .sbs, .npz, .npy or .tif, or in / for a folder")
      ->required()
      ->type_name("");
  add_parsed(command, "--dtype", "T", "Cast floating and quantized tensors: f64, f32, f16, bf16, f8_e4m3, f8_e5m2",
             options.dtype, parse_dtype);
  add_repeated(command, "--include", "GLOB", "Take only the tensors that match (repeatable)", options.include, as_is);
  add_repeated(command, "--exclude", "GLOB", "Leave out the tensors that match (repeatable)", options.exclude, as_is);
  add_repeated(command, "--rename", "FROM=TO", "Replace text in the tensors' names (repeatable)", options.rename,
               parse_rename);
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
  add_parsed(command, "--threads", "N", "The number of threads (default: all processors)", options.threads,
             parse_count<unsigned>);
  command.add_flag("--dry-run", options.dry_run, "Print what would be written, and write nothing");
  command.add_flag("--report", options.report, "Print each tensor's error, worst first");
  command.add_flag("--sync", options.sync, "Wait until the output is on the disk");
  command.add_flag("-q,--quiet", convert.quiet, "Print only warnings and errors");
  add_quantizing(command, options);
  add_cog(command, options.cog);
  add_limits(command, options.limits);
}

CLI::App* add_bench(CLI::App& app, BenchHandoff& handoff) {
  CLI::App& bench = *app.add_subcommand("bench", "Measure this machine");

  bench.add_subcommand("handoff", "Time the handing over of arrays: DLPack, CUDA and MLMultiArray")
      ->add_flag("--json", handoff.json, "Print JSON");
  return &bench;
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
  Inspect inspect;
  Convert convert;
  const CLI::App* inspect_command = add_inspect(app, inspect);
  add_convert(app, convert);
  BenchHandoff handoff;
  const CLI::App* bench_command = add_bench(app, handoff);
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
  if (app.get_subcommands().empty())
    throw std::invalid_argument("name a command, inspect, convert or bench; see --help");
  if (bench_command->parsed() && bench_command->get_subcommands().empty())
    throw std::invalid_argument("name the benchmark, handoff; see --help");
  if (bench_command->parsed()) return handoff;
  return inspect_command->parsed() ? Command(inspect) : Command(convert);
}

}  // namespace ferry::cli
