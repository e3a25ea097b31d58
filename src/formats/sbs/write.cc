// Writes the current layout: the tensors, the config, the tokenizer and the table of contents. The table comes last
// because it holds the scales, which are chosen while the tensors are written.
#include "formats/sbs/write.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/fail.h"
#include "formats/sbs/config.h"
#include "io/sources.h"

namespace ferry::sbs {
namespace {

void warn_of_folds(std::span<const OutputTensor> tensors, std::span<const TocEntry> entries,
                   const WarningHandler& on_warning) {
  std::vector<std::string> rows;
  std::vector<std::string> folded;
  std::string example;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Shape& shape = tensors[i].source.shape();
    if (shape.size() != 2) (shape.size() < 2 ? rows : folded).push_back(tensors[i].name());
    if (shape.size() > 2 && example.empty())
      example = fmt::format("{} to {}", format_shape(shape), format_shape({entries[i].rows, entries[i].columns}));
  }
  if (!folded.empty()) {
    warn(on_warning, "sbs has two dimensions, so the first ones are folded into rows, as from {}, in {}", example,
         quote_some(folded));
  }
  if (!rows.empty())
    warn(on_warning, "sbs has two dimensions, so a vector or a scalar becomes one row, [1, n], in {}",
         quote_some(rows));
}

void warn_of_other_keys(const Metadata& metadata, const ModelConfig& config, const WarningHandler& on_warning) {
  const Metadata kept = to_metadata(config);
  std::vector<std::string> keys;
  for (const auto& [key, value] : metadata) {
    if (kept.find(key) == nullptr && key != kUnknownFieldsKey) keys.push_back(key);
  }
  if (!keys.empty())
    warn(on_warning, "sbs holds no metadata but gemma.cpp's config, so these keys are left out: {}", quote_some(keys));
}

}  // namespace

void check_blob_count(size_t count) {
  constexpr size_t kMostTensors = kMostBlobs - 4;
  if (count == 0) throw UnsupportedError("an SBS file needs at least one tensor");
  if (count > kMostTensors) {
    fail<UnsupportedError>("an SBS file holds at most {}, and there are {}", count_of(kMostTensors, "tensor"),
                           with_commas(count));
  }
}

// A SentencePiece model starts with its first piece, which is protobuf field 1 and has its text as its own field 1.
bool is_sentencepiece(const Source& source) {
  const std::string head = read_string(source, 0, std::min<uint64_t>(source.size(), 8));
  size_t end_of_length = 1;
  while (end_of_length < head.size() && static_cast<unsigned char>(head[end_of_length]) >= 128) ++end_of_length;
  return end_of_length + 1 < head.size() && head[0] == '\n' && head[end_of_length + 1] == '\n';
}

std::array<OutputTensor, 2> closing_blobs(ModelConfig config, std::span<const TocEntry> entries,
                                          const std::shared_ptr<const Source>& tokenizer) {
  config.weight = std::ranges::min(entries, {}, [](const TocEntry& entry) { return type_of(entry.type)->bits; }).type;
  if (config.num_layers == 0) config.num_layers = static_cast<uint32_t>(config.layer_configs.size());
  return {bytes_tensor(kConfigKey, bytes_of(config_bytes(config, FileLayout::kCurrent))),
          tokenizer && tokenizer->size() != 0 ? bytes_tensor(kTokenizerKey, tokenizer)
                                              : bytes_tensor(kTokenizerKey, bytes_of(kNoTokenizer))};
}

std::string current_ending(std::vector<Blob> blobs, std::span<const TocEntry> entries) {
  const uint64_t end = blobs.back().offset + blobs.back().size;
  const std::string toc = toc_bytes(entries);
  blobs.push_back({std::string(kTocKey), round_up(end, kBlobAlignment), toc.size()});
  return std::string(padding_for(end, kBlobAlignment), '\0') + toc + v2_ending(blobs);
}

std::vector<OutputFile> plan(PlanRequest request) {
  const WarningHandler& on_warning = request.options.on_warning;
  check_blob_count(request.tensors.size());
  std::vector<TocEntry> entries;
  for (const OutputTensor& tensor : request.tensors)
    entries.push_back(entry_for(tensor.source, tensor.encoding, kKeyBytes));
  const ModelConfig config = config_from_metadata(request.metadata);
  if (request.metadata.find(kUnknownFieldsKey) != nullptr)
    inexact(request.options, "the source's config has fields of a later gemma.cpp, which the output would lose");
  warn_of_folds(request.tensors, entries, on_warning);
  warn_of_other_keys(request.metadata, config, on_warning);
  const std::shared_ptr<const Source> tokenizer = request.embedded == nullptr ? nullptr : request.embedded->open();
  if (tokenizer && !is_sentencepiece(*tokenizer))
    inexact(Leniency{request.options.allow_inexact || config.model == Model::kUnknown, on_warning},
            "{} is not a SentencePiece model, which is all that gemma.cpp reads", quote(request.embedded->name));

  Layout layout;
  layout.tensors = std::move(request.tensors);
  for (OutputTensor& blob : closing_blobs(config, entries, tokenizer)) layout.tensors.push_back(std::move(blob));
  std::vector<Blob> blobs;
  for (const OutputTensor& tensor : layout.tensors) blobs.push_back({tensor.name()});

  layout.gap_size = [](size_t index, uint64_t offset) {
    return index == 0 ? kBlobAlignment : padding_for(offset, kBlobAlignment);
  };
  layout.gap_bytes = [entries, blobs](size_t index, std::span<const Placed> placed) {
    if (index < placed.size()) return index == 0 ? v2_start() : std::string();
    std::vector<TocEntry> scaled = entries;
    for (size_t i = 0; i < scaled.size(); ++i) scaled[i].scale = placed[i].scale;
    std::vector<Blob> written = blobs;
    for (size_t i = 0; i < written.size(); ++i) written[i] = {blobs[i].key, placed[i].offset, placed[i].size};
    return current_ending(std::move(written), scaled);
  };
  return {{request.stem + ".sbs", std::move(layout)}};
}

}  // namespace ferry::sbs
