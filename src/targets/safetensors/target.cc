#include "targets/safetensors/target.h"

#include "transform/metadata_edits.h"

namespace ferry::safetensors {
namespace {

void finish(OutputContents& output, const TypeRequest& request, const Assignment* quantized) {
  if (quantized != nullptr) {
    for (const auto& [key, value] : quantized->keys) output.metadata.set(key, value);
    apply_edits(output.metadata, request.edits);  // The user's keys win.
  }
  // transformers expects the key "format" to name the framework of a folder's weights.
  if (request.to_folder && output.metadata.find("format") == nullptr) output.metadata.set("format", "pt");
}

}  // namespace

constexpr Target kTarget{.quantizer = &kQuantizer, .keep_parts = keep_parts, .finish = finish};

}  // namespace ferry::safetensors
