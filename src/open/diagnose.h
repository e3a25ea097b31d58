// Messages for a source that cannot be opened, which say what it is instead or what the user may have meant.
#pragma once

#include <string>
#include <string_view>
#include <system_error>

#include "tensorferry/io.h"

namespace ferry {

// Whether `head` starts an ONNX model or a TensorFlow SavedModel. Both begin with the same fields as a Core ML model.
bool is_foreign_protobuf(std::string_view head);

// Throws an error that says what the source is, given its first bytes, when it is in none of our formats.
[[noreturn]] void fail_unrecognized(const Source& source, std::string_view head);

// Throws `error` again with a hint of hf://, if `path` does not exist and has the form "org/repo" of a repository on
// the Hugging Face Hub. Otherwise returns.
void suggest_hub_url(const std::string& path, const std::system_error& error);

}  // namespace ferry
