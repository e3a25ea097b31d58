// Declares the commands to CLI11, the argument parser. The options that the command line shares with the Python package
// come from the library's option tables, in src/convert/option_tables.cc.
#include "arguments.h"

#include <fmt/core.h>
#include <tensorferry/detail/frontend.h>
#include <tensorferry/detail/options.h>

#include <CLI/CLI.hpp>
#include <span>

#include "completion.h"
#include "help.h"
#include "quantize_command.h"

namespace ferry::cli {
namespace {

constexpr const char* kSourceHelp =
    "A file, a Hugging Face folder, a Core ML model, a shard index, or the first file of a split GGUF. Give its path, "
    "or hf://org/repo[@revision][/file], http(s)://..., s3://bucket/key or ollama:name[:tag]";

// Adds an option or a positional argument that takes one value each time that it is given, and passes it to `take`.
CLI::Option* add_value(CLI::App& command, const std::string& name, const std::string& help,
                       std::function<void(const std::string&)> take) {
  const auto take_all = [name, take = std::move(take)](const std::vector<std::string>& values) {
    try {
      for (const std::string& value : values) take(value);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("{}: {}", name, error.what()));
    }
    return true;
  };
  return command.add_option(name, take_all, help);
}

void add_path(CLI::App& command, const std::string& name, std::string& path, const char* help = kSourceHelp) {
  add_value(command, name, help, [&path](const std::string& text) { path = text; })->required();
}

void add_switch(CLI::App& command, const std::string& flag, bool& enabled, const std::string& help,
                std::string_view group = "Printing") {
  command.add_flag((enabled ? "!" : "") + flag, enabled, help)->group(std::string(group));
}

void add_options(CLI::App& command, const OptionTable& table) {
  for (const OptionRow& row : table) {
    if (row.enabled != nullptr) {
      add_switch(command, row.flag, *row.enabled, row.help, row.group);
      continue;
    }
    CLI::Option* option = add_value(command, row.flag, row.help + (row.is_repeatable ? " (repeatable)" : ""), row.set);
    option->type_name(std::string(row.placeholder))->group(std::string(row.group));
    if (row.is_repeatable) option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  }
}

void add_open_options(CLI::App& command, OpenOptions& options) {
  add_options(command, option_table(options));
  add_options(command, option_table(options.limits));
}

void add_check_options(CLI::App& command, CheckCommand& check, const OptionTable& own_options) {
  add_switch(command, "-q,--quiet", check.quiet, "Print only warnings, errors and the JSON");
  add_options(command, own_options);
  add_open_options(command, check.open_options);
}

// Adds a subcommand, and returns it with the struct that its options must fill. If the user names that subcommand, the
// filled struct is copied to `chosen` after parsing.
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
  add_path(command, "SRC", inspect.source);
  add_switch(command, "--json", inspect.json, "Print JSON, with nothing folded or shortened");
  add_switch(command, "--all", inspect.describe.all, "List every tensor, and every value in full");
  add_open_options(command, inspect.open_options);
  command.footer(R"(
  tensorferry inspect model.gguf
  tensorferry inspect hf://HuggingFaceTB/SmolLM2-135M-Instruct --json
)");
}

void add_convert(CLI::App& app, std::optional<Command>& chosen) {
  auto [command, convert] =
      add_command<Convert>(app, "convert", "Write tensors in another format, dtype or quantization", chosen);
  add_path(command, "SRC", convert.source);
  add_path(command, "DST", convert.destination,
           "A path that ends in .safetensors, .gguf, .sbs, .npz, .npy or .tif, or in / for a Hugging Face folder");
  add_options(command, option_table(convert.options));
  add_switch(command, "-q,--quiet", convert.quiet, "Print only warnings and errors", "General");
  add_options(command, option_table(convert.options.limits));
  command.footer(R"(
  # Turn a Hugging Face model into a quantized GGUF for llama.cpp.
  tensorferry convert hf://Qwen/Qwen3-0.6B model.gguf --quantize Q4_K_M
  # Make a whole set of quants, reading the model once.
  tensorferry convert model/ 'm-{quant}.gguf' --quantize Q4_K_M,Q5_K_M,Q8_0
  # Write the model's vision tower too.
  tensorferry convert gemma-3-4b-it/ model.gguf --mmproj mmproj.gguf
  # Make an adapter for llama-cli --lora.
  tensorferry convert adapter/ lora.gguf --base hf://Qwen/Qwen3-0.6B
  # See which type each tensor would get, and the size of the file.
  tensorferry convert bf16.gguf model.gguf --quantize IQ4_XS --dry-run
  # Take the model out of a training checkpoint.
  tensorferry convert run.pt model.safetensors \
      --include 'model.*' --strip-prefix model.
  # Decode a quantized checkpoint into a folder of shards.
  tensorferry convert model-gptq/ plain/ --dtype bf16 --max-shard-size 5GB
  # Make a Cloud-Optimized GeoTIFF.
  tensorferry convert scene.tif cog.tif --compression zstd
)");
}

