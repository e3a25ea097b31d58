"""Builds checkpoints in torch.save's layout without PyTorch. tests/peers tests files that PyTorch wrote."""

import collections
import io
import pickle
import struct
import zipfile

import numpy as np

STORAGE_TYPES = {"f4": "FloatStorage", "f2": "HalfStorage", "i8": "LongStorage"}


class Global:
    """Pickles as a reference to `module.name`, which need not exist."""

    def __init__(self, module, name):
        self.module, self.name = module, name

    def __call__(self):
        raise AssertionError("nothing may be called")


class Call:
    def __init__(self, module, name, *arguments, state=None):
        self.function, self.arguments, self.state = Global(module, name), arguments, state

    def __reduce__(self):
        return self.function, self.arguments, self.state


class Storage:
    def __init__(self, values):
        self.values = np.ascontiguousarray(values).ravel()


def view(storage, offset, shape, strides):
    return Call("torch._utils", "_rebuild_tensor_v2", storage, offset, shape, strides, False, collections.OrderedDict())


def tensor(values):
    return view(Storage(values), 0, values.shape, tuple(stride // values.itemsize for stride in values.strides))


class Pickler(pickle._Pickler):
    def __init__(self, file, protocol, legacy):
        super().__init__(file, protocol)
        self.legacy, self.storages = legacy, []

    def persistent_id(self, value):
        if not isinstance(value, Storage):
            return None
        if value not in self.storages:
            self.storages.append(value)
        kind = Global("torch", STORAGE_TYPES[value.values.dtype.str[1:]])
        return ("storage", kind, str(self.storages.index(value)), "cuda:0", value.values.size, *[None] * self.legacy)

    def save(self, value, save_persistent_id=True):
        if isinstance(value, Global):
            self.write(f"c{value.module}\n{value.name}\n".encode())
        else:
            super().save(value, save_persistent_id)


def zipped(members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(f"archive/{name}", data)
    return file.getvalue()


def checkpoint(root, form="zip", protocol=2):
    """Returns the bytes of a checkpoint of `root`. `form` is "zip", "deflated", "big-endian" or "legacy"."""
    file = io.BytesIO()
    pickler = Pickler(file, protocol, form == "legacy")
    pickler.dump(root)
    storages = {str(key): storage.values for key, storage in enumerate(pickler.storages)}
    if form == "legacy":
        head = b"".join(pickle.dumps(value, protocol) for value in (0x1950A86A20F9469CFC6C, 1001, {}))
        body = b"".join(struct.pack("<Q", values.size) + values.tobytes() for values in storages.values())
        return head + file.getvalue() + pickle.dumps(list(storages), protocol) + body
    big = form == "big-endian"
    members = {"data.pkl": file.getvalue(), "byteorder": "big" if big else "little"}
    members |= {f"data/{key}": (values.byteswap() if big else values).tobytes() for key, values in storages.items()}
    return zipped(members, zipfile.ZIP_DEFLATED if form == "deflated" else zipfile.ZIP_STORED)
