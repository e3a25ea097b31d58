// `edit` is no conversion: it reads a file's header alone, makes a new header, and has the rest of the file follow it
// byte for byte. So it also keeps what tensorferry cannot write, such as unknown types and big-endian data.
#include "tensorferry/edit.h"

#include <algorithm>
#include <cctype>

#include "base/fail.h"
#include "convert/user_metadata.h"
#include "io/file_sink.h"
#include "io/paths.h"
#include "targets/editor.h"
#include "targets/target.h"
#include "targets/tiff/raster_output.h"
#include "tensorferry/detail/frontend.h"

namespace ferry {
namespace {

void check_edited_path(const std::string& path) {
  if (path.empty() || path == "-") fail<std::invalid_argument>("{} is not the path of a file", quote(path));
  if (is_url(path)) {
    fail<std::invalid_argument>("{} is a URL, and those are only read; `convert` writes a copy with the same options",
                                quote(without_secrets(path)));
  }
  check_path(path);
  if (is_folder(path)) {
    fail<UnsupportedError>("{} is a folder; `edit` takes one file, and `convert` writes a folder with the same options",
                           printable(path));
  }
}

const FormatRow& editable_format(const Source& source) {
  const std::span<const FormatRow> rows = all_formats();
  const FormatRow& row = *std::ranges::find(rows, &detect_format(source), &FormatRow::format);
  if (row.editor == nullptr) {
    fail_in<UnsupportedError>(
        source, "`edit` takes a GGUF or safetensors file, and not this {} file; `convert` takes the same options",
        row.format->name);
  }
  return row;
}

// Whether a file is named for its contents' hash, as in the stores of Hugging Face, Ollama, Git LFS and git-annex.
bool is_named_by_hash(std::string_view name) {
  if (name.starts_with("SHA256E-s") || name.starts_with("SHA256-s")) return true;
  if (name.starts_with("sha256-") || name.starts_with("sha256:")) name.remove_prefix(name.find_first_of("-:") + 1);
  return (name.size() == 40 || name.size() == 64) &&
         std::ranges::all_of(name, [](unsigned char c) { return std::isxdigit(c) != 0; });
}

void check_may_replace(const std::string& path, const OriginalFile& original, const WarningHandler& on_warning) {
  const std::string target = follow_links(path);
  if (is_named_by_hash(Place(target).file_name())) {
    fail<UnsupportedError>(
        "{} {} a cache's blob, which is named for the hash of its contents and must not change; `convert` writes a "
        "copy with the same options",
        printable(path), target == path ? "is" : "links to");
  }
  check_replaceable(path);
  if (const uint64_t links = original.link_count(); links > 1)
    warn(on_warning, "{} has {}, where the old metadata stays", printable(path),
         count_of(links - 1, "other hard link"));
}

// Returns the tensors of all files of a split model. The keys can be edited without the other files, though.
TensorList tensors_of_model(const std::string& path, const Archive& file, const Limits& limits) try {
  return file.metadata.contains("split.count") ? open(path, {.limits = limits, .parts = true}).tensors : file.tensors;
} catch (const Error&) {
  return file.tensors;
}

Metadata edited_keys(const std::string& path, const Archive& file, const FormatRow& row, const UserMetadata& user,
                     KeyEditor& editor, const StageOptions& options) {
  std::vector<MetadataEdit> edits = user.edits;
  if (row.target->type_edits != nullptr) row.target->type_edits(file.metadata, edits, options.on_warning);
  const TensorList tensors = tensors_of_model(path, file, options.limits);
  OutputContents output{{}, file.metadata};
  edits = editor.prepare(output.metadata, {row, std::move(edits), tensors});
  apply_edits(output.metadata, edits);
  describe_chosen_image(output, false, edits);  // A new coordinate system supersedes the keys of the old one.
  return std::move(output.metadata);
}

// Returns the changes and the new header. The file is closed again by then.
std::pair<EditReport, NewHead> plan_edit(const std::string& path, const UserMetadata& user,
                                         const EditOptions& options) {
  const StageOptions common{options.limits, options.on_warning, options.allow_inexact};
  const std::shared_ptr<const Source> source = file_source(path);
  const FormatRow& row = editable_format(*source);
  const OpenOptions opening{
      .limits = options.limits, .on_warning = options.on_warning, .allow_inexact = options.allow_inexact};
  const Archive file = row.format->open({source, opening, "", nullptr});

  KeyEditor editor(user, common);
  Metadata after = edited_keys(path, file, row, user, editor, common);
  NewHead head = row.editor->edit_header({path, *source, file.metadata, options.pad_header, common}, after);
  editor.warn_of_unmatched();
  EditReport report{std::string(row.format->name), changes_between(file.metadata, after), source->size()};
  return {std::move(report), std::move(head)};
}

}  // namespace

EditReport edit(const std::string& path, const EditOptions& options) {
  check_edited_path(path);
  const UserMetadata user = read_user_metadata(options);
  OriginalFile original(path);
  auto [report, head] = plan_edit(path, user, options);
  if (report.changes.empty()) return report;

  check_may_replace(path, original, options.on_warning);
  report.size = original.size_with(head);
  if (options.dry_run) return report;
  report.shared = original.replace_head(head, [&](uint64_t done, uint64_t total) {
    if (options.on_progress) options.on_progress({done, total});
  });
  return report;
}

}  // namespace ferry