// Adds IN [OUT] TYPE [THREADS]. As in llama-quantize, the second argument is OUT unless it is a type.
void add_quantize_arguments(CLI::App& command, QuantizeCommand& quantize) {
  add_path(command, "IN", quantize.source);
  const auto take_out = [&command, &quantize](const std::string& path) {
    if (command.count("TYPE") == 0) fail_as_no_type(path);
    if (command.count("THREADS") == 0) check_out_argument(path, command.get_option("TYPE")->results().front());
    quantize.destination = path;
  };
  CLI::Option* out = command.add_option_function<std::string>(
      "OUT", take_out,
      "The GGUF to write, whatever it ends in (default: ggml-model-TYPE.gguf beside the file IN, inside the folder IN, "
      "or here for a URL)");
  const CLI::Option* type = add_value(command, "TYPE", type_argument_help(), [&quantize](const std::string& word) {
                              quantize.types = parse_type_argument(word);
                            })->required();
  add_value(command, "THREADS", "The number of threads, or 0 for all processors (the default)",
            [&quantize](const std::string& word) { quantize.options.threads = parse_threads_argument(word); });
  // CLI11 offers a word to each unfilled positional argument in turn, until one's check passes.
  command.validate_positionals();
  out->check([out, type](const std::string& word) {
    return out->count() == 0 && (type->count() != 0 || is_type_argument(word)) ? "it is not OUT" : "";
  });
}

void add_quantize(CLI::App& app, std::optional<Command>& chosen) {
  auto [command, quantize] =
      add_command<QuantizeCommand>(app, "quantize", "Quantize a model, with llama-quantize's command line", chosen);
  add_quantize_arguments(command, quantize);
  add_options(command, quantize_option_table(quantize.options));
  add_switch(command, "-q,--quiet", quantize.quiet, "Print only warnings and errors", "General");
  add_options(command, option_table(quantize.options.limits));
  // llama-quantize takes its flags in order, and lets a repeated flag replace its value.
  for (CLI::Option* option : command.get_options()) {
    if (option->nonpositional() && option->get_items_expected_max() > 0) option->trigger_on_parse();
  }
  command.footer(R"(
  tensorferry quantize model-bf16.gguf model-Q4_K_M.gguf Q4_K_M
  # Use an importance matrix, and 8 threads.
  tensorferry quantize --imatrix imatrix.gguf bf16.gguf small.gguf IQ3_XXS 8
  # See the size, and write nothing.
  tensorferry quantize --dry-run bf16.gguf Q5_K_M
  # Start from a Hugging Face model, with no GGUF in between.
  tensorferry quantize hf://Qwen/Qwen3-0.6B model.gguf Q8_0
  # Remove two layers, and change nothing else.
  tensorferry quantize --prune-layers 20,21 model.gguf pruned.gguf COPY
)");
}

void add_edit(CLI::App& app, std::optional<Command>& chosen) {
  auto [command, edit] =
      add_command<EditCommand>(app, "edit", "Set or remove metadata in a GGUF or safetensors file", chosen);
  add_path(command, "FILE", edit.path, "A local file, which is replaced in one step. Its tensors keep their bytes");
  add_options(command, option_table(edit.options));
  add_switch(command, "-q,--quiet", edit.quiet, "Print only warnings and errors", "General");
  add_options(command, option_table(edit.options.limits));
  command.footer(R"(
  tensorferry edit model.gguf --metadata general.name='My model'
  tensorferry edit model.gguf --chat-template chat_template.jinja
  # See what would change, and write nothing.
  tensorferry edit model.gguf --remove-metadata 'quantize.*' --dry-run
  tensorferry edit lora.safetensors --metadata-file description=notes.txt
)");
}

void add_diff(CLI::App& app, std::optional<Command>& chosen) {
  auto [command, diff] = add_command<DiffCommand>(
      app, "diff", "Compare the values and metadata of two files; the exit status is 3 if the values differ", chosen);
  add_path(command, "A", diff.a);
  add_path(command, "B", diff.b, "The file to compare with A, in any of the same forms");
  add_switch(command, "--json", diff.json, "Print JSON, with every tensor and every key that differs");
  add_switch(command, "--all", diff.describe.all, "List every tensor and every change of the metadata");
  add_check_options(command, diff, option_table(diff.options));
  command.footer(R"(
  # See what quantizing did to each tensor, worst first.
  tensorferry diff model/ model.gguf
  tensorferry diff a.safetensors b.pt --atol 1e-6 --exclude '*.bias'
)");
}

void add_verify(CLI::App& app, std::optional<Command>& chosen) {
  auto [command, verify] = add_command<VerifyCommand>(
      app, "verify", "Decode every tensor and check its checksum; the exit status is 1 on damage", chosen);
  add_path(command, "SRC", verify.source);
  add_switch(command, "--json", verify.json, "Print JSON, with each tensor's SHA-256");
  add_switch(command, "--all", verify.describe.all, "Do not shorten the lists");
  add_check_options(command, verify, option_table(verify.options));
  command.footer(R"(
  tensorferry verify model.gguf
  tensorferry verify checkpoint.pt --finite
)");
}

