#include "open/open.h"

#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/limits.h"
#include "io/paths.h"
#include "io/sources.h"
#include "models/native/slices.h"
#include "open/diagnose.h"
#include "open/fingerprint.h"
#include "open/folder.h"
#include "open/formats.h"
#include "remote/locate.h"
#include "schemes/fold.h"
#include "tensor/archive_details.h"
#include "tensor/data.h"

namespace ferry {
namespace {

// Opens one source and any other files that it names, such as shards, and checks their total against the limits.
class Opener {
 public:
  explicit Opener(const OpenOptions& options) : options_(options) {
    schemes::parse_override(options);  // Rejects a bad --quantization-config before any file is read.
    versions_.add(options.parts, options.quantization_config);
  }

  Archive open_file(const Place& file, const ModelFolder& model) {
    const Place folder = file.parent();
    std::vector<std::shared_ptr<const Source>> pieces;
    for (const Place& piece : find_file_pieces(file)) pieces.push_back(add_file(piece));
    const auto open_part = [&](const std::string& name) {
      if (const Place part = folder / name; part.is_local() && !path_exists(part.name())) {
        fail<FormatError>("{}: the shard {} is missing; download it into the same folder", printable(file.name()),
                          quote(name));
      }
      Archive archive = open_one({add_file(folder / name), options_, name, nullptr});
      part_tensors_ += archive.tensors.size();
      check_tensor_count(options_.limits, file.name(), part_tensors_);
      return archive;
    };
    const auto source = pieces.size() == 1 ? pieces[0] : concatenate(pieces);
    const auto open_beside = [&](const std::string& name) { return add_member(folder / name); };
    const auto expect_parts = [&](const std::vector<std::string>& names) { folder.expect(names); };
    const auto open_config = [&](std::string_view name) -> std::shared_ptr<const Source> {
      if (!(folder / name).is_file()) return nullptr;
      const bool is_models = name == kConfigFile && (folder / name).full_name() == (model.place / name).full_name();
      return with_version_noted(is_models ? model.open_config() : (folder / name).open());
    };
    return open_whole({source, options_, file.file_name(), open_part, open_beside, expect_parts, file}, open_config);
  }

  // Opens the slices of a model-parallel run as one archive of whole tensors.
  Archive open_slices(std::span<const Place> files, const ModelFolder& model) {
    const Config params = models::native::read_params(
        *with_version_noted((model.place / models::native::kParamsFile).open()), options_.limits);
    std::optional<Archive> first;
    std::vector<TensorList> slices;
    for (const Place& file : files) {
      Archive slice = open_one({add_file(file), options_, file.file_name(), nullptr});
      part_tensors_ += slice.tensors.size();
      check_tensor_count(options_.limits, model.place.name(), part_tensors_);
      slices.push_back(with_sizes_checked(slice, file.name()).tensors);
      if (!first) first = std::move(slice);
    }
    first->tensors = models::native::joined_slices(slices, params, model.place.name());
    return versioned(with_sizes_checked(std::move(*first), model.place.name()));
  }

  // Opens a folder that is itself in one of the formats, such as a Core ML package. Returns nothing for any other
  // folder.
  std::optional<Archive> open_folder(const Place& folder) {
    const auto open_member = [&](const std::string& name) { return add_member(folder / name); };
    for (const FormatRow& row : all_formats()) {
      const auto open_probed = [&](const std::string& name) {
        std::shared_ptr<const Source> source = open_member(name);
        detect_format(*source, {&row, 1});
        return source;
      };
      if (row.format->open_folder == nullptr) continue;
      if (std::optional<Archive> archive = row.format->open_folder({folder, options_, open_member, open_probed})) {
        archive->format = row.format->name;
        return versioned(with_sizes_checked(std::move(*archive), folder.name()));
      }
    }
    return std::nullopt;
  }

