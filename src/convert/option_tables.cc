// The name, help text and parser of each option that the command line and Python share.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/names.h"
#include "tensorferry/detail/frontend.h"
#include "tensorferry/detail/options.h"
#include "tensorferry/diff.h"
#include "tensorferry/edit.h"
#include "tensorferry/show.h"
#include "tensorferry/verify.h"

namespace ferry {
namespace {

using Choices = std::vector<std::string>;

template <class Number, Number Least = 1>
Number parse_count(std::string_view text) {
  const std::optional<Number> count = parse_number<Number>(text);
  if (!count || *count < Least)
    fail<std::invalid_argument>("{} is not a whole number{}", quote(text), Least == 0 ? "" : " above 0");
  return *count;
}

uint64_t parse_nonzero_size(std::string_view text) {
  const uint64_t size = parse_size(text);
  if (size == 0) throw std::invalid_argument("the size must be above 0");
  return size;
}

double parse_tolerance(std::string_view text) {
  const double value = parse_number<double>(text).value_or(-1);
  if (value < 0 || !std::isfinite(value))
    fail<std::invalid_argument>("{} is not a finite number of at least 0", quote(text));
  return value;
}

std::vector<uint32_t> parse_index_list(std::string_view text) {
  std::vector<uint32_t> indexes;
  for (const std::string& item : split_at_commas(text)) indexes.push_back(parse_count<uint32_t, 0>(item));
  return indexes;
}

// An unset shell variable gives an empty value, which the library would take for an absent option.
std::string parse_nonempty(std::string_view text) {
  if (text.empty()) throw std::invalid_argument("the value is empty");
  return std::string(text);
}

class OptionTableBuilder {
 public:
  // Which "=" separates the halves of A=B. A regular expression in A may contain "=", so its options split at the last.
  enum Split : uint8_t { kAtFirst, kAtLast };

  // Sets the heading of the rows that follow.
  void group(std::string_view heading) { group_ = heading; }

  void add_switch(std::string_view keyword, bool& member, std::string help) {
    OptionRow& row = add_row(keyword, "", std::move(help));
    row.enabled = &member;
    if (member) row.flag.insert(2, "no-");
  }

  template <class Member, class Value>
  OptionRow& add_value(std::string_view keyword, std::string_view placeholder, Member& member,
                       Value (*parse)(std::string_view), std::string help, const Choices& choices = {}) {
    OptionRow& row = add_row(keyword, placeholder, std::move(help));
    if (!choices.empty()) row.help += fmt::format(". One of {}", fmt::join(choices, ", "));
    row.choices = choices;
    row.set = [&member, parse](const std::string& text) { member = parse(text); };
    return row;
  }

  OptionRow& add_text(std::string_view keyword, std::string_view placeholder, std::string& member, std::string help,
                      const Choices& choices = {}) {
    return add_value(keyword, placeholder, member, parse_nonempty, std::move(help), choices);
  }

  void add_list(std::string_view keyword, std::string_view placeholder, std::vector<std::string>& list,
                std::string help) {
    OptionRow& row = add_row(keyword, placeholder, std::move(help));
    row.is_repeatable = true;
    row.set = [&list](const std::string& text) { list.push_back(text); };
  }

  template <class Pair>
  void add_pairs(std::string_view keyword, std::string_view placeholder, std::vector<Pair>& list, Split split,
                 std::string help) {
    OptionRow& row = add_row(keyword, placeholder, std::move(help));
    row.is_repeatable = true;
    row.add_pair = [&list](const std::string& left, const std::string& right) { append(list, left, right); };
    row.set = [&list, split](const std::string& text) {
      const size_t equals = split == kAtFirst ? text.find('=') : text.rfind('=');
      if (equals == std::string::npos) fail<std::invalid_argument>("{} has no = in it", quote(text));
      append(list, text.substr(0, equals), text.substr(equals + 1));
    };
  }

  OptionTable finish() { return std::move(rows_); }

 private:
  OptionRow& add_row(std::string_view keyword, std::string_view placeholder, std::string help) {
    rows_.push_back({keyword, "--" + replace_all(keyword, "_", "-"), placeholder, std::move(help), group_});
    return rows_.back();
  }

  template <class Pair>
  static void append(std::vector<Pair>& list, const std::string& left, const std::string& right) {
    list.push_back({left, right});
  }

