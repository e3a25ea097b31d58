// The functions that need no handle: facts about the library and the machine, and text to print.
#include <tensorferry/device.h>
#include <tensorferry/runtime.h>
#include <tensorferry/text.h>

#include "boundary.h"

using namespace ferry::c;

// The version is a string literal, so it is static and has a terminator.
const char* ferry_version(void) { return ferry::version().data(); }

int32_t ferry_cuda_device_count(void) {
  int32_t count = 0;
  guarded(nullptr, [&] { count = ferry::cuda_device_count(); });
  return count;
}

ferry_status ferry_printable(const char* text, int64_t length, char** printable, ferry_error** error) {
  return guarded(error, [&] {
    char*& escaped = output(printable, "printable");
    escaped = copy_to_block(ferry::printable(text_of(text, length, "text"))).release();
  });
}
