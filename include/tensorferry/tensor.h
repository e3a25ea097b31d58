/// Lazy tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorferry/encoding.h"
#include "tensorferry/io.h"

namespace ferry {

/// The dimensions in row-major order, outermost first, in every format. A scalar has none.
using Shape = std::vector<uint64_t>;

/// The elements from `start[i]` up to `start[i] + shape[i]` along each axis i.
struct Box {
  Shape start;
  Shape shape;
};

/// The `count` indexes start, start + step, ... along one axis.
struct Range {
  uint64_t start = 0;
  uint64_t count = 0;
  int64_t step = 1;
};

/// How a layer of a quantized checkpoint is stored, beyond what the name of its encoding says.
struct Scheme {
  /// The number of bits in each code.
  uint32_t bits = 0;
  /// How many values of an output channel share a scale. With GPTQ's act-order, those values are not neighbours.
  uint64_t group_size = 0;
  /// A summary to print, such as "4-bit, groups of 128, v2, act-order".
  std::string description;
};

class TensorData;

/// A name, a shape, an encoding and a way to get the values. No value is read until it is asked for.
///
/// A Tensor is immutable, cheap to copy and safe to use from several threads. It keeps its file open, so it may outlive
/// its Archive.
class Tensor {
 public:
  /// A row-major tensor stored at `offset` in `source`. Throws std::invalid_argument if it does not fit there.
  Tensor(std::string name, Encoding encoding, Shape shape, std::shared_ptr<const Source> source, uint64_t offset = 0);

  /// A tensor that owns `values`, which are in row-major order.
  template <class T>
  // NOLINTNEXTLINE(performance-unnecessary-value-param): they are moved, which clang-tidy misses in a template.
  static Tensor from_vector(std::string name, Shape shape, std::vector<T> values) {
    const auto owner = std::make_shared<const std::vector<T>>(std::move(values));
    return from_bytes(std::move(name), dtype_of<T>(), std::move(shape), std::as_bytes(std::span(*owner)), owner);
  }

  /// A tensor over exactly `bytes`, which are borrowed as by `memory_source`.
  static Tensor from_bytes(std::string name, Encoding encoding, Shape shape, std::span<const std::byte> bytes,
                           std::shared_ptr<const void> owner = {});

  /// A tensor over borrowed elements. Element (i, j, ...) is at `first + i * strides[0] + j * strides[1] + ...`.
  /// Strides are in bytes, and may be 0 or negative. An empty `strides` means row-major. Nothing needs alignment.
  static Tensor from_strided(std::string name, DType dtype, Shape shape, const void* first,
                             std::vector<int64_t> strides, std::shared_ptr<const void> owner = {});

  /// Joins tensors along `axis`, lazily. They must agree in every other dimension. The result keeps their encoding if
  /// they share one and its blocks stay whole. Throws std::invalid_argument if they cannot be joined.
  static Tensor concatenate(std::string name, const std::vector<Tensor>& parts, size_t axis = 0);

  const std::string& name() const { return name_; }
  const Shape& shape() const;
  Encoding encoding() const;
  DType dtype() const { return encoding().dtype(); }
  /// The number of elements.
  uint64_t size() const;
  /// The size in bytes, in the tensor's encoding and before any compression by its container. A weight that is stored
  /// in several parts, such as a palette and its indexes, has the size of all its parts, and can be read only as
  /// decoded values.
  uint64_t nbytes() const;

  /// The factor by which reading multiplies the stored values. It is 1 except in SBS files.
  float scale() const;

  /// The result is empty unless the tensor is a layer of a quantized checkpoint that can be decoded.
  std::optional<Scheme> scheme() const;

  /// The same as `encoding().ggml_type()`.
  std::optional<int> ggml_type() const { return encoding().ggml_type(); }

  /// Where the tensor's `nbytes()` bytes start in `file()`. It is empty unless they lie there in one run, row-major,
  /// little-endian and uncompressed, so that a program can read or map them itself.
  std::optional<uint64_t> file_offset() const;
  /// The path or URL of the file, or of the shard, that `file_offset()` counts in. It is "" if there is no such offset.
  std::string file() const;

  Tensor renamed(std::string name) const { return {std::move(name), data_}; }

  /// Returns a lazy slice, which reads and decodes only what it needs. Axes after the last range are taken whole. The
  /// slice has the encoding f32 if it cuts through quantized blocks, or if the tensor has a scale. Throws
  /// std::invalid_argument if a range is out of bounds.
  Tensor slice(std::vector<Range> ranges) const;

  /// Returns the same elements, in row-major order, under another shape. If the new rows cut through quantized blocks,
  /// the result has the encoding f32. Throws std::invalid_argument if `shape` has another number of elements.
  Tensor reshape(Shape shape) const;

  /// Writes every element to `out`, row-major, in the encoding `as`, and checks the container's checksum if it has one.
  ///
  /// `out` must hold exactly `as.nbytes(size())`, and needs no alignment. Pass `encoding()` to get the stored values,
  /// to which `scale()` is not applied. Floats round to nearest even. Returns how many overflowed to infinity (or to
  /// the largest value, in a type that has no infinity). A value that an integer or quantized encoding cannot hold
  /// throws Error, and damaged data FormatError; both leave `out` unspecified. Runs on the calling thread.
  uint64_t read(Encoding as, std::span<std::byte> out) const;

  /// Does the same for `box`, which must fall on the block boundaries of both encodings (but any box of nuq and sbs_i8
  /// can be decoded). The first read of a zip member reads all of it to check its checksum, unless the archive was
  /// opened without `verify`. Later reads take only what `box` needs, and in a compressed member all bytes before it.
  uint64_t read(const Box& box, Encoding as, std::span<std::byte> out) const;

  /// Returns every element, cast to T.
  template <class T>
  std::vector<T> to_vector() const {
    std::vector<T> values(size());
    read(dtype_of<T>(), std::as_writable_bytes(std::span(values)));
    return values;
  }

  /// For the library's own use.
  Tensor(std::string name, std::shared_ptr<const TensorData> data) : name_(std::move(name)), data_(std::move(data)) {}
  const std::shared_ptr<const TensorData>& data() const { return data_; }

 private:
  std::string name_;
  std::shared_ptr<const TensorData> data_;
};

}  // namespace ferry
