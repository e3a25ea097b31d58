"""safetensors files made by hand, and read with no NumPy dtype in the way."""

import json
import struct

import safetensors


def handmade(header, data=b""):
    """`header` is a dict, or the very bytes."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def read_raw(path):
    """Each tensor's dtype, shape and bytes, as the official library sees them."""
    return {name: (t["dtype"], t["shape"], bytes(t["data"])) for name, t in safetensors.deserialize(path.read_bytes())}


def read_metadata(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()