  Archive open_source(const std::shared_ptr<const Source>& source) {
    stored_bytes_ = with_version_noted(source)->size();
    const auto refuse = [&](const std::string& name) -> std::shared_ptr<const Source> {
      fail_in<UnsupportedError>(*source, "it needs the file {} too, so open it by its path", quote(name));
    };
    OpenContext context{source, options_, {}, [&](const std::string& name) { return open(refuse(name)); }, refuse};
    if (const auto file = place_of(*source); file && detect_format(*source).sidecars != nullptr) {
      files_.push_back(file->full_name());
      context.open_file = [this, folder = file->parent()](const std::string& name) { return add_file(folder / name); };
      context.place = file;
    }
    return open_whole(context, [](std::string_view /*name*/) { return nullptr; });
  }

 private:
  std::shared_ptr<const Source> with_version_noted(std::shared_ptr<const Source> source) {
    versions_.add_version(source->version());
    return source;
  }

  std::shared_ptr<const Source> add_file(const Place& file) {
    auto source = with_version_noted(file.open());
    files_.push_back(file.full_name());
    stored_bytes_ += source->size();
    return source;
  }

  std::shared_ptr<const Source> add_member(const Place& file) {
    if (file.is_local() && !path_exists(file.name())) fail_as_missing(file.name());
    return add_file(file);
  }

  static Archive open_one(const OpenContext& context) {
    const Format& format = detect_format(*context.source);
    Archive archive = format.open(context);
    if (archive.format.empty()) archive.format = format.name;
    return archive;
  }

  Archive open_whole(const OpenContext& context, const schemes::OpenBeside& open_config) {
    Archive archive = with_sizes_checked(open_one(context), context.source->name());
    const FormatRow& row = row_of(archive);
    if (row.after_open != nullptr) row.after_open(archive);
    if (row.is_checkpoint && !options_.parts) schemes::fold(archive, open_config, context.source->name(), options_);
    return versioned(std::move(archive));
  }

  Archive versioned(Archive archive) const {
    if (versions_.is_certain()) archive.version = versions_.text();
    return archive;
  }

  Archive with_sizes_checked(Archive archive, const std::string& name) const {
    uint64_t nbytes = 0;
    for (const Tensor& tensor : archive.tensors)
      nbytes = saturating_add(nbytes, tensor.data()->encoding().nbytes(tensor.size()));
    check_tensor_count(options_.limits, name, archive.tensors.size());
    check_expansion(options_.limits, name, stored_bytes_, nbytes);
    archive.files = files_;
    edit_details(archive).stored_size = stored_bytes_;
    return archive;
  }

  const OpenOptions& options_;
  std::vector<std::string> files_;
  Fingerprint versions_;
  uint64_t stored_bytes_ = 0;
  uint64_t part_tensors_ = 0;
};

}  // namespace

std::optional<Place> place_of(const Source& source) {
  const std::string path = source.name();
  if (source.is_remote() || source.version().empty() || !is_regular_file(path)) return std::nullopt;
  return file_source(path)->version() == source.version() ? std::optional(Place(path)) : std::nullopt;
}

Archive open_place(const Place& place, const OpenOptions& options) {
  Opener opener(options);
  if (!place.is_folder()) return opener.open_file(place, {place.parent(), options.limits});
  if (!place.is_local()) place.list();  // The listing is cached, and saves most later requests for single files.
  if (std::optional<Archive> archive = opener.open_folder(place)) return std::move(*archive);
  const ModelFolder folder(place, options.limits);
  const std::vector<Place> files = find_slices(folder, find_weights(folder));
  Archive archive = files.size() == 1 ? opener.open_file(files[0], folder) : opener.open_slices(files, folder);
  add_other_files(folder, archive);
  return archive;
}

Archive open(const std::string& path, const OpenOptions& options) try {
  const PollScope scope(options.poll);
  const Place place = remote::locate(path, options);
  Archive archive = open_place(place, options);
  archive.skipped.insert(archive.skipped.end(), place.skipped.begin(), place.skipped.end());
  return archive;
} catch (const std::system_error& error) {
  suggest_hub_url(path, error);
  throw;
}

Archive open(const std::shared_ptr<const Source>& source, const OpenOptions& options) {
  if (!source) throw std::invalid_argument("the source is null");
  const PollScope scope(options.poll);
  return Opener(options).open_source(source);
}

}  // namespace ferry
