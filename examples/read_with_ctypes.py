"""Prints the least and the greatest value of each tensor in a file, through the C API and the standard library alone.

usage: read_with_ctypes.py PATH [LIBRARY]
"""

import ctypes
import ctypes.util
import os
import sys
from array import array
from collections.abc import Iterator
from contextlib import ExitStack
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_uint64, c_void_p


class TensorInfo(ctypes.Structure):
    """The start of ferry_tensor_info. Its `struct_size` tells the library that the later members are not wanted."""

    _fields_ = (
        ("struct_size", c_uint64),
        ("name", c_void_p),
        ("name_length", c_int64),
        ("encoding", c_char_p),
        ("dtype", c_char_p),
        ("shape", POINTER(c_uint64)),
        ("rank", c_uint64),
        ("count", c_uint64),
    )


class Library(ctypes.CDLL):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.ferry_error_message.restype = c_char_p
        self.ferry_archive_tensor_count.restype = c_uint64

    def call(self, name: str, *arguments: object) -> None:
        """Calls a function that returns a status, and raises its error. Integers must have their C types."""
        function, error = getattr(self, name), c_void_p()
        function.restype = c_int32
        if function(*arguments, byref(error)) != 0:
            message = self.ferry_error_message(error).decode(errors="replace")
            self.ferry_error_free(error)
            raise RuntimeError(message)


def tensors(library: Library, path: str) -> Iterator[tuple[str, list[int], "array[float]"]]:
    """Yields each tensor's name, its shape, and its values as f32."""
    archive, tensor = c_void_p(), c_void_p()
    with ExitStack() as handles:
        library.call("ferry_open", os.fsencode(path), None, byref(archive))
        handles.callback(library.ferry_archive_free, archive)
        for index in range(library.ferry_archive_tensor_count(archive)):
            library.call("ferry_archive_tensor_at", archive, c_uint64(index), byref(tensor))
            try:
                info = TensorInfo(struct_size=ctypes.sizeof(TensorInfo))
                library.call("ferry_tensor_get_info", tensor, byref(info))
                values = array("f", [0]) * info.count
                address = c_void_p(values.buffer_info()[0])
                library.call("ferry_tensor_read", tensor, b"f32", address, c_uint64(4 * info.count), None)
                name = ctypes.string_at(info.name, info.name_length).decode(errors="replace")
                yield name, info.shape[: info.rank], values
            finally:
                library.ferry_tensor_free(tensor)


def main(path: str, library_path: str = "") -> None:
    library = Library(library_path or ctypes.util.find_library("tensorferry") or "libtensorferry.so.0")
    for name, shape, values in tensors(library, path):
        print(f"{name!r} {shape}: {min(values, default=0):g} to {max(values, default=0):g}")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except (OSError, RuntimeError) as failure:
        sys.exit(str(failure))
