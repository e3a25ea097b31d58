"""Builds compiled Core ML models without Apple's compiler, which runs only on a Mac."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# For each type in a MIL program: its code in weight.bin, its NumPy dtype, and its width in bits.
TYPES = {
    "fp16": (1, "f2", 16),
    "fp32": (2, "f4", 32),
    "uint8": (3, "u1", 8),
    "int8": (4, "i1", 8),
    "int16": (6, "i2", 16),
    "uint16": (7, "u2", 16),
    "int4": (8, "i1", 4),
    "uint1": (9, "u1", 1),
    "uint2": (10, "u1", 2),
    "uint4": (11, "u1", 4),
    "uint3": (12, "u1", 3),
    "uint6": (13, "u1", 6),
    "int32": (14, "i4", 32),
    "uint32": (15, "u4", 32),
}


def packed(values: NDArray[Any], bits: int) -> bytes:
    fields = np.unpackbits(values.astype("u1").reshape(-1, 1), axis=1, count=bits, bitorder="little")
    return np.packbits(fields, bitorder="little").tobytes()


def type_text(kind: str, shape: Any) -> str:
    return f"tensor<{kind}, {list(shape)}>"


def inline(kind: str, values: Any) -> str:
    def text(item: Any) -> str:
        if isinstance(item, list):
            return f"[{', '.join(map(text, item))}]"
        return item.hex() if isinstance(item, float) else str(item).lower()

    values = np.asarray(values)
    return f"{type_text(kind, values.shape) if values.ndim else kind}({text(values.tolist())})"


class Compiled:
    def __init__(self, weights: str = "@model_path/weights/weight.bin") -> None:
        self._weights = weights
        self.blobs = bytearray(struct.pack("<II56s", 0, 2, b"reserved, and not zero"))
        self.statements: list[str] = []

    def blob(self, kind: str, values: Any) -> str:
        code, dtype, bits = TYPES[kind]
        values = np.asarray(values, dtype)
        data = packed(values, bits) if bits < 8 else values.tobytes()
        self.blobs += bytes(-len(self.blobs) % 64)
        at = len(self.blobs)
        self.blobs += struct.pack("<IIQQQ32x", 0xDEADBEEF, code, len(data), at + 64, -values.size * bits % 8) + data
        return f'{type_text(kind, values.shape)}(BLOBFILE(path = string("{self._weights}"), offset = uint64({at})))'

    def const(self, name: str, literal: str) -> None:
        kind = literal.partition("(")[0]
        self.statements.append(f'{kind} {name} = const()[name = string("{name}"), val = {literal}];')

    def constexpr(self, name: str, shape: Any, operation: str, /, **arguments: str) -> None:
        listed = ", ".join(f"{key} = {value}" for key, value in arguments.items())
        self.statements.append(f"{type_text('fp16', shape)} {name} = constexpr_{operation}({listed});")

    def function(self, name: str = "main") -> str:
        """Returns a MIL function whose body is the statements added so far, and clears those statements."""
        body, self.statements = "".join(f"        {line}\n" for line in self.statements), []
        return f"    func {name}<ios18>(tensor<fp16, [1, ?]> x) {{\n{body}    }} -> (x);\n"

    def write(self, folder: Any = "model.mlmodelc", functions: str = "") -> Path:
        path = Path(folder)
        (path / "weights").mkdir(parents=True, exist_ok=True)
        (path / "weights/weight.bin").write_bytes(self.blobs)
        (path / "coremldata.bin").touch()
        header = 'program(1.3)\n[buildInfo = dict<string, string>({{"coremlc-version", "3404.23.1"}})]\n'
        (path / "model.mil").write_text(f"{header}{{\n{functions}{self.function()}}}")
        return path
