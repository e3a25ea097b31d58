#include "convert/destination.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/names.h"
#include "base/text.h"
#include "io/paths.h"
#include "models/diffusion/diffusion.h"
#include "open/folder.h"
#include "tensor/archive_details.h"
#include "tensorferry/detail/frontend.h"

namespace ferry {
namespace {

bool is_shard_of(std::string_view name, std::string_view stem, const Format& format) {
  return name.starts_with(stem) &&
         glob_matches(fmt::format("{}.{}", kShardNumbers, format.name), name.substr(stem.size()));
}

bool is_file(const std::string& path) { return Place(path).is_file(); }

}  // namespace

void add_origins(Archive& archive, const std::vector<std::string>& paths) {
  std::vector<std::string>& origins = edit_details(archive).origins;
  origins.insert(origins.end(), paths.begin(), paths.end());
}

std::string_view folder_stem(const Archive& source, bool may_translate) {
  constexpr std::pair<std::string_view, std::string_view> kStems[] = {
      {"adapter_model.", "adapter_model"},
      {"consolidated.", "consolidated"},
      {"diffusion_pytorch_model.", "diffusion_pytorch_model"},
      {"open_clip_model.", "open_clip_model"},
      {"open_clip_pytorch_model.", "open_clip_model"},
  };
  if (may_translate && diffusion::has_diffusers_form(source)) return "diffusion_pytorch_model";
  if (source.files.empty() || source.attachments.empty()) return "model";
  const std::string name = file_name_of(source.files[0]);
  for (const auto& [start, stem] : kStems) {
    if (name.starts_with(start)) return stem;
  }
  return "model";
}

bool may_have_shards(std::string_view stem) { return stem != "adapter_model" && stem != "open_clip_model"; }

std::string real_path(const std::string& path) { return canonical_path(follow_links(path)); }

std::vector<std::string> missing_folders(std::span<const std::string> folders) {
  std::vector<std::string> missing;
  for (const std::string& folder : folders) {
    if (is_folder(folder)) continue;
    if (!path_status(folder, Links::kKeep).error)
      fail_system(make_error_code(std::errc::not_a_directory), "write to", folder);
    if (missing.empty() || !folder.starts_with(missing.back() + '/')) check_replaceable(folder);
    missing.push_back(folder);
  }
  return missing;
}

ProtectedFiles inputs_of(const Archive& source, const Archive& original, std::span<const std::string> option_files) {
  ProtectedFiles inputs;
  inputs.add(option_files, "an input of this job");
  inputs.add(source.files, "the source");
  if (source.files.empty()) return inputs;
  for (const Attachment& attachment : original.attachments)
    inputs.add(std::array{join_path(folder_of(source.files[0]), attachment.name)}, "part of the source");
  return inputs;
}

Superseded superseded_by(std::span<const Report::File> output, const std::string& destination, const std::string& stem,
                         const Format& format, const ProtectedFiles& inputs) {
  const std::string folder = parent_path(destination);
  Superseded old;
  if (format.sidecars != nullptr) {
    for (const std::string& path : format.sidecars(destination)) {
      const auto is_same = [&](const std::string& other) { return same_file(other, path); };
      if (is_file(path) && !inputs.has(path) && std::ranges::none_of(old.overriding, is_same))
        old.overriding.push_back(path);
    }
  }
  if (!format.shards) return old;

  // An earlier output of the same name must be removed, whether it was one file or a set of shards: transformers
  // prefers a single file to an index of shards, and other loaders prefer the index, or load every file in the folder.
  std::unordered_set<std::string> written;
  for (const Report::File& file : output) written.insert(file_name_of(file.path));
  const bool has_shards = written.size() > 1;
  if (has_shards && is_file(destination)) old.replaced.push_back(destination);
  const std::string index = join_path(folder, fmt::format("{}.{}.index.json", stem, format.name));
  if (!has_shards && !(is_file(index) && destination + ".index.json" == index)) return old;

  std::vector<std::string> old_set;
  if (!has_shards) old_set.push_back(index);
  for (const std::string& name : list_folder(folder_of(destination))) {
    if (is_shard_of(name, stem, format) && !written.contains(name) && is_file(join_path(folder, name)))
      old_set.push_back(join_path(folder, name));
  }
  if (std::ranges::none_of(old_set, [&](const std::string& path) { return inputs.has(path); }))
    old.replaced.insert(old.replaced.end(), old_set.begin(), old_set.end());
  return old;
}

Privacy::Privacy(const Archive& source) {
  for (const auto* files : {&source.files, &details_of(source).origins}) {
    for (const std::string& file : *files) weights_ |= is_url(file) ? 0 : withheld_from_copy_of(file);
  }
  if (!source.files.empty() && !is_url(source.files[0]) && !source.attachments.empty())
    folder_ = folder_of(source.files[0]);
}

Withheld Privacy::of_attachment(const std::string& name) const {
  if (folder_.empty() || !is_file(join_path(folder_, name))) return weights_;
  Withheld withheld = 0;
  for (std::string path = name; path.size() > root_length(path); path = parent_path(path))
    withheld |= withheld_from_copy_of(join_path(folder_, path));
  return withheld;
}

Withheld Privacy::of_folder() const { return folder_.empty() ? 0 : withheld_from_copy_of(folder_); }

}  // namespace ferry
