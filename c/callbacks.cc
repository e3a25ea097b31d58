#include "callbacks.h"

#include <fmt/core.h>
#include <tensorferry/text.h>

namespace ferry::c {

void call_back(std::string_view name, const std::function<int32_t()>& call) {
  int32_t code = 0;
  std::string fault;
  try {
    code = call();
    if (code == 0) return;
    fault = fmt::format("returned {}", code);
  } catch (const std::exception& error) {
    fault = "threw an exception: " + printable(error.what());
  } catch (...) {
    fault = "threw an exception";
  }
  throw CallbackStop{FERRY_ERROR_CALLBACK, code, fmt::format("the callback `{}` {}", name, fault)};
}

Loan::~Loan() {
  try {
    if (release_ != nullptr) release_(user_data_);
  } catch (...) {  // NOLINT(bugprone-empty-catch): freeing a handle has no way to fail.
  }
}

WarningHandler warning_handler(ferry_on_warning on_warning, void* user_data) {
  if (on_warning == nullptr) return {};
  return [=](const std::string& message) {
    call_back("on_warning", [&] {
      on_warning(user_data, message.c_str());
      return 0;
    });
  };
}

std::function<void()> cancellation_poll(ferry_should_cancel should_cancel, void* user_data) {
  if (should_cancel == nullptr) return {};
  return [=] {
    bool cancels = false;
    call_back("should_cancel", [&] {
      cancels = should_cancel(user_data) != 0;
      return 0;
    });
    if (cancels) throw CallbackStop{FERRY_ERROR_CANCELLED, 0, "the call was cancelled"};
  };
}

std::function<void(const Progress&)> progress_handler(ferry_on_progress on_progress, ferry_should_cancel should_cancel,
                                                      void* user_data) {
  if (on_progress == nullptr && should_cancel == nullptr) return {};
  return [=, poll = cancellation_poll(should_cancel, user_data)](const Progress& progress) {
    call_back("on_progress", [&] {
      if (on_progress != nullptr) on_progress(user_data, progress.done, progress.total);
      return 0;
    });
    if (poll) poll();
  };
}

ReadOptions read_options_from(const ferry_read_options* theirs) {
  const ferry_read_options given = struct_from(theirs, "options");
  check_flags(given.flags, FERRY_READ_NO_VERIFY | FERRY_READ_NO_GPU_DECODE | FERRY_READ_MAP, "options");
  ReadOptions options;
  options.threads = static_cast<unsigned>(std::min<uint64_t>(given.threads, UINT32_MAX));
  options.on_warning = warning_handler(given.on_warning, given.user_data);
  options.on_progress = progress_handler(given.on_progress, given.should_cancel, given.user_data);
  if (given.device != nullptr) options.device = Device::parse(given.device);
  if (given.stream != nullptr) options.stream = static_cast<CudaStream>(given.stream);
  options.gpu_decode = (given.flags & FERRY_READ_NO_GPU_DECODE) == 0;
  options.verify = (given.flags & FERRY_READ_NO_VERIFY) == 0;
  return options;
}

}  // namespace ferry::c
