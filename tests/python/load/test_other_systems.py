"""The package on a Python that lacks what Windows lacks. `./dev test-windows` runs the package on Windows' own."""

import ast
import io
import os
import threading

import numpy as np
import pytest

import tensorferry as ferry
from judges import posix_only
from judges.programs import ROOT, run_python

# The standard library and the dependencies are imported first, since on Linux they rightly use what Linux has.
WITHOUT_POSIX = f"""
import concurrent.futures.thread, ctypes, io, os, pickle, shutil, sys, tempfile, uuid, urllib.request
import ml_dtypes, numpy as np, pytest, xarray
sys.path.append({str(ROOT / "tests")!r})
from judges import posix_only
posix_only.remove(pytest.MonkeyPatch())

import tensorferry as ferry
import tensorferry._calibration.command, tensorferry._cluster, tensorferry.sbs, tensorferry.xarray_backend
import tensorferry.compat.cog3pio, tensorferry.compat.safetensors.numpy

values = np.arange(64 * 32, dtype=np.float32).reshape(64, 32)
ferry.save("a.safetensors", {{"w": values}})
contents = open("a.safetensors", "rb").read()
unnamed = tempfile.TemporaryFile()
unnamed.write(contents)
wrapped = io.BufferedReader(io.BytesIO(contents))
for source in ["a.safetensors", contents, open("a.safetensors", "rb"), wrapped, unnamed]:
    assert np.array_equal(ferry.load(pickle.loads(pickle.dumps(ferry.open(source))))["w"], values)
ferry.convert("a.safetensors", "a.gguf", progress=True)
ferry.edit("a.gguf", {{"count": 3}})
ferry.save_raster("a.tif", values)
assert np.array_equal(ferry.open_raster("a.tif").read().numpy()[0], ferry.load("a.gguf", copy=False)["w"])
print(ferry.open("a.gguf").metadata["count"])
"""


def test_the_package_works_without_what_only_posix_has():
    assert run_python(WITHOUT_POSIX) == "3"


def test_the_source_names_what_only_posix_has_only_where_it_has_checked_the_system():
    found = set()
    for path in (ROOT / "python/tensorferry").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.Attribute(ast.Name(module), name) if name in posix_only.NAMES.get(module, "").split():
                    found.add((path.name, name))
                case ast.alias(module) | ast.ImportFrom(module) if module in posix_only.MODULES:
                    found.add((path.name, module))
    assert found == {("_origin.py", "register_at_fork"), ("_origin.py", "pread"), ("_devices.py", "RTLD_NOLOAD")}


def test_a_pipe_that_claims_to_seek_is_read_as_a_stream():
    contents = ferry.save(None, {"w": np.arange(100_000)})
    reading, writing = os.pipe()

    def write():
        with open(writing, "wb") as pipe:
            pipe.write(contents)

    threading.Thread(target=write, daemon=True).start()
    with io.FileIO(reading) as pipe, pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipe, "seekable", lambda: True)  # As it does on Windows.
        assert np.array_equal(ferry.load(pipe)["w"], np.arange(100_000))
