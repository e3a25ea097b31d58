// Library functions that only the command line and Python call. This header is not installed, and may change.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorferry/encoding.h"
#include "tensorferry/open.h"

struct DLManagedTensorVersioned;
struct DLManagedTensor;

namespace ferry {

struct Archive;
struct Report;
class Tensor;

// Whether `open` treats `path` as a URL or an Ollama name, and not as a path in the file system.
bool is_url(std::string_view path);

// Removes a URL's password, and its query, which may be a signature. A local path is returned unchanged.
std::string without_secrets(std::string_view path);

// Returns a text such as "75 tensors, 88.1 MB", followed by ", 4.95 bits per weight" if any tensor is quantized.
std::string describe_totals(const Report& report);

// Returns a text such as "40 tensors from q4_k to q5_0, 8 tensors from q6_k to q8_0", or "" if no tensor fell back.
std::string describe_fallbacks(const Report& report);

// Returns the names that --quantize takes for "gguf", "safetensors" or "sbs", without their aliases.
std::vector<std::string> quantize_names(std::string_view format);

// Returns the dtype that `load` gives a tensor.
DType loaded_dtype(const Tensor& tensor, std::optional<DType> dtype);

// Throws InexactError if `include` and `exclude` select a tensor that the archive lists as skipped, since `load` would
// leave that tensor out. It also refuses a model's folder that holds an adapter.
void refuse_partial_load(const Archive& archive, const std::vector<std::string>& include,
                         const std::vector<std::string>& exclude, bool allow_inexact, const WarningHandler& on_warning);

// Records that the archive's tensors are read from the files `paths`. An output made from the archive then gets file
// permissions as strict as theirs, and writing it removes none of those files.
void add_origins(Archive& archive, const std::vector<std::string>& paths);

// Calls the DLPack struct's deleter, for code that does not include DLPack's header.
void release_dlpack(DLManagedTensorVersioned* managed) noexcept;
void release_dlpack(DLManagedTensor* managed) noexcept;

}  // namespace ferry