  // `left` is the text before the "=" of --metadata: KEY or KEY:TYPE.
  static void append(std::vector<MetadataEdit>& list, const std::string& left, const std::string& right) {
    const size_t colon = left.rfind(':');
    list.push_back({left.substr(0, colon), right, colon == std::string::npos ? "" : left.substr(colon + 1)});
  }

  OptionTable rows_;
  std::string_view group_;
};

template <class Options>
void add_glob_rows(OptionTableBuilder& table, Options& options) {
  table.group("Choosing tensors");
  table.add_list("include", "GLOB", options.include, "Take only the tensors whose names match");
  table.add_list("exclude", "GLOB", options.exclude, "Leave out the tensors whose names match");
}

template <class Options>
void add_renaming_rows(OptionTableBuilder& table, std::string_view heading, Options& options) {
  table.group(heading);
  table.add_list("strip_prefix", "TEXT", options.strip_prefix, "Remove this text from the start of each name");
  table.add_pairs("rename", "FROM=TO", options.rename, OptionTableBuilder::kAtFirst, "Replace text in each name");
  table.add_pairs("rename_regex", "PATTERN=TEXT", options.rename_regex, OptionTableBuilder::kAtLast,
                  "Replace each match of a regular expression; \\1 stands for its first group");
}

template <class Options>
void add_metadata_rows(OptionTableBuilder& table, Options& options) {
  table.group("Metadata");
  table.add_pairs("metadata", "KEY[:TYPE]=VALUE", options.metadata, OptionTableBuilder::kAtFirst,
                  "Set a metadata key. A token's id may be given as the token's text");
  table.add_pairs("metadata_file", "KEY[:TYPE]=FILE", options.metadata_file, OptionTableBuilder::kAtFirst,
                  "Set a key to the contents of a text file, with an array as JSON");
  table.add_list("remove_metadata", "GLOB", options.remove_metadata, "Remove the keys that match");
  table.add_text("chat_template", "FILE", options.chat_template,
                 "Take the chat template from a .jinja file, a tokenizer_config.json, a model's folder or a GGUF");
}

template <class Options>
void add_source_rows(OptionTableBuilder& table, Options& options) {
  table.group("Reading the source");
  table.add_switch("parts", options.parts,
                   "Take a quantized weight's codes and scales as separate tensors, and a raster's overviews too");
  table.add_text("quantization_config", "JSON", options.quantization_config,
                 "Replace keys of a quantized checkpoint's config");
}

void add_threads_row(OptionTableBuilder& table, unsigned& threads) {
  table.group("General");
  table.add_value("threads", "N", threads, parse_count<unsigned>, "The number of threads (default: all processors)");
}

void add_type_rows(OptionTableBuilder& table, ConvertOptions& options) {
  table.group("Types (by default, every value is kept exactly)");
  table.add_value("dtype", "DTYPE", options.dtype, parse_dtype, "Cast floating and quantized tensors",
                  {"f64", "f32", "f16", "bf16", "f8_e4m3", "f8_e5m2", "f8_e4m3fnuz", "f8_e5m2fnuz", "c64", "c128"});
  OptionRow& quantize =
      table.add_text("quantize", "TYPE", options.quantize,
                     "Quantize to one of these types, or to several, separated by commas, if DST has {quant} in it:");
  for (const char* format : {"gguf", "safetensors", "sbs"}) {
    const Choices names = quantize_names(format);
    quantize.help += fmt::format("\nFor .{}: {}", format, fmt::join(names, ", "));
    quantize.choices.insert(quantize.choices.end(), names.begin(), names.end());
  }
  table.add_switch("double_quant", options.double_quant, "With nf4, quantize the scales too");
  table.add_text(
      "fit", "SIZE", options.fit,
      "For a GGUF model, choose the best types within a size such as 4.5GB or 4.25bpw, in place of --quantize");
  table.add_text("calibration", "FILE", options.calibration,
                 "For GGUF, round with error feedback from this file of tensorferry-calibrate, in place of --imatrix");

  table.group("Quantizing, with the flags of llama-quantize");
  table.add_switch("pure", options.pure, "Give every matrix of a model the same type");
  table.add_switch("allow_requantize", options.allow_requantize, "Quantize tensors that are already quantized");
  table.add_text("imatrix", "FILE", options.imatrix, "An importance matrix, as GGUF or .dat");
  table.add_list("include_weights", "TEXT", options.include_weights,
                 "Use the importance matrix only for names that contain this text");
  table.add_list("exclude_weights", "TEXT", options.exclude_weights,
                 "Ignore the importance matrix for names that contain this text");
  table.add_pairs("tensor_type", "REGEX=TYPE", options.tensor_type, OptionTableBuilder::kAtLast,
                  "Set the type of the tensors whose names match, as in attn_v=q8_0");
  table.add_text("tensor_type_file", "FILE", options.tensor_type_file,
                 "Read more REGEX=TYPE rules, separated by spaces or line breaks");
  table.add_text("output_tensor_type", "TYPE", options.output_tensor_type, "The type of output.weight");
  table.add_text("token_embedding_type", "TYPE", options.token_embedding_type, "The type of token_embd.weight");
  table.add_switch("leave_output_tensor", options.leave_output_tensor, "Keep output.weight as it is");
}

void add_model_rows(OptionTableBuilder& table, ConvertOptions& options) {
  table.group("Whole models");
  table.add_text("lora", "PATH", options.lora, "Merge this LoRA adapter, a folder or a GGUF, into the weights");
  table.add_text("base", "PATH", options.base,
                 "SRC is an adapter for this model, a folder or a GGUF; write it as an adapter, without merging it");
  table.add_text("mmproj", "FILE", options.mmproj,
                 "The GGUF for the vision tower: written beside a GGUF model, or read on the way to a folder");
  table.add_text("mmproj_type", "TYPE", options.mmproj_type,
                 "The type of the tower's matrices, such as F16 or Q8_0 (default: not quantized)");
  table.add_value("prune_layers", "N,N", options.prune_layers, parse_index_list,
                  "Remove these layers, counted from 0, and renumber the rest");
  table.add_switch("raw", options.raw,
                   "Move only the tensors, and do not translate a model between a Hugging Face folder and GGUF or SBS");
}

void add_output_rows(OptionTableBuilder& table, ConvertOptions& options) {
  table.group("Writing the output");
  table.add_text("to", "FORMAT", options.to, "The format, whatever DST ends in",
                 {"safetensors", "gguf", "sbs", "npz", "npy", "tiff"});
  table.add_value("max_shard_size", "SIZE", options.max_shard_size, parse_nonzero_size,
                  "Split the output into shards, for example of 5GB");
  table.add_switch("keep_split", options.keep_split, "Split the output as the source is split");
  table.add_switch("compress", options.compress, "Deflate the members of an NPZ");
  table.add_switch("allow_inexact", options.allow_inexact,
                   "Write the output even if it will hold or compute something else, and say what differs");
  table.add_switch("dry_run", options.dry_run, "Print what would be written, and write nothing");
  table.add_switch("report", options.report, "Print each tensor's error, worst first");
  table.add_switch("sync", options.sync, "Wait until the output is on the disk");
}

void add_cog_rows(OptionTableBuilder& table, CogOptions& cog) {
  table.group("Writing a Cloud-Optimized GeoTIFF");
  table.add_text("compression", "CODEC", cog.compression, "The codec (default: deflate)", {"deflate", "zstd", "none"});
  table.add_value("compression_level", "N", cog.compression_level, parse_count<uint32_t>,
                  "1 to 12 for deflate (default: 6), or 1 to 22 for zstd (default: 3)");
  table.add_value("predictor", "N", cog.predictor, parse_count<uint32_t>,
                  "1 for none, 2 (the default for integers) or 3 (the default for floats)");
  table.add_value("tile_size", "N", cog.tile_size, parse_count<uint32_t>, "A multiple of 16 (default: 512)");
  table.add_value("overviews", "N", cog.overviews, parse_count<uint32_t, 0>,
                  "The number of overviews (default: until the smallest fits in one tile)");
  table.add_value("resampling", "METHOD", cog.resampling, parse_resampling,
                  "How overviews are made (default: average, unless the pixels may be class labels)",
                  {"average", "nearest", "mode"});
  table.add_switch("bigtiff", cog.bigtiff, "Write BigTIFF even under 4 GiB");
}

}  // namespace

OptionTable option_table(ConvertOptions& options) {
  OptionTableBuilder table;
  add_type_rows(table, options);
  add_glob_rows(table, options);
  add_renaming_rows(table, "Renaming tensors", options);
  add_source_rows(table, options);
  table.add_switch("verify", options.verify, "Do not check the source's checksums");
  add_model_rows(table, options);
  add_metadata_rows(table, options);
  add_output_rows(table, options);
  add_cog_rows(table, options.cog);
  add_threads_row(table, options.threads);
  return table.finish();
}

OptionTable option_table(EditOptions& options) {
  OptionTableBuilder table;
  add_metadata_rows(table, options);
  table.group("Writing the file");
  table.add_switch("pad_header", options.pad_header,
                   "Add a key of spaces to a GGUF where that lets XFS or Btrfs share the tensors and copy nothing");
  table.add_switch("allow_inexact", options.allow_inexact,
                   "Make the edit even if the model will not load or will be misread, and say why");
  table.add_switch("dry_run", options.dry_run, "Print what would change, and write nothing");
  return table.finish();
}

OptionTable option_table(DiffOptions& options) {
  OptionTableBuilder table;
  table.group("Tolerances");
  table.add_value("atol", "X", options.atol, parse_tolerance,
                  "Two values differ if |a - b| > atol + rtol * |b| (default: 0)");
  table.add_value("rtol", "X", options.rtol, parse_tolerance, "The relative tolerance in that formula (default: 0)");
  add_glob_rows(table, options);
  add_renaming_rows(table, "Pairing the tensors of A with those of B", options);
  table.add_switch("raw", options.raw,
                   "Pair tensors by their stored names, and do not translate a Hugging Face model to GGUF or SBS");
  add_threads_row(table, options.threads);
  return table.finish();
}

OptionTable option_table(VerifyOptions& options) {
  OptionTableBuilder table;
  table.group("Checking");
  table.add_switch("finite", options.finite, "Count a NaN or an infinity as damage");
  add_glob_rows(table, options);
  add_threads_row(table, options.threads);
  return table.finish();
}

OptionTable option_table(ShowOptions& options) {
  OptionTableBuilder table;
  table.group("Drawing");
  table.add_text("png", "FILE", options.png, "Write a heat map, or a stretched preview of a raster");
  table.add_value("bands", "R,G,B", options.bands, parse_index_list,
                  "The three bands of a raster's preview, counted from 0, or one band for grey");
  add_threads_row(table, options.threads);
  return table.finish();
}

OptionTable option_table(OpenOptions& options) {
  OptionTableBuilder table;
  add_source_rows(table, options);
  table.add_switch("allow_inexact", options.allow_inexact, "Read a source even if its values may come out wrong");
  return table.finish();
}

OptionTable option_table(Limits& limits) {
  OptionTableBuilder table;
  const auto add_size = [&](std::string_view keyword, uint64_t& limit, std::string_view what) {
    table.add_value(keyword, "SIZE", limit, parse_nonzero_size,
                    fmt::format("{} (default: {})", what, format_size(limit)));
  };
  const auto add_count = [&](std::string_view keyword, uint64_t& limit, std::string_view what) {
    table.add_value(keyword, "N", limit, parse_count<uint64_t>, fmt::format("{} (default: {})", what, limit));
  };
  table.group("Limits on untrusted files");
  add_size("max_header_size", limits.max_header_size, "A JSON or NPY header, a zip directory, or a TIFF's tags");
  add_size("max_metadata_size", limits.max_metadata_size, "A GGUF's metadata, or a pickle");
  add_count("max_tensors", limits.max_tensors, "The number of tensors, or of an image's tiles");
  add_count("max_nesting", limits.max_nesting, "The depth of nested values");
  add_count("max_expansion", limits.max_expansion, "Output size over stored size, for output above 4 GiB");
  return table.finish();
}

std::string closest_match(std::string_view typed, const std::vector<std::string>& candidates) {
  if (typed.size() < 3) return {};  // One or two letters are close to too many names.
  const std::string word = lower_case(typed);
  NearestName nearest(word);
  for (const std::string& candidate : candidates) nearest.consider(candidate);
  if (nearest.distance() <= 1) return std::string(nearest.name());
  for (const std::string& candidate : candidates) {
    if (candidate.starts_with(word)) return candidate;
  }
  // Up to about a third of the letters may be wrong.
  return nearest.distance() <= (word.size() + 2) / 3 ? std::string(nearest.name()) : "";
}

std::vector<std::string> split_at_commas(std::string_view text) {
  std::vector<std::string> items;
  for (size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = text.find(',', start);
    items.emplace_back(text.substr(start, end - start));
  }
  return items;
}

}  // namespace ferry
