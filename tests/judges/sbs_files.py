"""SBS files of every generation, made and taken apart with NumPy alone, from the format's description."""

import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

TYPES = {"f32": 1, "bf16": 2, "sfp": 3, "nuq": 4, "sbs_i8": 8}
PREFIXES = {"f32": "F", "bf16": "B", "sfp": "$", "nuq": "2", "sbs_i8": "I"}
TOKENIZER = b"\n\x0e\n\x05<unk>\x15\x00\x00\x00\x00\x18\x02"
"""A SentencePiece model of one piece."""

_CODES = np.arange(128)
_MAGNITUDES = np.where(
    _CODES < 64, (1 + _CODES % 4 / 4) * 2.0 ** (_CODES // 4 - 23), (1 + _CODES % 8 / 8) * 2.0 ** (_CODES // 8 - 15)
) * (_CODES > 0)
SFP = np.concatenate([_MAGNITUDES, -_MAGNITUDES]).astype(np.float32)


class Entry(NamedTuple):
    encoding: str
    shape: tuple[int, int]
    scale: float


def _from_bf16(data: bytes) -> NDArray[np.float32]:
    return (np.frombuffer(data, "<u2").astype("<u4") << 16).view("<f4")


def decode(encoding: str, data: bytes, count: int) -> NDArray[np.float32]:
    if encoding in ("f32", "bf16"):
        return np.frombuffer(data, "<f4") if encoding == "f32" else _from_bf16(data)
    if encoding == "sfp":
        return SFP[np.frombuffer(data, "u1")]
    size = 144 if encoding == "nuq" else 132
    groups = np.frombuffer(data + bytes(-len(data) % size), "u1").reshape(-1, size)
    if encoding == "nuq":
        indexes = np.stack([groups[:, 16:] & 15, groups[:, 16:] >> 4], -1).reshape(-1, 256)
        return SFP[np.take_along_axis(groups[:, :16], indexes, 1)].ravel()[:count]
    step, zero = _from_bf16(groups[:, :4].tobytes()).reshape(-1, 2, 1).astype("f8").transpose(1, 0, 2)
    return np.asarray((groups[:, 4:].view("i1") - zero) * step, np.float32).ravel()[:count]


def words(*fields: Any) -> bytes:
    """Serializes fields as gemma.cpp's 32-bit words. A tuple becomes a record, and a list a vector."""
    out = b""
    for field in fields:
        if isinstance(field, tuple):
            out += words(len(words(*field)) // 4, *field)
        elif isinstance(field, list):
            out += words(len(field), *field)
        elif isinstance(field, str):
            out += words(-(-len(field) // 4)) + field.encode() + bytes(-len(field) % 4)
        else:
            out += struct.pack("<f" if isinstance(field, float) else "<I", field)
    return out


def toc(entries: dict[str, Entry]) -> bytes:
    records = [
        (key, TYPES[encoding], {"f32": 4, "bf16": 2}.get(encoding, 1), rows * cols, rows, cols, float(scale), cols)
        for key, (encoding, (rows, cols), scale) in entries.items()
    ]
    return words(*records)


def _up(size: int, multiple: int = 256) -> int:
    return size + -size % multiple


def _header(count: int, size: int) -> bytes:
    return b"SBS\n" + struct.pack("<IQ", count, size)


def _directory(sizes: dict[str, int], first: int) -> tuple[bytes, int]:
    """Returns the directory of blobs that start at the offset `first`, and the offset at which they end."""
    places = b""
    for size in sizes.values():
        places += struct.pack("<QQ", first, size)
        first += _up(size)
    return b"".join(key.encode().ljust(16, b"\0") for key in sizes) + places, first


def container(blobs: dict[str, bytes], version: str = "v2") -> bytes:
    """Returns an SBS file that holds `blobs`. `version` is "v1", "v1-padded" or "v2"."""
    payload = b"".join(blob.ljust(_up(len(blob)), b"\0") for blob in blobs.values())
    overhead = _up(16 + 32 * len(blobs))
    directory, end = _directory({key: len(blob) for key, blob in blobs.items()}, 256 if version == "v2" else overhead)
    if version == "v2":
        size = _up(end + overhead, 65536)
        ending = directory + _header(len(blobs), size)
        return (_header(0, 65536).ljust(256, b"\0") + payload).ljust(size - len(ending), b"\0") + ending
    size = end if version == "v1" else _up(end, 65536)
    return ((_header(len(blobs), size) + directory).ljust(overhead, b"\0") + payload).ljust(size, b"\0")


def write_hollow(path: str, sizes: dict[str, int]) -> None:
    """Writes a V1 file whose blobs are holes, which take no disk space."""
    directory, end = _directory(sizes, _up(16 + 32 * len(sizes)))
    with open(path, "wb") as file:
        file.write(_header(len(sizes), end) + directory)
        file.truncate(end)


def blobs_of(data: bytes) -> dict[str, bytes]:
    """Returns a file's blobs. As strictly as gemma.cpp, it checks that the file has exactly their standard layout."""
    (count,) = struct.unpack_from("<I", data, 4)
    version, start = "v1", 16
    if count == 0:
        (count,) = struct.unpack_from("<I", data, len(data) - 12)
        version, start = "v2", len(data) - 16 - 32 * count
    blobs = {}
    for i in range(count):
        offset, size = struct.unpack_from("<QQ", data, start + 16 * (count + i))
        blobs[data[start + 16 * i :][:16].rstrip(b"\0").decode()] = data[offset : offset + size]
    assert all(blobs.values())
    assert container(blobs, version) == data
    return blobs


def read(data: bytes) -> tuple[dict[str, Entry], dict[str, NDArray[np.float32]]]:
    """Returns a file's table of contents and its decoded values."""
    blobs = blobs_of(data)
    table = np.frombuffer(blobs["toc"], "<u4")
    entries, values = {}, {}
    while len(table):
        record, table = table[1 : 1 + table[0]], table[1 + table[0] :]
        key = record[1:-7].tobytes().rstrip(b"\0").decode()
        code, element_bytes, elements, rows, cols, _, stride = record[-7:].tolist()
        assert (element_bytes * elements, stride) == (len(blobs[key]), cols)
        encoding = next(name for name, own in TYPES.items() if own == code)
        scale = record[-2:].view("<f4")[0]
        entries[key] = Entry(encoding, (rows, cols), float(scale))
        values[key] = (decode(encoding, blobs[key], rows * cols) * scale).reshape(rows, cols)
    return entries, values
