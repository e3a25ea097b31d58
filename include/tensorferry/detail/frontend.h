// What the command line and the Python package share with the library. It is not installed, and may change.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorferry/encoding.h"

struct DLManagedTensorVersioned;
struct DLManagedTensor;

namespace ferry {

struct Archive;
struct Report;
class Tensor;

// Whether `open` takes it for something other than a path of the file system.
bool is_url(std::string_view path);

// A URL without its password and its query, which may be a signature. A path stays as it is.
std::string without_secrets(std::string_view path);

// "75 tensors, 88.1 MB", and if any is quantized, ", 4.95 bits per weight".
std::string describe_totals(const Report& report);

// "40 tensors from q4_k to q5_0, 8 tensors from q6_k to q8_0". Empty if there are none.
std::string describe_fallbacks(const Report& report);

// Returns the names that --quantize takes for "gguf", "safetensors" or "sbs", without their aliases.
std::vector<std::string> quantize_names(std::string_view format);

// The dtype that `load` gives a tensor.
DType loaded_dtype(const Tensor& tensor, std::optional<DType> dtype);

// Throws InexactError if the globs select a tensor that is listed as skipped, and that `load` would so leave out.
void refuse_partial_load(const Archive& archive, const std::vector<std::string>& include,
                         const std::vector<std::string>& exclude);

// Tells that the archive's tensors are read from those files. An output is as private as they are, and removes none.
void add_origins(Archive& archive, const std::vector<std::string>& paths);

// Calls the deleter, for a holder that does not include DLPack's header.
void release_dlpack(DLManagedTensorVersioned* managed) noexcept;
void release_dlpack(DLManagedTensor* managed) noexcept;

}  // namespace ferry
