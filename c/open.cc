// Opens archives from paths, memory and callbacks.
#include <tensorferry/open.h>

#include <mutex>

#include "callbacks.h"
#include "handles.h"

namespace ferry::c {
namespace {

class CallbackSource final : public Source {
 public:
  CallbackSource(const ferry_reader& reader, Loan loan)
      : reader_(reader), name_(reader.name != nullptr ? reader.name : "the reader"), loan_(std::move(loan)) {}

  std::string name() const override { return name_; }
  uint64_t size() const override { return reader_.size; }

  void read(uint64_t offset, std::span<std::byte> out) const override {
    if (out.empty()) return;
    std::unique_lock lock(mutex_, std::defer_lock);
    if ((reader_.flags & FERRY_READER_CONCURRENT) == 0) lock.lock();
    call_back("read", [&] { return reader_.read(reader_.user_data, offset, out.data(), out.size()); });
  }

 private:
  ferry_reader reader_;
  std::string name_;
  Loan loan_;
  mutable std::mutex mutex_;
};

Limits limits_from(const ferry_open_options& given) {
  Limits limits;
  if (given.max_header_size != 0) limits.max_header_size = given.max_header_size;
  if (given.max_metadata_size != 0) limits.max_metadata_size = given.max_metadata_size;
  if (given.max_tensors != 0) limits.max_tensors = given.max_tensors;
  if (given.max_nesting != 0) limits.max_nesting = given.max_nesting;
  if (given.max_expansion != 0) limits.max_expansion = given.max_expansion;
  return limits;
}

OpenOptions open_options_from(const ferry_open_options* theirs) {
  const ferry_open_options given = struct_from(theirs, "options");
  check_flags(given.flags, FERRY_OPEN_PARTS | FERRY_OPEN_READS_ALL | FERRY_OPEN_ALLOW_INEXACT | FERRY_OPEN_NO_VERIFY,
              "options");
  return {.limits = limits_from(given),
          .on_warning = warning_handler(given.on_warning, given.user_data),
          .poll = cancellation_poll(given.should_cancel, given.user_data),
          .parts = (given.flags & FERRY_OPEN_PARTS) != 0,
          .quantization_config = given.quantization_config != nullptr ? given.quantization_config : "",
          .reads_all = (given.flags & FERRY_OPEN_READS_ALL) != 0,
          .allow_inexact = (given.flags & FERRY_OPEN_ALLOW_INEXACT) != 0,
          .verify = (given.flags & FERRY_OPEN_NO_VERIFY) == 0};
}

ferry_archive* handle_of_opened(Archive archive) {
  Origins origins = {std::make_shared<const std::vector<std::string>>(archive.files)};
  return new ferry_archive{{}, std::move(archive), std::move(origins)};
}

}  // namespace
}  // namespace ferry::c

using namespace ferry::c;

ferry_status ferry_open(const char* path, const ferry_open_options* options, ferry_archive** archive,
                        ferry_error** error) {
  return guarded(error, [&] {
    ferry_archive*& opened = output(archive, "archive");
    opened = handle_of_opened(ferry::open(std::string(not_null(path, "path")), open_options_from(options)));
  });
}

ferry_status ferry_open_memory(const void* bytes, uint64_t size, ferry_release release, void* user_data,
                               const ferry_open_options* options, ferry_archive** archive, ferry_error** error) {
  return guarded(error, [&] {
    Loan loan(release, user_data);
    ferry_archive*& opened = output(archive, "archive");
    const auto source = ferry::memory_source(bytes_of(bytes, size, "bytes"), loan.share());
    opened = handle_of_opened(ferry::open(source, open_options_from(options)));
  });
}

ferry_status ferry_open_reader(const ferry_reader* reader, const ferry_open_options* options, ferry_archive** archive,
                               ferry_error** error) {
  return guarded(error, [&] {
    Loan loan = loan_of(reader);
    ferry_archive*& opened = output(archive, "archive");
    const ferry_reader given = struct_from(not_null(reader, "reader"), "reader");
    check_flags(given.flags, FERRY_READER_CONCURRENT, "reader");
    not_null(given.read, "reader->read");
    if (given.size > INT64_MAX) refuse("reader->size", "is larger than any file");
    const auto source = std::make_shared<const CallbackSource>(given, std::move(loan));
    opened = handle_of_opened(ferry::open(source, open_options_from(options)));
  });
}
