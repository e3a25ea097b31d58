// The types that llama-quantize's command line takes, for `tensorferry quantize`. This header is not installed, and may
// change.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorferry/convert.h"

namespace ferry {

struct QuantizeType {
  std::string name;
  std::optional<unsigned> number;  // The value of general.file_type. COPY has none.
};

// Returns each name and alias. Of two with the same number, the first is the one that llama-quantize prefers.
std::vector<QuantizeType> quantize_types();

// Takes a name in any case, or a number, and returns the name that llama-quantize puts into its default output name.
// Returns an empty string for any other word.
std::string quantize_type_name(std::string_view word);

// Returns the name that `word` seems to misspell, or an empty string.
std::string quantize_type_like(std::string_view word);

// Returns the rules in a file for --tensor-type-file, which is given by its path or URL.
std::vector<TensorType> read_tensor_types(const std::string& path, const OpenOptions& options);

}  // namespace ferry