void add_show(CLI::App& app, std::optional<Command>& chosen) {
  auto [command, show] =
      add_command<ShowCommand>(app, "show", "Print a tensor's corners, statistics and histogram, and draw it", chosen);
  add_path(command, "SRC", show.source);
  add_value(command, "TENSOR", "The tensor's name, which is not needed if the file has only one",
            [&tensor = show.tensor](const std::string& name) { tensor = name; });
  add_switch(command, "--json", show.json, "Print JSON");
  add_check_options(command, show, option_table(show.options));
  command.footer(R"(
  tensorferry show model.gguf blk.0.attn_q.weight --png q.png
  tensorferry show scene.tif --bands 3,2,1 --png preview.png
)");
}

void add_bench(CLI::App& app, std::optional<Command>& chosen) {
  constexpr const char* kExample = "\n  tensorferry bench handoff --json\n";
  CLI::App* bench = app.add_subcommand("bench", "Measure this machine")->footer(kExample);
  auto [command, handoff] = add_command<BenchHandoff>(
      *bench, "handoff", "Time the handing over of arrays through DLPack, CUDA and MLMultiArray", chosen);
  add_switch(command, "--json", handoff.json, "Print JSON");
  command.footer(kExample);
}

void add_completions(CLI::App& app, std::optional<Command>& chosen) {
  auto [command, print] =
      add_command<Print>(app, "completions", "Print the script that completes commands in a shell", chosen);
  const auto take_shell = [&text = print.text](const std::string& shell) { text = completion_script(shell); };
  add_value(command, "SHELL", "bash, zsh or fish", take_shell)->required();
  command.footer(R"sh(
  # Add the line for your shell to its start-up file.
  eval "$(tensorferry completions bash)"
  source <(tensorferry completions zsh)
  tensorferry completions fish | source
)sh");
}

// Removes the secrets of URLs from an error message. CLI11's messages repeat the arguments that it did not expect, and
// such an argument may be a signed URL, alone or after "--flag=".
std::string hide_secrets(std::string message, std::span<const char* const> arguments) {
  for (std::string_view argument : arguments) {
    if (argument.starts_with('-')) argument.remove_prefix(argument.find('=') + 1);
    if (const size_t at = message.find(argument); at != std::string::npos)
      message.replace(at, argument.size(), without_secrets(argument));
  }
  return message;
}

}  // namespace

Command parse_arguments(const std::vector<std::string>& arguments) {
  CLI::App app(
      "Moves tensors between safetensors, NumPy, PyTorch, GGUF, SBS, Core ML and GeoTIFF files: exactly, in constant "
      "memory",
      "tensorferry");
  const auto version_text = [] { return fmt::format("tensorferry {} ({})\n", version(), simd_target()); };
  app.set_version_flag("--version", version_text, "Print the version and the SIMD target in use")->group("General");
  app.require_subcommand(0, 1);
  app.allow_windows_style_options(false);  // "/models/a.gguf" is a path on Windows too.
  std::optional<Command> chosen;
  for (const auto add :
       {add_inspect, add_convert, add_quantize, add_edit, add_diff, add_verify, add_show, add_bench, add_completions})
    add(app, chosen);
  app.footer(R"(
  tensorferry inspect model.gguf
  tensorferry convert checkpoint.pt weights.safetensors
  tensorferry convert hf://Qwen/Qwen3-0.6B model.gguf --quantize Q4_K_M
  tensorferry quantize model-bf16.gguf model-Q8_0.gguf Q8_0
  tensorferry edit model.gguf --chat-template chat_template.jinja
  tensorferry convert --help
  # With the Python package's extra "calibrate", for convert's --calibration:
  tensorferry-calibrate model/ calibration

Exit status: 0 done, 1 the job failed, 2 wrong usage, 3 diff found a difference.
)");
  const std::string_view first = arguments.size() > 1 ? arguments[1] : std::string_view();
  if (first == kCompleteCommand) return Print{complete(app, {arguments.begin() + 2, arguments.end()})};
  std::vector<const char*> words(arguments.size());
  std::ranges::transform(arguments, words.begin(), [](const std::string& word) { return word.c_str(); });
  if (first == "help") {
    words.erase(words.begin() + 1);
    words.push_back("--help");
  }
  try {
    app.parse(static_cast<int>(words.size()), words.data());
  } catch (const CLI::CallForHelp&) {
    return Print{help_text(app)};
  } catch (const CLI::CallForVersion& text) {
    return Print{text.what()};
  } catch (const CLI::ParseError& error) {
    throw std::invalid_argument(printable(hide_secrets(usage_error(app, error.what()), words)));
  } catch (const std::invalid_argument& error) {
    // The value of a mistyped flag is taken for a positional argument, which may then be what fails.
    const std::string mistyped = printable(mistyped_word(app));
    throw std::invalid_argument(hide_secrets(mistyped.empty() ? error.what() : mistyped, words));
  }
  if (chosen) return *chosen;
  throw std::invalid_argument(usage_error(
      app, app.got_subcommand("bench") ? "name the benchmark, handoff"
                                       : "name a command: inspect, convert, quantize, edit, diff, verify or show"));
}

}  // namespace ferry::cli
