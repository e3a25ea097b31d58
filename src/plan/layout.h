// The plan of one output file: all that a format tells the engine.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tensor/pass.h"
#include "tensorferry/convert.h"

namespace ferry {

// A tensor that is written as several parts, which all go into one file.
struct MultipartTensor {
  Tensor source;
  Encoding encoding;
  // Once the parts are written, and if they were measured.
  std::function<Deviation()> deviation = {};
};

struct OutputTensor {
  Tensor source;
  Encoding encoding;
  PassOptions pass_options = {};
  std::optional<Encoding> fallback_from = {};  // The type that its rows do not fit.
  size_t source_shard = 0;
  std::shared_ptr<const MultipartTensor> part_of = {};
  // If so, it can be read only after the one part of its whole that does not follow. Not for compressed output.
  bool is_dependent = false;

  const std::string& name() const { return source.name(); }
  uint64_t nbytes() const { return encoding.nbytes(source.size()); }
  // A whole is read for the part that does not follow.
  void list_reads(ReadList& reads) const {
    if (!is_dependent) list_all_reads(*(part_of ? part_of->source : source).data(), reads);
  }
};

// All of `contents`, copied as one tensor of bytes.
OutputTensor bytes_tensor(std::string_view name, const std::shared_ptr<const Source>& contents);
// The same, of a copy that it keeps.
OutputTensor bytes_tensor(std::string_view name, std::span<const std::byte> contents);

// Where a tensor's data went.
struct Placed {
  uint64_t offset = 0;
  uint64_t size = 0;  // As stored, so after any compression.
  uint32_t crc = 0;   // Of the data before compression, if the layout asks for checksums.
  float scale = 1;
};

// What a format that arranges the values itself works with.
struct Packing {
  std::span<const Tensor> tensors;  // In their output encodings. Any box of them is cheap to read, on any thread.
  Sink& sink;
  unsigned threads;
  // Takes the share that is done, from 0 to 1, often and on the calling thread. It throws to stop the job.
  std::function<void(double share)> on_progress;
};

// A file is: gap 0, tensor 0, gap 1, tensor 1, ..., and a last gap. The gaps hold the headers and the padding. They are
// written last, so they can tell of checksums and compressed sizes.
struct Layout {
  std::vector<OutputTensor> tensors;
  // The size of the gap before tensor `index`, which starts at `offset`. For the last gap, the least size.
  std::function<uint64_t(size_t index, uint64_t offset)> gap_size;
  // What a gap starts with; the rest of it is zeros. Only the last gap grows to fit. If null, the gaps
  // are not written.
  std::function<std::string(size_t index, std::span<const Placed> placed)> gap_bytes;
  bool checksums = false;
  // If set, each piece of each tensor goes through this, and the results are stored end to end.
  std::function<std::string(std::span<const std::byte>)> compress;
  // If set, it writes the whole file in place of the engine, and returns its size.
  std::function<uint64_t(const Packing&)> pack = {};

  // Without compression, every offset follows from the shapes. Checksums are left 0.
  std::vector<Placed> place() const;
  // The size of the file, without compression.
  uint64_t size() const;
  uint64_t data_size() const;
};

// A header that is known in advance, then the tensors. Each of them is padded with zeros to a multiple of `alignment`.
Layout layout_with_header(std::string header, std::vector<OutputTensor> tensors = {}, uint64_t alignment = 1);

// Runs of consecutive tensors of at most `max_shard_size` bytes of data each; a larger tensor is a run by itself. The
// parts of a whole, which have to be neighbours, count as one tensor. With `keep_split`, the tensors of each of the
// source's shards instead. There is always at least one run.
std::vector<std::vector<OutputTensor>> split_into_shards(std::vector<OutputTensor> tensors,
                                                         const ConvertOptions& options);

// "model-00001-of-00004.safetensors" for index 0.
std::string shard_name(std::string_view stem, uint64_t index, uint64_t count, std::string_view extension);

}  // namespace ferry
