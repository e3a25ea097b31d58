// A Layout is the plan of one output file. It is all that a format tells the engine.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "plan/options.h"
#include "tensor/pass.h"

namespace ferry {

// A tensor that is written as several tensors, such as a quantized layer's codes and scales. They go into one file.
struct MultipartTensor {
  Tensor source;
  Encoding encoding;
  // Returns the quantization error once the parts are written. It is null for parts that are only copied.
  std::function<Deviation()> deviation = {};
  // Makes the parts read the values of `source` from another tensor. It is null for parts that are only copied.
  std::function<void(Tensor same_values)> read_from = {};
};

struct OutputTensor {
  Tensor source;
  Encoding encoding;
  PassOptions pass_options = {};
  std::optional<Encoding> fallback_from = {};  // The requested type, if the rows did not fit its blocks.
  size_t source_shard = 0;
  std::shared_ptr<const MultipartTensor> part_of = {};
  // Whether this part of `part_of` can be read only after the first part has been written. For example, a layer's
  // scales are computed while its codes are written. Compressed output cannot have dependent parts.
  bool is_dependent = false;

  const std::string& name() const { return source.name(); }
  uint64_t nbytes() const { return encoding.nbytes(source.size()); }
  // Lists the byte ranges that writing this tensor will read. A dependent part lists none, because the first part of a
  // multipart tensor reads the source for all of the parts.
  void list_reads(ReadList& reads) const {
    if (!is_dependent) list_all_reads(*(part_of ? part_of->source : source).data(), reads);
  }
};

// Each returns all of `contents` as one tensor of u8. The second keeps a copy of the bytes.
OutputTensor bytes_tensor(std::string_view name, const std::shared_ptr<const Source>& contents);
OutputTensor bytes_tensor(std::string_view name, std::span<const std::byte> contents);

// Where a tensor's data lies in the file.
struct Placed {
  uint64_t offset = 0;
  uint64_t size = 0;  // The size after any compression.
  uint32_t crc = 0;   // The CRC-32 of the uncompressed data, if the layout asks for checksums.
  float scale = 1;
};

// The arguments of `Layout::pack`, for a format that arranges the values itself.
struct Packing {
  std::span<const Tensor> tensors;  // They have their output encodings, and any box is cheap to read on any thread.
  Sink& sink;
  unsigned threads;
  // The format calls this often, on the calling thread, with the share that is done, from 0 to 1. It may throw.
  std::function<void(double share)> on_progress;
};

// A file is: gap 0, tensor 0, gap 1, tensor 1, ..., and a last gap. The gaps hold the headers and the padding. They are
// written last, so they can record checksums and compressed sizes.
struct Layout {
  std::vector<OutputTensor> tensors;
  // Returns the size of the gap that starts at `offset`, before tensor `index`. For the last gap, this is a minimum.
  std::function<uint64_t(size_t index, uint64_t offset)> gap_size;
  // Returns the bytes that a gap starts with; zeros fill the rest. Only the last gap grows to fit its bytes. If this is
  // null, the gaps are not written.
  std::function<std::string(size_t index, std::span<const Placed> placed)> gap_bytes;
  bool checksums = false;
  // If set, this function compresses each piece of each tensor, and the results are stored end to end.
  std::function<std::string(std::span<const std::byte>)> compress;
  // If set, this function writes the whole file in place of the engine, and returns the file's size.
  std::function<uint64_t(const Packing&)> pack = {};

  // Computes every tensor's offset from the shapes, as if there were no compression. Checksums are left 0.
  std::vector<Placed> place() const;
  // Returns the size of the file without compression.
  uint64_t size() const;
  uint64_t data_size() const;
};

// Lays out a header and then the tensors. The header and each tensor are padded with zeros to a multiple of
// `alignment`.
Layout layout_with_header(std::string header, std::vector<OutputTensor> tensors = {}, uint64_t alignment = 1);

// Divides the tensors, in order, into at least one shard of at most `max_shard_size` bytes of data. A larger tensor
// gets a shard to itself. The parts of a multipart tensor must be neighbours, and stay together. With `keep_split`,
// each tensor goes into the shard that it had in the source.
std::vector<std::vector<OutputTensor>> split_into_shards(std::vector<OutputTensor> tensors, const PlanOptions& options);

// Returns "model-00001-of-00004.safetensors" for index 0.
std::string shard_name(std::string_view stem, uint64_t index, uint64_t count, std::string_view extension);

}  // namespace ferry
