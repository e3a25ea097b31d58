// What the plan of a conversion and the Writer share.
#pragma once

#include <array>

#include "formats/sbs/directory.h"
#include "formats/sbs/toc.h"

namespace ferry::sbs {

// Throws UnsupportedError unless gemma.cpp reads a file of so many tensors, beside the blobs of its own.
void check_blob_count(size_t count);

// Going by its first bytes.
bool is_sentencepiece(const Source& source);

// What follows the tensors in the current layout: the config, with the weight type and the count of layers that
// gemma.cpp checks, and the tokenizer, which may be null.
std::array<OutputTensor, 2> closing_blobs(ModelConfig config, std::span<const TocEntry> entries,
                                          const std::shared_ptr<const Source>& tokenizer);

// All that follows `blobs` in a file of the current layout, from the end of the last: the table, and the directory.
std::string current_ending(std::vector<Blob> blobs, std::span<const TocEntry> entries);

}  // namespace ferry::sbs
