#include "tensorferry/open.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "api/folder.h"
#include "api/formats.h"
#include "api/sbs_models.h"
#include "base/arithmetic.h"
#include "base/fail.h"
#include "base/limits.h"
#include "formats/coreml/coreml.h"
#include "formats/sbs/sbs.h"
#include "formats/tiff/tiff.h"
#include "io/paths.h"
#include "io/sources.h"
#include "schemes/fold.h"
#include "tensor/data.h"

namespace ferry {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCheckpointFormats[] = {"safetensors", "pytorch", "npz"};

// Files beside a TIFF from which GDAL would take georeferencing, tags or a mask.
std::vector<std::string> sidecars_of(const fs::path& path) {
  const std::string name = path.filename().string();
  const std::string stem = path.stem().string();
  std::vector<std::string> names{name + ".aux.xml", name + ".msk", stem + ".tfw",
                                 stem + ".TFW",     stem + ".wld", stem + ".prj"};
  std::erase_if(names, [&](const std::string& other) { return !path_exists(path.parent_path() / other); });
  return names;
}

// Opens one source and the parts that it names, and holds their sum to the limits.
class Opener {
 public:
  explicit Opener(const OpenOptions& options) : options_(options) {
    schemes::parse_override(options);  // A wrong call is reported ahead of a bad file.
  }

  Archive open_file(const std::string& path) {
    std::vector<std::shared_ptr<const Source>> cuts;
    for (const std::string& cut : find_cuts(path)) cuts.push_back(add_file(cut));
    const auto open_part = [&](const std::string& name) {
      const fs::path part = fs::path(path).parent_path() / name;
      if (!path_exists(part)) {
        fail<FormatError>("{}: the shard {} is missing; download it into the same folder", printable(path),
                          quote(name));
      }
      Archive archive = open_one({add_file(part.string()), options_, name, nullptr});
      part_tensors_ += archive.tensors.size();
      check_tensor_count(options_.limits, path, part_tensors_);
      return archive;
    };
    const auto source = cuts.size() == 1 ? cuts[0] : concatenate(cuts);
    const auto open_beside = [&](const std::string& name) { return add_member(fs::path(path).parent_path(), name); };
    const auto open_config = [&](std::string_view name) {
      const fs::path config = fs::path(path).parent_path() / name;
      return path_exists(config) && !is_folder(config) ? file_source(config.string()) : nullptr;
    };
    return open_whole({source, options_, fs::path(path).filename().string(), open_part, open_beside}, open_config);
  }

  Archive open_core_ml(const std::string& folder, const std::vector<std::string>& programs) {
    const auto open_member = [&](const std::string& name) { return add_member(folder, name); };
    const auto open_program = [&](const std::string& name) {
      std::shared_ptr<const Source> source = open_member(name);
      detect_format(*source, std::array{&coreml::kFormat});
      return source;
    };
    return held_to_limits(coreml::open_programs(folder, programs, open_member, open_program, options_), folder);
  }

  Archive open_source(const std::shared_ptr<const Source>& source) {
    stored_bytes_ = source->size();
    const auto refuse = [&](const std::string& name) -> std::shared_ptr<const Source> {
      fail_in<UnsupportedError>(*source, "it needs the file {} too, so open it by its path", quote(name));
    };
    return open_whole({source, options_, {}, [&](const std::string& name) { return open(refuse(name)); }, refuse},
                      [](std::string_view /*name*/) { return nullptr; });
  }

 private:
  std::shared_ptr<const Source> add_file(const std::string& path) {
    auto source = file_source(path);
    files_.push_back(fs::absolute(path).string());
    stored_bytes_ += source->size();
    return source;
  }

  std::shared_ptr<const Source> add_member(const fs::path& folder, const std::string& name) {
    const std::string path = (folder / name).string();
    if (!path_exists(path)) coreml::fail_as_missing(path);
    return add_file(path);
  }

  static Archive open_one(const OpenContext& context) {
    const Format& format = detect_format(*context.source);
    Archive archive = format.open(context);
    if (archive.format.empty()) archive.format = format.name;
    if (&format == &sbs::kFormat) restore_sbs_shapes(archive);
    return archive;
  }

  Archive open_whole(const OpenContext& context, const schemes::OpenBeside& open_config) {
    Archive archive = held_to_limits(open_one(context), context.source->name());
    if (!options_.parts && std::ranges::count(kCheckpointFormats, archive.format) != 0)
      schemes::fold(archive, open_config, context.source->name(), options_);
    return archive;
  }

  Archive held_to_limits(Archive archive, const std::string& name) const {
    uint64_t nbytes = 0;
    for (const Tensor& tensor : archive.tensors)
      nbytes = saturating_add(nbytes, tensor.data()->encoding().nbytes(tensor.size()));
    check_tensor_count(options_.limits, name, archive.tensors.size());
    check_expansion(options_.limits, name, stored_bytes_, nbytes);
    archive.files = files_;
    archive.stored_size = stored_bytes_;
    return archive;
  }

  const OpenOptions& options_;
  std::vector<std::string> files_;
  uint64_t stored_bytes_ = 0;
  uint64_t part_tensors_ = 0;
};

}  // namespace

Archive open(const std::string& path, const OpenOptions& options) {
  check_path(path);
  if (!is_folder(path)) {
    Archive archive = Opener(options).open_file(path);
    if (archive.format == tiff::kFormat.name) archive.unread_files = sidecars_of(path);
    return archive;
  }
  if (const std::vector<std::string> programs = coreml::find_programs(path, options.limits); !programs.empty())
    return Opener(options).open_core_ml(path, programs);
  Archive archive = Opener(options).open_file(find_weights(path));
  add_other_files(path, archive);
  return archive;
}

Archive open(const std::shared_ptr<const Source>& source, const OpenOptions& options) {
  if (!source) throw std::invalid_argument("the source is null");
  return Opener(options).open_source(source);
}

}  // namespace ferry
