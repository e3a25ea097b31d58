"""Moves tensors between files and runtimes: exactly, in constant memory, on all cores.

import tensorferry as ferry

weights = ferry.load("model.gguf", framework="torch", dtype="bf16")
ferry.save("model.safetensors", weights)
ferry.convert("checkpoint.pt", "checkpoint.safetensors")
with ferry.open("model.safetensors") as file:
    rows = file["output.weight"][:8].numpy()
chip = ferry.open_raster("scene.tif").read(((0, 256), (0, 256))).numpy()
"""

import os as _os

from tensorferry import _core
from tensorferry import sbs as sbs
from tensorferry._archive import Archive, load, open
from tensorferry._calibration.api import calibrate
from tensorferry._calibration.request import CalibrationReport
from tensorferry._checks import (
    Diff,
    MetadataChange,
    MetadataDiff,
    TensorDiff,
    Verification,
    VerifiedTensor,
    diff,
    verify,
)
from tensorferry._convert import ConvertedTensor, Difference, Fit, Report, convert, save
from tensorferry._core import Array
from tensorferry._devices import cuda_device_count, release_device_caches
from tensorferry._edit import Change, EditReport, edit
from tensorferry._errors import (
    ConversionWarning,
    DeviceError,
    DeviceMemoryError,
    Error,
    FormatError,
    InexactError,
    LimitError,
    RemoteError,
    TruncatedError,
    UnsupportedError,
)
from tensorferry._limits import Limits
from tensorferry._quantize import dequantize, quantize
from tensorferry._raster import ControlPoint, Raster, open_raster, read_windows, save_raster, set_tile_cache_size
from tensorferry._show import Histogram, Summary, show
from tensorferry._tensor import Scheme, Tensor

__version__ = _core.version()
__all__ = [
    "Archive",
    "Array",
    "CalibrationReport",
    "Change",
    "ControlPoint",
    "ConversionWarning",
    "ConvertedTensor",
    "DeviceError",
    "DeviceMemoryError",
    "Diff",
    "Difference",
    "EditReport",
    "Error",
    "Fit",
    "FormatError",
    "Histogram",
    "InexactError",
    "LimitError",
    "Limits",
    "MetadataChange",
    "MetadataDiff",
    "Raster",
    "RemoteError",
    "Report",
    "Scheme",
    "Summary",
    "Tensor",
    "TensorDiff",
    "TruncatedError",
    "UnsupportedError",
    "Verification",
    "VerifiedTensor",
    "calibrate",
    "convert",
    "cuda_device_count",
    "dequantize",
    "diff",
    "edit",
    "load",
    "open",
    "open_raster",
    "quantize",
    "read_windows",
    "release_device_caches",
    "save",
    "save_raster",
    "set_tile_cache_size",
    "show",
    "verify",
]

for _name in __all__:
    globals()[_name].__module__ = __name__

if _target := _os.environ.get("TENSORFERRY_SIMD"):
    _core.set_simd_target(_target)
