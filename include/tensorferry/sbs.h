/// Writing gemma.cpp's SBS files one tensor at a time. To convert a whole file, see convert.h.
///
///     ferry::sbs::Writer writer("model.sbs");
///     writer.insert(ferry::Tensor::from_vector("w", {4, 256}, values), ferry::sbs::Type::kSFP);
///     writer.finish(ferry::sbs::model_config(ferry::sbs::Model::kGemma2_2B));
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorferry/load.h"
#include "tensorferry/sbs_config.h"

namespace ferry::sbs {

/// As in gemma.cpp, kNoToc and kWithToc behave alike: the method that writes the file decides whether it has a table of
/// contents.
enum class CompressorMode : uint8_t {
  kTestOnly,  ///< `insert` only counts its tensor.
  kNoToc,
  kWithToc,
};

enum class FileLayout : uint8_t {
  kCurrent,
  /// The layout that gemma.cpp wrote and read from January to April 2025, with a type prefix on each key.
  kLegacy,
};

struct InsertOptions {
  /// The scale to record. The values are not divided by it, and must be in the type's range. If no scale is given, the
  /// writer picks one for a tensor with values beyond that range.
  std::optional<float> scale = {};
  /// Stores the shape [a, b, c] as `a` rows of b * c columns. By default it is a * b rows of `c` columns.
  bool cols_take_extra_dims = false;
};

/// Each tensor is encoded as it is inserted, so its memory may be reused at once, and is never changed. A call that
/// throws changes nothing, and a file appears whole or not at all. One thread may use a writer at a time.
class Writer {
 public:
  /// Streams to `path` in the current layout. End the file with `finish`. Tensor names may have up to 16 bytes.
  explicit Writer(const std::string& path, ReadOptions options = {});
  /// Collects the tensors in a nameless file in $TMPDIR. End with `write` or `write_with_config`, which may be called
  /// more than once. Tensor names may have up to 16 bytes, or 15 if a mode is given, which leaves room for the type
  /// prefix that the older layouts put on each key.
  explicit Writer(std::optional<CompressorMode> mode, ReadOptions options = {});
  Writer(Writer&&) noexcept;
  Writer& operator=(Writer&&) noexcept;
  ~Writer();

  /// The methods that write a file throw InexactError if the file cannot store a tensor's scale, or if gemma.cpp would
  /// ignore that scale. If `allow` is true, they only warn.
  void set_allow_inexact(bool allow);

  /// Throws Error if the tensor is empty, its name is too long or taken, or `type` cannot store one of its values.
  void insert(const Tensor& tensor, Type type, const InsertOptions& options = {});

  /// Inserts the tensor as a single row, with a scale of 1.
  void insert_row(const Tensor& tensor, Type type);
  void insert_sfp(const Tensor& tensor) { insert_row(tensor, Type::kSFP); }
  void insert_nuq(const Tensor& tensor) { insert_row(tensor, Type::kNUQ); }
  void insert_bf16(const Tensor& tensor) { insert_row(tensor, Type::kBF16); }
  void insert_float(const Tensor& tensor) { insert_row(tensor, Type::kF32); }

  /// Adds the scales of att_ein, qkv_ein, gating_ein and linear_w, layer by layer. The current layout moves them into
  /// its table of contents.
  void add_scales(std::span<const float> scales);
  /// Reads a SentencePiece model now, to store it in the file.
  void add_tokenizer(const std::string& path);

  /// Counts the blobs so far, including those that the last write added. With kTestOnly, it counts only the tensors.
  size_t debug_num_blobs_added() const;

  /// Writes the layout of 2024, which has no config, no shapes and no scales but those of `add_scales`.
  void write(const std::string& path);
  /// Writes the file with a config. In the current layout, a tensor that was inserted as one row gets the matrix shape
  /// that `config` implies for it, which gemma.cpp requires.
  void write_with_config(const std::string& path, const ModelConfig& config, FileLayout layout = FileLayout::kCurrent);
  /// Works as `write_with_config`, for a writer that was constructed with its path.
  void finish(const ModelConfig& config = {});

 private:
  class State;

  std::unique_ptr<State> state_;
};

/// Converts `count` values from the NUQ layout of before February 2025, in which the lookup tables of all groups come
/// before all indexes, to the encoding "nuq". Throws std::invalid_argument if `split` is not the size that those values
/// need.
std::vector<std::byte> interleave_nuq(std::span<const std::byte> split, uint64_t count);

}  // namespace ferry::sbs
