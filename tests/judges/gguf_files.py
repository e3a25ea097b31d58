"""GGUF files made by gguf-py, and by hand where gguf-py will not make them."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray


class Block(NamedTuple):
    code: int
    values: int
    size: int


BLOCKS = {
    "q4_0": Block(2, 32, 18),
    "q4_1": Block(3, 32, 20),
    "q5_0": Block(6, 32, 22),
    "q5_1": Block(7, 32, 24),
    "q8_0": Block(8, 32, 34),
    "q8_1": Block(9, 32, 36),
    "q2_k": Block(10, 256, 84),
    "q3_k": Block(11, 256, 110),
    "q4_k": Block(12, 256, 144),
    "q5_k": Block(13, 256, 176),
    "q6_k": Block(14, 256, 210),
    "q8_k": Block(15, 256, 292),
    "iq2_xxs": Block(16, 256, 66),
    "iq2_xs": Block(17, 256, 74),
    "iq3_xxs": Block(18, 256, 98),
    "iq1_s": Block(19, 256, 50),
    "iq4_nl": Block(20, 32, 18),
    "iq3_s": Block(21, 256, 110),
    "iq2_s": Block(22, 256, 82),
    "iq4_xs": Block(23, 256, 136),
    "iq1_m": Block(29, 256, 56),
    "tq1_0": Block(34, 256, 54),
    "tq2_0": Block(35, 256, 66),
    "mxfp4": Block(39, 32, 17),
    "nvfp4": Block(40, 64, 36),
    "q1_0": Block(41, 128, 18),
    "q2_0": Block(42, 64, 18),
}

WEIGHTED = ["q4_0", "q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"]
WEIGHTED += ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"]
ONLY_WEIGHTED = ["iq1_s", "iq2_xxs", "iq2_xs"]
ENCODERS = [*(name for name in WEIGHTED if name not in ONLY_WEIGHTED), "q1_0", "q8_0", "tq1_0", "tq2_0", "mxfp4"]


def string(text: str | bytes, order: str = "<") -> bytes:
    data = text.encode() if isinstance(text, str) else text
    return struct.pack(order + "Q", len(data)) + data


def key(name: str | bytes, type_code: int, value: bytes) -> bytes:
    return string(name) + struct.pack("<I", type_code) + value


def handmade(
    tensors: Sequence[tuple[str | bytes, Sequence[int], int, bytes]] = (), keys: Sequence[bytes] = (), order: str = "<"
) -> bytes:
    """Returns a GGUF's bytes. Each tensor is (name, shape, type code, data), and the keys are already packed."""
    header = b"GGUF" + struct.pack(order + "IQQ", 3, len(tensors), len(keys)) + b"".join(keys)
    body = b""
    for name, shape, code, data in tensors:
        header += string(name, order) + struct.pack(
            f"{order}I{len(shape)}QIQ", len(shape), *shape[::-1], code, len(body)
        )
        body += data + bytes(-len(data) % 32)
    return header + bytes(-len(header) % 32) + body


def random_blocks(path: Path, encoding: str, count: int = 1024) -> NDArray[np.uint8]:
    """Writes the tensor "w" as blocks of random bytes, which cover every code and every kind of scale."""
    block = BLOCKS[encoding]
    data = np.random.default_rng(block.code).integers(0, 256, count * block.size, np.uint8)
    path.write_bytes(handmade([("w", (count // 2, 2 * block.values), block.code, data.tobytes())]))
    return data


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read_tensors(path: Path) -> dict[str, tuple[str, bytes]]:
    """Returns each tensor's type and bytes, as gguf-py reads them."""
    return {t.name: (t.tensor_type.name.lower(), t.data.tobytes()) for t in gguf.GGUFReader(path).tensors}


def read_keys(path: Path) -> dict[str, Any]:
    fields = gguf.GGUFReader(path).fields
    return {name: field.contents() for name, field in fields.items() if not name.startswith("GGUF.")}
