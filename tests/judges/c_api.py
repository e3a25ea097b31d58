"""The C API through ctypes, bound from the text of its header as a generator of bindings would bind it."""

import ctypes
import re
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from judges.programs import BUILD, ROOT

LIBRARY = BUILD / "c/libtensorferry.so"
HEADER = re.sub("//.*", "", (ROOT / "include/tensorferry/c.h").read_text())
CONSTANTS = {name: int(number) for name, number in re.findall(r"\bFERRY_(\w+) = (-?\d+)", HEADER)}
NUMBERS = {name: getattr(ctypes, f"c_{name[:-2]}") for name in ("int32_t", "uint32_t", "int64_t", "uint64_t")}
NUMBERS |= {"float": ctypes.c_float, "double": ctypes.c_double}
NUMBERS |= {name: NUMBERS[plain] for plain, name in re.findall(r"typedef (\w+_t) (\w+);", HEADER)}
HANDLES = re.findall(r"typedef struct (\w+) \1;", HEADER)


class Parameter(NamedTuple):
    type: str
    name: str

    @property
    def is_output(self) -> bool:
        target = self.type.removesuffix("*")
        is_pointer_to_pointer = self.type.endswith("**")
        return target != self.type and (is_pointer_to_pointer or target in NUMBERS or target.endswith("_info"))


def parameters(text: str) -> list[Parameter]:
    return [Parameter(*" ".join(item.split()).rsplit(" ", 1)) for item in text.split(",") if item != "void"]


def c_type(name: str) -> Any:
    if name == "const char*":
        return ctypes.c_char_p
    return ctypes.c_void_p if name.endswith("*") else None if name == "void" else (NUMBERS | CALLBACKS)[name]


def callback_type(result: str, arguments: str) -> Any:
    return ctypes.CFUNCTYPE(c_type(result), *(c_type(item.type) for item in parameters(arguments)))


def struct_type(name: str, body: str) -> Any:
    fields = []
    for member in body.split(";")[:-1]:
        if found := re.match(r"\s*(\w+) \(\*(\w+)\)\((.*)\)", member, re.DOTALL):
            fields.append((found[2], callback_type(found[1], found[3])))
        else:
            fields += [(item.name, c_type(item.type)) for item in parameters(member)]
    return type(name, (ctypes.Structure,), {"_fields_": fields})


CALLBACKS: dict[str, Any] = {}
CALLBACKS |= {m[2]: callback_type(m[1], m[3]) for m in re.finditer(r"typedef (\w+) \(\*(\w+)\)\((.*)\);", HEADER)}
STRUCTS = {m[1]: struct_type(m[1], m[2]) for m in re.finditer(r"typedef struct (\w+) {(.*?)}", HEADER, re.DOTALL)}
FUNCTIONS = {m[2]: (m[1], parameters(m[3])) for m in re.finditer(r"\nFERRY_API ([^(]+) (\w+)\(([^)]*)\);", HEADER)}


class ApiError(Exception):
    def __init__(self, status: str, message: str, code: int) -> None:
        super().__init__(f"{status}: {message}")
        self.status, self.code = status, code


@cache
def raw(name: str) -> Any:
    """Returns a function with nothing but its C types."""
    result, arguments = FUNCTIONS[name]
    function = getattr(ctypes.CDLL(str(LIBRARY)), name)
    function.restype, function.argtypes = c_type(result), [c_type(item.type) for item in arguments]
    return function


def to_c(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    if isinstance(value, ctypes.Structure | ctypes.Array):
        return ctypes.addressof(value)
    return value.encode() if isinstance(value, str) else value


def new(name: str, /, **members: Any) -> Any:
    """Makes the struct ferry_NAME, which keeps alive what its members point to."""
    kind = STRUCTS[f"ferry_{name}"]
    struct, types = kind(ctypes.sizeof(kind)), dict(kind._fields_)
    struct.kept = members
    for member, value in members.items():
        setattr(struct, member, types[member](value) if callable(value) else to_c(value))
    return struct


def settings(*texts: str, **members: Any) -> Any:
    array = (ctypes.c_char_p * len(texts))(*map(to_c, texts))
    return new("convert_options", settings=array, setting_count=len(texts), **members)


def room_for(output: Parameter) -> Any:
    target = output.type.removesuffix("*")
    return new(target.removeprefix("ferry_")) if target in STRUCTS else NUMBERS.get(target, ctypes.c_void_p)()


def call(name: str, *inputs: Any) -> Any:
    """Calls ferry_NAME with its inputs. Returns its outputs, with pointers as numbers, or raises its error."""
    name = f"ferry_{name}"
    declared = FUNCTIONS[name][1]
    outputs = [room_for(item) for item in declared if item.is_output]
    result = raw(name)(*map(to_c, inputs), *map(ctypes.addressof, outputs))
    if not outputs:
        return result
    if result != 0:
        error = outputs[-1].value
        status, message = call("status_name", result).decode(), call("error_message", error).decode()
        failure = ApiError(status.removeprefix("FERRY_ERROR_"), message, call("error_code", error))
        call("error_free", error)
        raise failure
    values = [item if isinstance(item, ctypes.Structure) else item.value for item in outputs[:-1]]
    return values[0] if len(values) == 1 else values


def take(address: int, size: int = -1) -> bytes:
    """Copies and frees a text or a block that the library returned."""
    contents = ctypes.string_at(address, size)
    call("free", address)
    return contents


def find(archive: int, name: str) -> int:
    return call("archive_find_tensor", archive, name, -1)


def shape_of(info: Any) -> tuple[int, ...]:
    return tuple(np.frombuffer(ctypes.string_at(info.shape, 8 * info.rank), "u8").tolist()) if info.rank else ()


def read(tensor: int, dtype: Any = "f4", encoding: str = "f32", options: Any = None) -> Any:
    values = np.empty(shape_of(call("tensor_get_info", tensor)), dtype)
    call("tensor_read", tensor, encoding, values, values.nbytes, options)
    return values
