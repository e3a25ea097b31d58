"""Converts our arrays to each framework's, and back. No framework is imported until it is asked for."""

import contextlib
import importlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorferry import _core
from tensorferry._arguments import dtype_name
from tensorferry._devices import Place, Stream, place_of
from tensorferry._errors import DeviceError, UnsupportedError, warn

NumPyArray = np.ndarray[Any, Any]

_NARROWED = {"f64": "f32", "i64": "i32", "u64": "u32", "c128": "c64"}
_CPU = (1, 0)
_CUDA = 2  # DLPack's code for a CUDA device.


def _cast(array: _core.Array, dtype: str, name: str = "array") -> _core.Array:
    return _core.read(array._as_tensor(name), dtype, 0, Place(array.device))


def _unpacked(array: _core.Array) -> _core.Array:
    """Widens the packed 4-bit and 6-bit floats to f32. Of the frameworks, only PyTorch has a packed type."""
    return _cast(array, "f32") if array.dtype.startswith(("f4_", "f6_")) else array


def to_numpy(array: _core.Array) -> NumPyArray:
    if array.device != "cpu":
        raise DeviceError(f"the array is on {array.device}, which NumPy cannot reach; use .to('cpu').numpy()")
    array = _unpacked(array)
    if not array.dtype.startswith(("bf16", "f8_")):
        return np.asarray(memoryview(array))
    dtype = getattr(importlib.import_module("ml_dtypes"), array._torch_dtype())
    return np.ndarray(array.shape, dtype, buffer=memoryview(array.as_bytes()))


def as_numpy(array: _core.Array, dtype: Any, copy: bool | None) -> NumPyArray:
    """Implements NumPy's __array__ protocol."""
    return np.array(to_numpy(array), dtype) if copy else np.asarray(to_numpy(array), dtype)


