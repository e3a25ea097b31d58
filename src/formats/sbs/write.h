// The parts of writing an SBS file that a conversion and sbs::Writer share.
#pragma once

#include <array>

#include "formats/sbs/directory.h"
#include "formats/sbs/toc.h"

namespace ferry::sbs {

// Throws UnsupportedError if `count` tensors are none, or leave no room within kMostBlobs for the file's other blobs.
void check_blob_count(size_t count);

// Whether the first bytes look like those of a SentencePiece model.
bool is_sentencepiece(const Source& source);

// Returns the two blobs that follow the tensors: the config and the tokenizer. If `tokenizer` is null or empty, its
// blob holds kNoTokenizer. The config's `weight` becomes the narrowest type among `entries`, and a `num_layers` of 0 is
// filled in, since gemma.cpp checks both.
std::array<OutputTensor, 2> closing_blobs(ModelConfig config, std::span<const TocEntry> entries,
                                          const std::shared_ptr<const Source>& tokenizer);

// Returns the bytes after the end of the last blob in the current layout: the table of contents and the directory.
std::string current_ending(std::vector<Blob> blobs, std::span<const TocEntry> entries);

}  // namespace ferry::sbs
