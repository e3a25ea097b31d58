// The parts of writing an SBS file that a conversion and sbs::Writer share.
#pragma once

#include <array>

#include "formats/sbs/directory.h"
#include "formats/sbs/toc.h"

namespace ferry::sbs {

// Throws UnsupportedError if `count` is 0, or more tensors than gemma.cpp can read beside its own blobs.
void check_blob_count(size_t count);

// Whether the first bytes look like those of a SentencePiece model.
bool is_sentencepiece(const Source& source);

// Returns the two blobs that follow the tensors: the config and the tokenizer, which may be null. The config gets the
// weight type and the number of layers, both of which gemma.cpp checks.
std::array<OutputTensor, 2> closing_blobs(ModelConfig config, std::span<const TocEntry> entries,
                                          const std::shared_ptr<const Source>& tokenizer);

// Returns the bytes after the end of the last blob in the current layout: the table of contents and the directory.
std::string current_ending(std::vector<Blob> blobs, std::span<const TocEntry> entries);

}  // namespace ferry::sbs
