// Python's file descriptors are the system's own.
#include "../bindings.h"

namespace ferry::python {

std::shared_ptr<const Source> descriptor_source(int descriptor, const std::string& name) {
  return file_source(descriptor, name);
}

}  // namespace ferry::python
