// ferry.Array, and tensors made from other libraries' arrays.
#include <tensorferry/detail/frontend.h>
#include <tensorferry/detail/torch_names.h>
#include <cstring>

#include "callbacks.h"

namespace ferry::python {
namespace {

using namespace nb::literals;

// A capsule's name before and after a consumer has taken its tensor.
template <class Managed>
constexpr const char* kFreshName = std::is_same_v<Managed, DLManagedTensor> ? "dltensor" : "dltensor_versioned";
template <class Managed>
constexpr const char* kUsedName =
    std::is_same_v<Managed, DLManagedTensor> ? "used_dltensor" : "used_dltensor_versioned";

template <class Managed>
Managed* unconsumed(PyObject* capsule) {
  const char* name = kFreshName<Managed>;
  return PyCapsule_IsValid(capsule, name) != 0 ? static_cast<Managed*>(PyCapsule_GetPointer(capsule, name)) : nullptr;
}

// Wraps `managed` in a capsule that frees it, unless a consumer takes ownership by renaming the capsule.
template <class Managed>
nb::object make_capsule(Managed* managed) {
  PyObject* capsule =
      PyCapsule_New(managed, kFreshName<Managed>, [](PyObject* self) { release_dlpack(unconsumed<Managed>(self)); });
  if (capsule != nullptr) return nb::steal(capsule);
  release_dlpack(managed);
  throw nb::python_error();
}

// Passes ownership of the capsule's tensor, versioned or legacy, to `take`.
template <class Take>
auto consume(nb::handle capsule, Take take) {
  const auto take_over = [&]<class Managed>(Managed* managed) {
    PyCapsule_SetName(capsule.ptr(), kUsedName<Managed>);
    return take(managed);
  };
  if (auto* managed = unconsumed<DLManagedTensorVersioned>(capsule.ptr())) return take_over(managed);
  if (auto* managed = unconsumed<DLManagedTensor>(capsule.ptr())) return take_over(managed);
  throw nb::value_error("this is not a DLPack capsule, or it was already used");
}

std::pair<int, int> dlpack_device(Device device) { return {device.is_cpu() ? 1 : 2, device.index}; }

Device device_from_dlpack(nb::handle pair) {
  const auto [type, index] = std::pair(nb::int_(pair[0]), nb::cast<int>(pair[1]));
  if (type.equal(nb::int_(1)) && index == 0) return {};
  if (type.equal(nb::int_(2)) && cuda_device_count() > index && index >= 0) return Device::cuda(index);
  throw nb::buffer_error("the array can go only to the CPU, DLPack's device (1, 0), or to a CUDA device that exists");
}

// Returns the stream on which the consumer will use the array, or nothing if the consumer synchronizes by itself.
std::optional<CudaStream> consumer_stream(nb::handle stream, Device device) {
  if (stream.is_none()) return CudaStream();
  if (stream.equal(nb::int_(-1))) return std::nullopt;
  if (device.is_cpu()) throw nb::buffer_error("an array on the CPU takes no stream");
  if (!nb::isinstance<nb::int_>(stream) || stream <= nb::int_(0))
    throw nb::buffer_error("stream must be None, -1, 1 for the default stream, 2 for the thread's, or a handle");
  return stream_from(stream);
}

// Implements __dlpack__. It raises BufferError and never TypeError, since a consumer takes a TypeError to mean that the
// producer predates DLPack 1.0, and retries with fewer arguments.
nb::object export_dlpack(const Array& array, nb::handle stream, nb::handle max_version, nb::handle dl_device,
                         nb::handle copy) {
  const Device device = dl_device.is_none() ? array.device() : device_from_dlpack(dl_device);
  const std::optional<CudaStream> consumer = consumer_stream(stream, device);
  const bool moves = device != array.device();
  const bool copies = moves || static_cast<bool>(nb::bool_(copy));
  if (moves && !copy.is_none() && !nb::bool_(copy))
    throw nb::buffer_error("the array needs a copy to reach that device");
  const Array exported = copies ? without_gil([&] { return moves ? array.to(device) : array.clone(); }) : array;
  if (max_version.is_none() || nb::cast<int>(max_version[0]) < 1)
    return make_capsule(to_legacy_dlpack(exported, consumer));
  return make_capsule(to_dlpack(exported, copies, consumer));
}

// Returns the dtype's format in Python's struct module, or null if it has none.
const char* buffer_format(DType dtype) {
  switch (dtype) {
    case DType::kBool: return "?";
    case DType::kU8: return "B";
    case DType::kI8: return "b";
    case DType::kU16: return "H";
    case DType::kI16: return "h";
    case DType::kU32: return "I";
    case DType::kI32: return "i";
    case DType::kU64: return sizeof(long) == 8 ? "L" : "Q";
    case DType::kI64: return sizeof(long) == 8 ? "l" : "q";
    case DType::kF16: return "e";
    case DType::kF32: return "f";
    case DType::kF64: return "d";
    case DType::kC64: return "Zf";
    case DType::kC128: return "Zd";
    default: return nullptr;
  }
}

int get_buffer(PyObject* self, Py_buffer* view, int flags) {
  const Array& array = *nb::inst_ptr<Array>(self);
  if (!array.device().is_cpu()) {
    view->obj = nullptr;
    PyErr_SetString(PyExc_BufferError, "the array is on a GPU; use DLPack, or .to(\"cpu\")");
    return -1;
  }
  if (PyBuffer_FillInfo(view, self, array.data(), static_cast<Py_ssize_t>(array.nbytes()), 0, flags) != 0) return -1;
  if ((flags & PyBUF_ND) != PyBUF_ND) return 0;  // The consumer asked for no shape, so it gets flat bytes.

  const size_t rank = array.shape().size();
  const char* format = buffer_format(array.dtype());
  const bool wants_fortran = (flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS && rank > 1;
  Py_ssize_t* numbers = format == nullptr || wants_fortran ? nullptr : PyMem_New(Py_ssize_t, 2 * rank + 1);
  if (numbers == nullptr) {
    Py_CLEAR(view->obj);
    PyErr_SetString(PyExc_BufferError,
                    "the buffer protocol cannot describe this array in the way that was requested; use .numpy(), "
                    "DLPack or .as_bytes()");
    return -1;
  }
  view->itemsize = Encoding(array.dtype()).block_bytes();
  Py_ssize_t stride = view->itemsize;
  for (size_t axis = rank; axis-- > 0; stride *= numbers[axis]) {
    numbers[axis] = static_cast<Py_ssize_t>(array.shape()[axis]);
    numbers[rank + axis] = stride;
  }
  view->ndim = static_cast<int>(rank);
  view->format = (flags & PyBUF_FORMAT) != 0 ? const_cast<char*>(format) : nullptr;
  view->shape = rank == 0 ? nullptr : numbers;
  view->strides = rank == 0 || (flags & PyBUF_STRIDES) != PyBUF_STRIDES ? nullptr : numbers + rank;
  view->internal = numbers;
  return 0;
}

void release_buffer(PyObject* /*self*/, Py_buffer* view) { PyMem_Free(view->internal); }

nb::object frameworks(const char* function) { return nb::module_::import_("tensorferry._frameworks").attr(function); }

Tensor tensor_from_buffer(nb::handle name, nb::handle object, std::string_view dtype_name) {
  // The request leaves out PyBUF_FORMAT, since NumPy cannot give a format for ml_dtypes' types.
  const auto buffer = make_shared_with_gil<const Buffer>(object, PyBUF_STRIDES);
  const Py_buffer& view = buffer->view();
  const DType dtype = parse_dtype(dtype_name);
  if (Encoding(dtype).block_values() != 1 || view.itemsize != Encoding(dtype).block_bytes()) {
    throw std::invalid_argument("the buffer's items are not of that dtype");
  }
  return Tensor::from_strided(text_from(name), dtype, {view.shape, view.shape + view.ndim}, view.buf,
                              {view.strides, view.strides + view.ndim}, buffer);
}

// Returns an array over the object's own memory, which must be writable and row-major.
Array array_from_buffer(nb::handle object, std::string_view dtype, const Shape& shape) {
  const auto buffer = make_shared_with_gil<Buffer>(object, PyBUF_WRITABLE);
  Array array(parse_dtype(dtype), shape, static_cast<std::byte*>(buffer->view().buf), buffer);
  if (array.nbytes() != static_cast<uint64_t>(buffer->view().len))
    throw nb::value_error("the buffer has the wrong size");
  return array;
}

Tensor tensor_from_capsule(nb::handle name, nb::handle capsule) {
  return consume(capsule, [text = text_from(name)](auto* managed) { return from_dlpack(text, managed); });
}

Array array_from_capsule(nb::handle capsule) {
  return consume(capsule, [](auto* managed) { return array_from_dlpack(managed); });
}

Array array_on(const Array& array, nb::handle device) {
  const nb::object place = nb::module_::import_("tensorferry._devices").attr("place_of")(device);
  const Device wanted = placed(ReadOptions(), place).device;
  return without_gil([&] { return array.to(wanted); });
}

}  // namespace

void bind_arrays(nb::module_& module) {
  static PyType_Slot slots[] = {
      {Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
      {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
      {0, nullptr},
  };
  nb::class_<Array>(module, "Array", nb::type_slots(slots),
                    "Writable, row-major elements on the CPU or a GPU. Any library can share them through DLPack, and "
                    "on the CPU through the buffer protocol.")
      .def_prop_ro("shape", [](const Array& array) { return to_python(array.shape()); })
      .def_prop_ro("dtype", [](const Array& array) { return dtype_name(array.dtype()); })
      .def("_torch_dtype", [](const Array& array) { return torch_name(array.dtype()); })
      .def_prop_ro("nbytes", &Array::nbytes)
      .def_prop_ro("device", [](const Array& array) { return array.device().name(); })
      .def_prop_ro(
          "decoder",
          [](const Array& array) {
            constexpr const char* kNames[] = {"cpu", "cuda", "nvtiff"};
            return kNames[static_cast<size_t>(array.decoder())];
          },
          "What decoded the file's bytes: \"cpu\", \"cuda\" for our kernels, or \"nvtiff\".")
      .def_prop_ro(
          "fallback_reason",
          [](const Array& array) {
            return array.fallback_reason().empty() ? std::nullopt : std::optional(array.fallback_reason());
          },
          "Why a raster or a quantized tensor that was read to a GPU was decoded on the CPU.")
      .def("as_bytes", &Array::as_bytes, "The same memory, as a one-dimensional array of u8.")
      .def("to", array_on, "device"_a, "This array if it is on that device, and else a copy that is.")
      .def(
          "numpy", [](nb::handle self) { return frameworks("to_numpy")(self); },
          "A NumPy array that shares this memory.")
      .def(
          "torch", [](nb::handle self) { return frameworks("to_torch")(self); },
          "A PyTorch tensor that shares this memory.")
      .def(
          "__array__",
          [](nb::handle self, nb::handle dtype, nb::handle copy) { return frameworks("as_numpy")(self, dtype, copy); },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", export_dlpack, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](const Array& array) { return dlpack_device(array.device()); })
      .def("__repr__",
           [](const Array& array) {
             return nb::str("<tensorferry.Array {} {}{}>")
                 .format(dtype_name(array.dtype()), to_python(array.shape()),
                         array.device().is_cpu() ? "" : " on " + array.device().name());
           })
      .def("__getstate__",
           [](const Array& array) {
             const Array host = without_gil([&] { return array.to({}); });
             return nb::make_tuple(dtype_name(array.dtype()), array.shape(), nb::bytes(host.data(), host.nbytes()),
                                   array.device().name());
           })
      .def("__setstate__",
           [](Array& self, const std::tuple<std::string, Shape, nb::bytes, std::string>& state) {
             const auto& [dtype, shape, bytes, device] = state;
             Array array = Array::allocate(parse_dtype(dtype), shape);
             if (array.nbytes() != bytes.size()) throw nb::value_error("the pickled array has the wrong size");
             std::memcpy(array.bytes().data(), bytes.data(), bytes.size());
             new (&self) Array(array.to(Device::parse(device)));
           })
      .def("_as_tensor", [](const Array& array, nb::handle name) { return array.as_tensor(text_from(name)); });

  module.def("array_from_buffer", array_from_buffer);
  module.def("array_from_capsule", array_from_capsule);
  module.def("tensor_from_buffer", tensor_from_buffer);
  module.def("tensor_from_capsule", tensor_from_capsule);
}

}  // namespace ferry::python
