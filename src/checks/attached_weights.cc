#include "checks/attached_weights.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "tensor/strided.h"
#include "tensorferry/error.h"
#include "tensorferry/open.h"

namespace ferry {
namespace {

// In the order of preference.
constexpr std::string_view kWeightEndings[] = {".safetensors", ".bin", ".pt", ".pth", ".pkl"};

// Returns what the names of a file's tensors start with.
std::string tensor_prefix_of(const std::string& path) {
  const std::string stem = path.substr(0, path.rfind('.'));
  const bool is_module = stem.ends_with("/model") || stem.ends_with("/pytorch_model");
  return (is_module ? stem.substr(0, stem.rfind('/')) : stem) + '/';
}

// Returns nothing for a pickle whose values are not all tensors, since a pickle may hold any object.
std::optional<Archive> open_if_tensors(const std::shared_ptr<const Source>& source, bool is_pickle) try {
  Archive archive = open(source, {.parts = true});
  if (archive.tensors.empty() || std::ranges::any_of(archive.skipped, &Skipped::holds_values)) return std::nullopt;
  return archive;
} catch (const Error&) {
  if (!is_pickle) throw;
  return std::nullopt;
}

AttachedWeights open_weights(const Attachment& file, const std::string& prefix) {
  const std::shared_ptr<const Source> source = file.open();
  const bool is_pickle = !lower_case(file.name).ends_with(kWeightEndings[0]);
  const std::optional<Archive> archive = open_if_tensors(source, is_pickle);
  AttachedWeights weights{.file = file.name, .is_bytes = !archive};
  if (!archive) {
    weights.tensors.emplace_back(file.name, strided_data({source->size()}, DType::kU8, {plain_extent(source)}));
    return weights;
  }
  weights.holds_settings = is_pickle && !(archive->metadata.empty() && archive->skipped.empty());
  for (const Tensor& tensor : archive->tensors) weights.tensors.push_back(tensor.renamed(prefix + tensor.name()));
  return weights;
}

}  // namespace

std::vector<AttachedWeights> open_attached_weights(std::span<const Attachment> files) {
  std::map<std::string, const Attachment*> by_prefix;
  for (const std::string_view ending : kWeightEndings) {
    for (const Attachment& file : files) {
      const std::string name = lower_case(file.name);
      if (name.ends_with(ending) && name.find("tokenizer") == std::string::npos)
        by_prefix.try_emplace(tensor_prefix_of(file.name), &file);
    }
  }
  std::vector<AttachedWeights> opened;
  opened.reserve(by_prefix.size());
  for (const auto& [prefix, file] : by_prefix) opened.push_back(open_weights(*file, prefix));
  return opened;
}

}  // namespace ferry
