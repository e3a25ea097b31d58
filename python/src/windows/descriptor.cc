// A file descriptor belongs to one C runtime, which for Python may be another than the extension's. So a file passes
// between them as its handle.
#include "../bindings.h"

#include <fcntl.h>
#include <io.h>
#include <windows.h>

#include <system_error>

static_assert(SIZEOF_VOID_P == sizeof(void*), "Python's headers need MS_WIN64 to be defined");

namespace ferry::python {

std::shared_ptr<const Source> descriptor_source(int descriptor, const std::string& name) {
  const auto handle = nb::cast<intptr_t>(nb::module_::import_("msvcrt").attr("get_osfhandle")(descriptor));
  HANDLE process = GetCurrentProcess();
  HANDLE copy = nullptr;
  const bool is_copied =
      DuplicateHandle(process, reinterpret_cast<HANDLE>(handle), process, &copy, 0, FALSE, DUPLICATE_SAME_ACCESS) != 0;
  const int own = is_copied ? _open_osfhandle(reinterpret_cast<intptr_t>(copy), _O_RDONLY) : -1;
  if (own < 0) {
    if (is_copied) CloseHandle(copy);
    throw std::system_error(EMFILE, std::generic_category(), printable(name));
  }
  const std::unique_ptr<const int, void (*)(const int*)> closer(&own, [](const int* open) { _close(*open); });
  return file_source(own, name);
}

}  // namespace ferry::python
