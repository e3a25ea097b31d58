#include "encodings.h"

#include <fmt/core.h>

#include "boundary.h"

namespace ferry::c {

Encoding encoding_from(const char* name, std::string_view argument) {
  const std::string_view text = not_null(name, argument);
  for (const DType dtype : {DType::kF32, DType::kF16, DType::kBF16}) {
    if (text == dtype_name(dtype)) return dtype;
  }
  return Encoding::parse(text);
}

DType dtype_from(const char* name, std::string_view argument) {
  const Encoding encoding = encoding_from(name, argument);
  if (encoding.is_quantized()) refuse(argument, fmt::format("is the block type {}, and not a dtype", encoding.name()));
  return encoding.dtype();
}

uint64_t nbytes_of(Encoding encoding, uint64_t count) {
  if (count / encoding.block_values() >= uint64_t{INT64_MAX} / encoding.block_bytes())
    throw std::invalid_argument(fmt::format("{} values of {} are too many", count, encoding.name()));
  // A type that may end in a short block gives that block a size.
  const uint64_t rest = count % encoding.block_values();
  if (rest != 0 && encoding.nbytes(rest) == 0) {
    throw std::invalid_argument(
        fmt::format("{} values do not fill {}'s blocks of {}", count, encoding.name(), encoding.block_values()));
  }
  return encoding.nbytes(count);
}

}  // namespace ferry::c

using namespace ferry::c;

ferry_status ferry_encoding_get_info(const char* encoding, ferry_encoding_info* info, ferry_error** error) {
  return guarded(error, [&] {
    fill_struct(info, [&] {
      const ferry::Encoding found = encoding_from(encoding, "encoding");
      return ferry_encoding_info{.struct_size = 0,
                                 .name = name_of(found),
                                 .dtype = name_of(found.dtype()),
                                 .block_values = found.block_values(),
                                 .block_bytes = found.block_bytes(),
                                 .ggml_type = found.ggml_type().value_or(-1),
                                 .is_quantized = found.is_quantized() ? 1 : 0};
    });
  });
}

ferry_status ferry_encoding_nbytes(const char* encoding, uint64_t count, uint64_t* nbytes, ferry_error** error) {
  return guarded(error, [&] {
    uint64_t& size = output(nbytes, "nbytes");
    size = nbytes_of(encoding_from(encoding, "encoding"), count);
  });
}
