// The extension module, tensorferry._core. It only translates arguments and results. The public classes and functions
// are in the package's Python files.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <tensorferry/detail/options.h>
#include <tensorferry/tensorferry.h>

#include "gil.h"

namespace ferry::python {

namespace nb = nanobind;

struct SourceHandle {
  std::shared_ptr<const Source> source;
};

void bind_arrays(nb::module_& module);
void bind_sources(nb::module_& module);
void bind_jobs(nb::module_& module);
void bind_edit(nb::module_& module);
void bind_checks(nb::module_& module);
void bind_rasters(nb::module_& module);
void bind_sbs(nb::module_& module);

// Does what file_source does, for a descriptor of Python's. Each system has its own definition.
std::shared_ptr<const Source> descriptor_source(int descriptor, const std::string& name);

// Translates the library's exceptions to the classes in tensorferry._errors, or to Python's built-in ones.
void register_errors();

// Names and paths may hold any bytes. Bytes that are not UTF-8 become surrogate escapes in Python.
nb::str to_python(std::string_view text);
std::string text_from(nb::handle text);
std::vector<std::string> texts_from(nb::handle list);
nb::dict to_python(const std::vector<Skipped>& skipped);

nb::object value_to_python(const Value& value);
nb::dict to_python(const Metadata& metadata);
// `type` is a name that Value::type_name gives. The `value` of an array of arrays is a list of (type, value) pairs.
Value value_from(const std::string& type, nb::handle value);

nb::tuple to_python(const Shape& shape);
nb::list to_python(const std::vector<std::string>& texts);

// Sets the options of `table` from a dict of Python's keywords. Raises TypeError for a keyword that the table lacks.
void set_options(const OptionTable& table, const nb::dict& keywords);

template <class Options>
Options options_from(const nb::dict& keywords) {
  Options options;
  set_options(option_table(options), keywords);
  return options;
}

// Returns the truth value of an object's attribute.
inline bool is_set(nb::handle object, const char* name) { return static_cast<bool>(nb::bool_(object.attr(name))); }

template <class List, class Convert>
nb::list list_of(const List& items, Convert convert_item) {
  nb::list list;
  for (const auto& item : items) list.append(convert_item(item));
  return list;
}

// Runs `work` with the GIL released.
template <class Work>
auto without_gil(Work work) {
  const WithoutGil released;
  return work();
}

// Shares ownership of something whose destructor needs the GIL.
template <class T, class... Args>
std::shared_ptr<T> make_shared_with_gil(Args&&... args) {
  return {new T(std::forward<Args>(args)...), [](T* owned) {
            if (Py_IsInitialized() == 0) return;  // Python is shutting down, so the object is leaked on purpose.
            const WithGil gil;
            delete owned;
          }};
}

// A view of an object's memory, through the buffer protocol.
class Buffer {
 public:
  Buffer(nb::handle object, int flags) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw nb::python_error();
  }
  ~Buffer() { PyBuffer_Release(&view_); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  const Py_buffer& view() const { return view_; }

 private:
  Py_buffer view_ = {};
};

}  // namespace ferry::python
