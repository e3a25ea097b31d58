// Encodings, which C programs give by name.
#pragma once

#include <tensorferry/tensor.h>

namespace ferry::c {

// Works as Encoding::parse does, but is quick for the usual name of a dtype, which each read of a row may bring.
Encoding encoding_from(const char* name, std::string_view argument);
DType dtype_from(const char* name, std::string_view argument);

// Returns the size of `count` values. Throws std::invalid_argument if they do not fill the blocks, or are too many.
uint64_t nbytes_of(Encoding encoding, uint64_t count);

// Every encoding is named by a string literal, so its name is static and has a terminator.
inline const char* name_of(Encoding encoding) { return encoding.name().data(); }

}  // namespace ferry::c
