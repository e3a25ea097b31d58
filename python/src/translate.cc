// Converts text, metadata values, options and exceptions between C++ and Python.
#include <algorithm>
#include <system_error>

#include "bindings.h"

namespace ferry::python {
namespace {

template <class T>
constexpr bool kIsVector = false;
template <class T>
constexpr bool kIsVector<std::vector<T>> = true;

template <class T>
nb::object item_to_python(const T& item) {
  if constexpr (kIsVector<T>) {
    nb::list list;
    for (size_t i = 0; i < item.size(); ++i) list.append(item_to_python<typename T::value_type>(item[i]));
    return list;
  } else if constexpr (std::is_arithmetic_v<T>) {
    return nb::cast(item);
  } else if constexpr (std::is_same_v<T, Value>) {
    return value_to_python(item);
  } else {
    return to_python(item);
  }
}

template <class T>
T item_from(nb::handle item) {
  if constexpr (kIsVector<T>) {
    T list;
    for (const nb::handle inner : item) list.push_back(item_from<typename T::value_type>(inner));
    return list;
  } else if constexpr (std::is_same_v<T, Value>) {
    return value_from(nb::cast<std::string>(item[0]), nb::object(item[1]));
  } else if constexpr (std::is_same_v<T, std::string>) {
    return text_from(item);
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(nb::cast<double>(item));
  } else {
    return nb::cast<T>(item);
  }
}

template <size_t Index = 0>
Value typed_value(const std::string& type, nb::handle value) {
  if constexpr (Index == std::variant_size_v<Value::Variant>) {
    throw std::invalid_argument(type + " is not a metadata type");
  } else {
    using T = std::variant_alternative_t<Index, Value::Variant>;
    return Value(T()).type_name() == type ? Value(item_from<T>(value)) : typed_value<Index + 1>(type, value);
  }
}

void raise(PyObject* type, const std::exception& error) { PyErr_SetObject(type, to_python(error.what()).ptr()); }

void raise_own(const char* name, const std::exception& error) {
  raise(nb::module_::import_("tensorferry._errors").attr(name).ptr(), error);
}

// OSError picks its subclass, such as FileNotFoundError, from the error number.
void raise_system(const std::system_error& error) {
  PyErr_SetObject(PyExc_OSError,
                  nb::make_tuple(error.code().default_error_condition().value(), to_python(error.what())).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) try {
  std::rethrow_exception(thrown);
} catch (const TruncatedError& error) {
  raise_own("TruncatedError", error);
} catch (const FormatError& error) {
  raise_own("FormatError", error);
} catch (const InexactError& error) {
  raise_own("InexactError", error);
} catch (const UnsupportedError& error) {
  raise_own("UnsupportedError", error);
} catch (const LimitError& error) {
  raise_own("LimitError", error);
} catch (const DeviceMemoryError& error) {
  raise_own("DeviceMemoryError", error);
} catch (const DeviceError& error) {
  raise_own("DeviceError", error);
} catch (const RemoteError& error) {
  const nb::object make = nb::module_::import_("tensorferry._errors").attr("remote_error");
  const nb::object made = make(to_python(error.what()), error.status());
  PyErr_SetObject(made.type().ptr(), made.ptr());
} catch (const Error& error) {
  raise_own("Error", error);
} catch (const std::system_error& error) {
  raise_system(error);
} catch (const std::out_of_range& error) {
  raise(PyExc_KeyError, error);
}

void set_option(const OptionRow& row, nb::handle value) try {
  const nb::object as_texts = nb::module_::import_("tensorferry._arguments").attr("option_texts");
  for (const nb::handle item : as_texts(row.keyword, row.placeholder, row.is_repeatable, value)) {
    if (!row.add_pair || nb::isinstance<nb::str>(item)) {
      row.set(text_from(item));
    } else if (nb::len(item) == 2) {
      const auto as_path = nb::module_::import_("os").attr("fsdecode");
      row.add_pair(text_from(item[0]),
                   text_from(row.placeholder.ends_with("=FILE") ? as_path(item[1]) : nb::object(item[1])));
    } else {
      throw std::invalid_argument("an item is neither a pair nor two texts with = between them");
    }
  }
} catch (const std::invalid_argument& error) {
  throw std::invalid_argument(std::string(row.keyword) + ": " + error.what());
}

}  // namespace

void set_options(const OptionTable& table, const nb::dict& keywords) {
  for (const auto& [name, value] : keywords) {
    const std::string keyword = text_from(name);
    const auto row = std::ranges::find(table, keyword, &OptionRow::keyword);
    if (row == table.end()) throw nb::type_error(("there is no option " + keyword).c_str());
    if (row->enabled != nullptr) {
      *row->enabled = static_cast<bool>(nb::bool_(value));
    } else if (!value.is_none()) {
      set_option(*row, value);
    }
  }
}

// The module has a nanobind domain of its own, so the translator sees no other extension's exceptions.
void register_errors() { nb::register_exception_translator(translate); }

nb::str to_python(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

std::string text_from(nb::handle text) {
  if (!nb::isinstance<nb::str>(text))
    throw nb::type_error(nb::str("expected a str, not {}").format(nb::inst_name(text)).c_str());
  const auto encoded = nb::steal<nb::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  if (!encoded.is_valid()) throw nb::python_error();
  return {encoded.c_str(), encoded.size()};
}

std::vector<std::string> texts_from(nb::handle list) {
  std::vector<std::string> texts;
  for (const nb::handle text : list) texts.push_back(text_from(text));
  return texts;
}

nb::list to_python(const std::vector<std::string>& texts) {
  return list_of(texts, [](std::string_view text) { return to_python(text); });
}

nb::dict to_python(const std::vector<Skipped>& skipped) {
  nb::dict reasons;
  for (const Skipped& other : skipped) reasons[to_python(other.name)] = to_python(other.reason);
  return reasons;
}

nb::object value_to_python(const Value& value) {
  return std::visit([](const auto& item) { return item_to_python(item); }, value.variant());
}

nb::dict to_python(const Metadata& metadata) {
  nb::dict values;
  for (const auto& [key, value] : metadata) values[to_python(key)] = value_to_python(value);
  return values;
}

Value value_from(const std::string& type, nb::handle value) try {
  return typed_value(type, value);
} catch (const nb::cast_error&) {
  throw std::invalid_argument("the value does not fit the type " + type);
}

nb::tuple to_python(const Shape& shape) { return nb::tuple(nb::cast(shape)); }

}  // namespace ferry::python
