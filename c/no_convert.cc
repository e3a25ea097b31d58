// Stands in for convert.cc in the small library, so that a program links to either library.
#include <tensorferry/error.h>

#include "boundary.h"

namespace ferry::c {
namespace {

template <class... T>
ferry_status refuse_conversion(ferry_error** error, T*... outputs) {
  clear(outputs...);
  return guarded(error, [] {
    throw UnsupportedError("this is the small library (TENSORFERRY_SMALL), which cannot convert or write files");
  });
}

}  // namespace
}  // namespace ferry::c

using namespace ferry::c;

ferry_status ferry_convert_settings(char** json, ferry_error** error) { return refuse_conversion(error, json); }

ferry_status ferry_convert(const char* /*source*/, const char* /*destination*/,
                           const ferry_convert_options* /*options*/, char** report, ferry_error** error) {
  return refuse_conversion(error, report);
}

ferry_status ferry_archive_write(const ferry_archive* /*archive*/, const char* /*destination*/,
                                 const ferry_convert_options* /*options*/, char** report, ferry_error** error) {
  return refuse_conversion(error, report);
}

ferry_status ferry_archive_write_memory(const ferry_archive* /*archive*/, const ferry_convert_options* /*options*/,
                                        void** bytes, uint64_t* size, char** report, ferry_error** error) {
  return refuse_conversion(error, bytes, size, report);
}

ferry_status ferry_archive_write_to(const ferry_archive* /*archive*/, const ferry_writer* /*writer*/,
                                    const ferry_convert_options* /*options*/, char** report, ferry_error** error) {
  return refuse_conversion(error, report);
}
