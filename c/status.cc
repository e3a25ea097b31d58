// Turns exceptions into statuses and errors.
#include <tensorferry/error.h>

#include <iterator>
#include <new>
#include <system_error>

#include "handles.h"

struct ferry_error : ferry::c::Handle<ferry::c::Tag::kError> {
  ferry_status status;
  int32_t code;
  const char* message;
  // It holds the message, and is null in the one error that is static.
  ferry::c::Block storage;
};

namespace ferry::c {
namespace {

constexpr const char* kStatusNames[] = {
    "FERRY_OK",
    "FERRY_ERROR_FAILED",
    "FERRY_ERROR_ARGUMENT",
    "FERRY_ERROR_NOT_FOUND",
    "FERRY_ERROR_SYSTEM",
    "FERRY_ERROR_MEMORY",
    "FERRY_ERROR_FORMAT",
    "FERRY_ERROR_TRUNCATED",
    "FERRY_ERROR_UNSUPPORTED",
    "FERRY_ERROR_INEXACT",
    "FERRY_ERROR_LIMIT",
    "FERRY_ERROR_REMOTE",
    "FERRY_ERROR_DEVICE",
    "FERRY_ERROR_DEVICE_MEMORY",
    "FERRY_ERROR_CANCELLED",
    "FERRY_ERROR_CALLBACK",
    "FERRY_ERROR_INTERNAL",
};

// This error needs no memory, so it also stands in for any other that cannot be allocated.
ferry_error out_of_memory = {{}, FERRY_ERROR_MEMORY, 0, "there is not enough memory", nullptr};

struct Failure {
  ferry_status status;
  // It lives as long as the exception does.
  const char* message;
  int32_t code = 0;
};

Failure current_failure() noexcept {
  try {
    throw;
  } catch (const CallbackStop& stop) {
    return {stop.status, stop.message.c_str(), stop.code};
  } catch (const TruncatedError& error) {
    return {FERRY_ERROR_TRUNCATED, error.what()};
  } catch (const FormatError& error) {
    return {FERRY_ERROR_FORMAT, error.what()};
  } catch (const InexactError& error) {
    return {FERRY_ERROR_INEXACT, error.what()};
  } catch (const UnsupportedError& error) {
    return {FERRY_ERROR_UNSUPPORTED, error.what()};
  } catch (const LimitError& error) {
    return {FERRY_ERROR_LIMIT, error.what()};
  } catch (const RemoteError& error) {
    return {FERRY_ERROR_REMOTE, error.what(), error.status()};
  } catch (const DeviceMemoryError& error) {
    return {FERRY_ERROR_DEVICE_MEMORY, error.what()};
  } catch (const DeviceError& error) {
    return {FERRY_ERROR_DEVICE, error.what()};
  } catch (const Error& error) {
    return {FERRY_ERROR_FAILED, error.what()};
  } catch (const std::system_error& error) {
    const std::error_condition condition = error.code().default_error_condition();
    return {FERRY_ERROR_SYSTEM, error.what(), condition.category() == std::generic_category() ? condition.value() : 0};
  } catch (const std::invalid_argument& error) {
    return {FERRY_ERROR_ARGUMENT, error.what()};
  } catch (const std::out_of_range& error) {
    return {FERRY_ERROR_NOT_FOUND, error.what()};
  } catch (const std::bad_alloc&) {
    return {FERRY_ERROR_MEMORY, out_of_memory.message};
  } catch (const std::length_error&) {
    return {FERRY_ERROR_MEMORY, out_of_memory.message};
  } catch (const std::exception& error) {
    return {FERRY_ERROR_INTERNAL, error.what()};
  } catch (...) {
    return {FERRY_ERROR_INTERNAL, "an exception of an unknown type was thrown"};
  }
}

}  // namespace

ferry_status report_exception(ferry_error** error) noexcept {
  const Failure failure = current_failure();
  if (error == nullptr) return failure.status;
  try {
    Block storage = copy_to_block(failure.message);
    const char* message = storage.get();
    *error = new ferry_error{{}, failure.status, failure.code, message, std::move(storage)};
  } catch (const std::bad_alloc&) {
    *error = &out_of_memory;
  }
  return (*error)->status;
}

}  // namespace ferry::c

using namespace ferry::c;

const char* ferry_status_name(ferry_status status) {
  return status >= 0 && status < std::ssize(kStatusNames) ? kStatusNames[status] : "";
}

ferry_status ferry_error_status(const ferry_error* error) { return is_handle(error) ? error->status : 0; }
const char* ferry_error_message(const ferry_error* error) { return is_handle(error) ? error->message : ""; }
int32_t ferry_error_code(const ferry_error* error) { return is_handle(error) ? error->code : 0; }

void ferry_error_free(ferry_error* error) {
  if (error != &out_of_memory) free_handle(error);
}
