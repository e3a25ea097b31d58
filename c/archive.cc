// Lists an archive's tensors, skipped items and attachments, and adds tensors to it.
#include <fmt/core.h>
#include <tensorferry/describe.h>
#include <tensorferry/text.h>

#include <algorithm>

#include "handles.h"

using namespace ferry::c;

ferry_status ferry_archive_new(ferry_archive** archive, ferry_error** error) {
  return guarded(error, [&] {
    ferry_archive*& made = output(archive, "archive");
    made = new ferry_archive();
  });
}

void ferry_archive_free(ferry_archive* archive) { free_handle(archive); }

const char* ferry_archive_format(const ferry_archive* archive) {
  return is_handle(archive) ? archive->archive.format.c_str() : "";
}

ferry_status ferry_archive_to_json(const ferry_archive* archive, char** json, ferry_error** error) {
  return guarded(error, [&] {
    char*& text = output(json, "json");
    text = copy_to_block(ferry::describe_json(checked(archive, "archive").archive)).release();
  });
}

uint64_t ferry_archive_tensor_count(const ferry_archive* archive) {
  return is_handle(archive) ? archive->archive.tensors.size() : 0;
}

ferry_status ferry_archive_tensor_at(const ferry_archive* archive, uint64_t index, ferry_tensor** tensor,
                                     ferry_error** error) {
  return guarded(error, [&] {
    ferry_tensor*& found = output(tensor, "tensor");
    const ferry_archive& source = checked(archive, "archive");
    found = new ferry_tensor(item_at(source.archive.tensors, index), source.origins);
  });
}

ferry_status ferry_archive_find_tensor(const ferry_archive* archive, const char* name, int64_t name_length,
                                       ferry_tensor** tensor, ferry_error** error) {
  return guarded(error, [&] {
    ferry_tensor*& found = output(tensor, "tensor");
    const ferry::Archive& contents = checked(archive, "archive").archive;
    const std::string_view wanted = text_of(name, name_length, "name");
    if (error == nullptr && contents.tensors.find(wanted) == nullptr) throw std::out_of_range("");
    found = new ferry_tensor(contents.at(wanted), archive->origins);
  });
}

ferry_status ferry_archive_add_tensor(ferry_archive* archive, const ferry_tensor* tensor, ferry_error** error) {
  return guarded(error, [&] {
    const ferry_tensor& added = checked(tensor, "tensor");
    checked(archive, "archive").archive.tensors.add(added.tensor);
    archive->origins.insert(added.origins.begin(), added.origins.end());
  });
}

uint64_t ferry_archive_skipped_count(const ferry_archive* archive) {
  return is_handle(archive) ? archive->archive.skipped.size() : 0;
}

ferry_status ferry_archive_skipped_at(const ferry_archive* archive, uint64_t index, ferry_skipped_info* info,
                                      ferry_error** error) {
  return guarded(error, [&] {
    fill_struct(info, [&] {
      const ferry::Skipped& item = item_at(checked(archive, "archive").archive.skipped, index);
      return ferry_skipped_info{.struct_size = 0,
                                .name = item.name.c_str(),
                                .name_length = std::ssize(item.name),
                                .reason = item.reason.c_str(),
                                .holds_values = item.holds_values ? 1 : 0};
    });
  });
}

uint64_t ferry_archive_attachment_count(const ferry_archive* archive) {
  return is_handle(archive) ? archive->archive.attachments.size() : 0;
}

ferry_status ferry_archive_attachment_at(const ferry_archive* archive, uint64_t index, const char** name,
                                         ferry_error** error) {
  return guarded(error, [&] {
    const char*& found = output(name, "name");
    found = item_at(checked(archive, "archive").archive.attachments, index).name.c_str();
  });
}

ferry_status ferry_archive_read_attachment(const ferry_archive* archive, const char* name, char** contents,
                                           uint64_t* size, ferry_error** error) {
  return guarded(error, [&] {
    clear(contents, size);
    not_null(contents, "contents");
    not_null(size, "size");
    const auto& attachments = checked(archive, "archive").archive.attachments;
    const auto found = std::ranges::find(attachments, not_null(name, "name"), &ferry::Attachment::name);
    if (found == attachments.end())
      throw std::out_of_range(fmt::format("there is no attachment named \"{}\"", ferry::printable(name)));
    const std::shared_ptr<const ferry::Source> source = found->open();
    Block block = new_block(source->size());
    source->read(0, buffer_of(block.get(), source->size(), "contents"));
    *size = source->size();
    *contents = block.release();
  });
}
