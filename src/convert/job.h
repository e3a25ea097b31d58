// A Job is ConvertOptions after checking, divided into a part for each stage. Nothing changes a Job once it is made.
#pragma once

#include "convert/user_metadata.h"
#include "open/formats.h"
#include "targets/target.h"
#include "transform/renaming.h"

namespace ferry {

// In all of these structs, a member with no comment means what it means in ConvertOptions.

struct SourceOptions : OpenOptions {
  std::string lora;
  std::string mmproj;
  std::string base;
  bool raw;
  // Whether a file counts as a model's weights depends on the tensors that these globs select.
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  bool sets_architecture;  // --metadata sets general.architecture, so the model needs no config.json.
};

struct TransformOptions : StageOptions {
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  Renaming renaming;
  bool may_strip;           // The job may strip a prefix from the tensors' names.
  bool casts;               // --dtype is given.
  bool may_keep_parts;      // The output can hold quantized layers as they are stored, and no option changes a type.
  bool rounds_merged_once;  // Weights with a merged adapter stay f32, because a later stage rounds them.
  bool checks_model;        // Tensors or the count of layers may change, and neither --raw nor --parts is given.
  std::vector<uint32_t> prune_layers;
};

struct TranslateOptions : StageOptions {
  UserMetadata metadata;
  std::vector<std::string> later_keys;  // The keys with which a later stage may label the output's types.
  bool checks_keys;                     // Changed keys must fit the tensors, as neither --raw nor --parts is given.
  bool checks_model;                    // As in TransformOptions.
  bool keep_split;
  bool may_keep_parts;  // As in TransformOptions.
  bool writes_mmproj;
  std::optional<DType> dtype;  // For the Dense modules, which a folder keeps in files of their own.
};

struct WriteOptions : StageOptions {
  unsigned threads;
  bool verify;
  bool report;
  bool dry_run;
  bool sync;
  std::function<void(const Progress&)> on_progress;
  std::vector<std::string> input_files;  // The files that options name, which the output must not replace.
};

struct Job {
  const FormatRow& format;
  std::string destination;  // Empty for a Sink.

  SourceOptions source;
  TransformOptions transform;
  TranslateOptions translate;
  TypeOptions types;
  PlanOptions plan;
  WriteOptions write;
  std::optional<TypeOptions> mmproj_types;  // Set if the job writes an mmproj, whose path is `source.mmproj`.

  bool to_folder() const { return destination.ends_with('/'); }
};

// Throws std::invalid_argument for whatever is wrong with the options, before any source is opened. It reads the files
// of --metadata-file and --chat-template.
Job check_job(const ConvertOptions& options, const std::string& destination);

// Throws std::invalid_argument unless `destination` is a local path.
void check_output_path(const std::string& destination);

}  // namespace ferry
