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

/// As in gemma.cpp, the last two are alike: the function that writes decides whether there is a table of contents.
enum class CompressorMode : uint8_t {
  kTestOnly,  ///< `insert` only counts its tensor.
  kNoToc,
  kWithToc,
};

enum class FileLayout : uint8_t {
  kCurrent,
  /// What gemma.cpp wrote and read from January to April 2025, with a type prefix on each key.
  kLegacy,
};

struct InsertOptions {
  /// Recorded as it is: the values are not divided by it, and must be in the type's range. If it is empty, values
  /// beyond that range get a scale.
  std::optional<float> scale = {};
  /// Folds [a, b, c] to a rows of b * c. By default it is a * b rows of c.
  bool cols_take_extra_dims = false;
};

/// Each tensor is encoded as it is inserted, so its memory may be reused at once, and is never changed. A call that
/// throws changes nothing, and a file appears whole or not at all. One thread may use a writer at a time.
class Writer {
 public:
  /// Streams to `path` in the current layout; end with `finish`. Names have up to 16 bytes.
  explicit Writer(const std::string& path, ReadOptions options = {});
  /// Collects the tensors in a nameless file in $TMPDIR; end with `write` or `write_with_config`, which may be called
  /// again. Names have up to 15 bytes with a mode, which leaves room for a prefix, and up to 16 without.
  explicit Writer(std::optional<CompressorMode> mode, ReadOptions options = {});
  Writer(Writer&&) noexcept;
  Writer& operator=(Writer&&) noexcept;
  ~Writer();

  /// The calls that write throw InexactError if the file would lose a scale, or gemma.cpp would ignore one. With this
  /// set, they only warn.
  void set_allow_inexact(bool allow);

  /// Throws Error, naming the tensor, if it is empty, its name is too long or taken, or `type` cannot store a value.
  void insert(const Tensor& tensor, Type type, const InsertOptions& options = {});

  /// One row, with a scale of 1.
  void insert_row(const Tensor& tensor, Type type);
  void insert_sfp(const Tensor& tensor) { insert_row(tensor, Type::kSFP); }
  void insert_nuq(const Tensor& tensor) { insert_row(tensor, Type::kNUQ); }
  void insert_bf16(const Tensor& tensor) { insert_row(tensor, Type::kBF16); }
  void insert_float(const Tensor& tensor) { insert_row(tensor, Type::kF32); }

  /// The scales of att_ein, qkv_ein, gating_ein and linear_w, layer by layer. The current layout moves them into its
  /// table of contents.
  void add_scales(std::span<const float> scales);
  /// The path of a SentencePiece model, which is read now.
  void add_tokenizer(const std::string& path);

  /// The blobs so far, with those that the last write added. With kTestOnly, the tensors alone.
  size_t debug_num_blobs_added() const;

  /// Writes the layout of 2024, which has no config, no shapes and no scales but those of `add_scales`.
  void write(const std::string& path);
  /// In the current layout, a row that `config` knows as a matrix gets that shape, which gemma.cpp insists on.
  void write_with_config(const std::string& path, const ModelConfig& config, FileLayout layout = FileLayout::kCurrent);
  /// The same, for a writer that was given its path.
  void finish(const ModelConfig& config = {});

 private:
  class State;

  std::unique_ptr<State> state_;
};

/// Rearranges `count` values of NUQ from the layout of before February 2025, in which all tables come first, into the
/// encoding "nuq". Throws std::invalid_argument if `split` has another size than they need.
std::vector<std::byte> interleave_nuq(std::span<const std::byte> split, uint64_t count);

}  // namespace ferry::sbs