def to_torch(array: _core.Array) -> Any:
    torch = importlib.import_module("torch")
    if array.dtype == "f4_e2m1" and array.shape and array.shape[-1] % 2 == 0:
        pairs = torch.from_dlpack(array.as_bytes()).reshape(*array.shape[:-1], array.shape[-1] // 2)
        return pairs.view(torch.float4_e2m1fn_x2)
    if array.dtype.startswith("f8"):  # Older versions of PyTorch have the types, but not their DLPack codes.
        return torch.from_dlpack(array.as_bytes()).reshape(array.shape).view(getattr(torch, array._torch_dtype()))
    return torch.from_dlpack(_unpacked(array))


def _narrowed(array: _core.Array, name: str, reason: str) -> _core.Array:
    """Casts a 64-bit array to 32 bits. An integer out of range is an error, where the framework would wrap it."""
    warn(f"tensor {name!r} is narrowed from {array.dtype} to {_NARROWED[array.dtype]}, since {reason}")
    return _cast(array, _NARROWED[array.dtype], name)


def _to_jax(array: _core.Array, name: str) -> Any:
    jax = importlib.import_module("jax")
    if array.dtype in _NARROWED and not jax.config.jax_enable_x64:
        array = _narrowed(array, name, "jax_enable_x64 is off")
    return jax.numpy.from_dlpack(_unpacked(array))


def _to_mlx(array: _core.Array, name: str) -> Any:
    mlx = importlib.import_module("mlx.core")
    if array.dtype in ("f64", "c128"):
        array = _narrowed(array, name, "MLX computes in 32 bits")
    elif array.dtype.startswith("f8"):
        array = _cast(array, "bf16")  # Exact. MLX has no 8-bit floats.
    if array.dtype == "bf16":
        return mlx.array(to_numpy(array).view(np.uint16)).view(mlx.bfloat16)
    return mlx.array(to_numpy(array))


class Destination(NamedTuple):
    """The device to read to, and a function that turns an Array read there, and its name, into a framework's array."""

    place: Place
    hand_over: Callable[[_core.Array, str], Any]


def _torch_destination(device: object, stream: Stream, gpu_decode: bool) -> Destination:
    torch = importlib.import_module("torch")
    try:
        target = torch.device("cpu" if device is None else device)
        is_nvidia = target.type == "cuda" and torch.version.hip is None
        if is_nvidia and not torch.cuda.is_available():
            place_of(target)  # Its error says more precisely than PyTorch's what is missing.
        target = torch.empty(0, device=target).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise DeviceError(f"PyTorch cannot use the device {device!r}: {error}") from error
    place = place_of(target if is_nvidia else "cpu", stream, gpu_decode)
    return Destination(place, lambda array, _: to_torch(array).to(target))


def _jax_destination(place: Place) -> Destination:
    jax = importlib.import_module("jax")
    if place.device != "cpu":
        try:
            jax.devices("cuda")
        except RuntimeError as error:
            raise DeviceError(f"JAX cannot use {place.device}: {error}") from error
    return Destination(place, _to_jax)


def destination(framework: str, device: object, stream: Stream = None, gpu_decode: bool = True) -> Destination:
    """Returns a framework's Destination. Raises an error if the framework is absent or cannot use the device."""
    if framework in ("torch", "pt", "pytorch"):
        return _torch_destination(device, stream, gpu_decode)

    place = place_of(device, stream, gpu_decode)
    if framework in ("numpy", "np"):
        return Destination(place, lambda array, _: to_numpy(array) if array.device == "cpu" else array)
    if framework in ("jax", "flax"):
        return _jax_destination(place)
    if framework == "mlx":
        if place.device != "cpu":
            raise DeviceError("MLX places its arrays itself; leave device at 'cpu'")
        importlib.import_module("mlx.core")
        return Destination(place, _to_mlx)
    raise ValueError(f"framework must be 'numpy', 'torch', 'jax' or 'mlx', not {framework!r}")


def _from_numpy(name: str, array: NumPyArray) -> _core.Tensor:
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    try:
        untyped = array.dtype == np.dtype("V2")  # np.load gives this dtype for an array that was saved as bf16.
        return _core.tensor_from_buffer(name, array, "bf16" if untyped else str(dtype_name(array.dtype)))
    except ValueError:
        raise UnsupportedError(f"tensor {name!r} has the dtype {array.dtype}, which no format holds") from None


def _is_on_cuda(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _CUDA


def _capsule_of(value: Any, stream: int | None = None) -> Any:
    """Exports a DLPack capsule. CUDA memory stays in place, ready for `stream`. Other devices copy to the CPU."""
    on_cuda = _is_on_cuda(value)
    elsewhere = not on_cuda and hasattr(value, "__dlpack_device__") and tuple(value.__dlpack_device__()) != _CPU
    ordering = {"stream": stream or 1} if on_cuda else {}
    torch = sys.modules.get("torch")
    # PyTorch exports only from its current device.
    with torch.cuda.device_of(value) if torch and isinstance(value, torch.Tensor) else contextlib.nullcontext():
        try:
            return value.__dlpack__(max_version=(1, 1), **ordering, **({"dl_device": _CPU} if elsewhere else {}))
        except TypeError:  # A producer from before DLPack 1.0.
            return value.__dlpack__(**ordering)


def borrow(name: str, value: Any) -> _core.Tensor:
    """Returns a tensor that reads the memory of `value`, which is any array."""
    if isinstance(value, _core.Array):
        return value._as_tensor(name)
    if isinstance(value, np.ndarray | np.generic | bool | int | float | complex):
        return _from_numpy(name, np.asarray(value))

    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        if value.layout != torch.strided or value.is_meta:
            raise UnsupportedError(f"tensor {name!r} is sparse or has no data; only dense tensors can be saved")
        value = value.dequantize() if value.is_quantized else value
        value = value.detach().resolve_conj().resolve_neg()
        value = value if value.is_cuda and _is_on_cuda(value) else value.cpu()
    elif type(value).__module__ == "mlx.core":  # The CPU can read MLX's memory, whatever device DLPack names.
        mlx = sys.modules["mlx.core"]
        if value.dtype == mlx.bfloat16:
            return _core.tensor_from_buffer(name, np.asarray(value.view(mlx.uint16)), "bf16")
        return _from_numpy(name, np.asarray(value))

    if hasattr(value, "__dlpack__"):
        return _core.tensor_from_capsule(name, _capsule_of(value))
    try:
        return _from_numpy(name, np.asarray(memoryview(value)))
    except TypeError:
        raise TypeError(f"tensor {name!r} is a {type(value).__name__}, not an array with DLPack or a buffer") from None


def writable(value: Any, stream: int | None) -> _core.Array:
    """Wraps the memory of `value`, which must be writable and row-major. On a GPU, it is made ready for `stream`."""
    if isinstance(value, _core.Array):
        return value
    torch = sys.modules.get("torch")
    is_torch = torch and isinstance(value, torch.Tensor)
    value = value.detach() if is_torch else value
    if _is_on_cuda(value):
        return _core.array_from_capsule(_capsule_of(value, stream))
    if torch and is_torch:
        if not value.is_cpu or not value.is_contiguous():
            raise ValueError("out must be a contiguous tensor, on the CPU or a CUDA device")
        memory = value.reshape(-1).view(torch.uint8).numpy()
    else:
        if not isinstance(value, np.ndarray):
            value = np.from_dlpack(value) if hasattr(value, "__dlpack__") else np.asarray(memoryview(value))
        if not (value.flags.c_contiguous and value.flags.writeable and value.dtype.isnative):
            raise ValueError("out must be writable, row-major (C-contiguous), and in this machine's byte order")
        memory = value.reshape(-1).view(np.uint8)
    return _core.array_from_buffer(memory, str(dtype_name(value.dtype)), tuple(value.shape))
