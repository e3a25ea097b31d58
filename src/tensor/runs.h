// Reads any tensor as if it were a flat row-major array, from any thread and in any order, however it is stored.
#pragma once

#include "tensor/data.h"

namespace ferry {

// Returns a flat copy of the tensor, in memory if it is small and otherwise in a temporary file. The copy is made tile
// by tile, and the source's checksum is verified.
TensorDataPtr row_major_copy(const Tensor& tensor, const Poll& poll);

// Returns `data` unchanged if each element is a whole number of bytes, and otherwise its values decoded to f32.
TensorDataPtr plain_elements(const TensorDataPtr& data);

class RunReader {
 public:
  struct Options {
    // If true, quantized data is not decoded, and only whole blocks can be read.
    bool keeps_blocks = false;
    // If true, the caller reads the runs in order, so a sequential tensor needs no temporary file.
    bool in_order = false;
  };

  RunReader(const Tensor& tensor, const ReadContext& context) : RunReader(tensor, context, Options()) {}
  RunReader(const Tensor& tensor, const ReadContext& context, Options options);

  // The encoding of the elements that `read_elements` gives.
  Encoding encoding() const { return flat_->encoding(); }
  void read_elements(uint64_t first, uint64_t count, std::byte* out) const;
  void read_floats(uint64_t first, uint64_t count, float* out) const;
  void verify(const Poll& poll) const { reader_->verify(poll); }

 private:
  TensorDataPtr flat_;
  std::unique_ptr<TensorReader> reader_;
};

// Reads a box from `reader`, whose elements have the encoding `stored`, and converts it to `dtype`.
void read_as(TensorReader& reader, Encoding stored, const Box& box, DType dtype, std::byte* out);

inline void read_floats(TensorReader& reader, Encoding stored, const Box& box, float* out) {
  read_as(reader, stored, box, DType::kF32, reinterpret_cast<std::byte*>(out));
}

}  // namespace ferry
