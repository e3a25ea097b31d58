"""Our declarations against NVIDIA's headers, and our mosaics against as much of nvTIFF as runs without a GPU."""

import ctypes
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from judges import rasters
from judges.programs import DOUBLES, NVIDIA, ROOT, run_python

WHEELS = [line for line in (ROOT / "scripts/nvidia.txt").read_text().splitlines() if not line.startswith("#")]
NVTIFFS = {int(wheel.split("==0.")[1][0]): NVIDIA / wheel / "nvidia/nvtiff" for wheel in WHEELS if "nvtiff" in wheel}
TOOLKIT = [NVIDIA / wheel / "nvidia/cu13/include" for wheel in WHEELS if "-cuda-" in wheel]

# Types are passed alike if they are the same, numbers of one size, or pointers to such or to structs of one size.
SAME_ABI = """
#include <type_traits>
template <class T> concept Number = std::is_integral_v<T> || std::is_enum_v<T>;
template <class A, class B> constexpr bool alike() {
  if constexpr (std::is_same_v<A, B>) return true;
  else if constexpr (std::is_pointer_v<A> && std::is_pointer_v<B>)
    return alike<std::remove_cv_t<std::remove_pointer_t<A>>, std::remove_cv_t<std::remove_pointer_t<B>>>();
  else return (Number<A> && Number<B> || std::is_class_v<A> && std::is_class_v<B>) && sizeof(A) == sizeof(B);
}
template <class... A, class R, class... B> constexpr bool same_abi(ferry::cuda::Function<A...>*, R (*)(B...)) {
  return alike<int, R>() && (alike<A, B>() && ...);
}
using namespace ferry::cuda;
"""


def declared(header):
    """Each function's member and symbol."""
    text = (ROOT / "src/devices/cuda" / header).read_text()
    found = re.findall(r'(\w+)\{\s*library,\s*"(\w+)"\}', text)
    assert len(found) == text.count("  Function<")
    return found


def pairs(text):
    return [word.split(":") for word in text.split()]


def compiles(headers, checks, *folders):
    source = "".join(f'#include "{header}"\n' for header in headers) + SAME_ABI
    source += "".join(f"static_assert({check});\n" for check in checks)
    includes = [f"-I{folder}" for folder in (ROOT / "src", ROOT / "include", *TOOLKIT, *folders)]
    return (
        subprocess.run(
            ["c++", "-std=c++20", "-fsyntax-only", *includes, "-xc++", "-"], input=source, text=True
        ).returncode
        == 0
    )


def same_abi(struct, member, symbol):
    return f"same_abi(static_cast<decltype({struct}::{member})*>(nullptr), &{symbol})"


def test_the_driver_is_declared_as_in_cuda_h():
    functions = declared("driver.h")
    checks = [same_abi("Driver", member, symbol) for member, symbol in functions]
    # Each is the version that the header's macros choose.
    checks += [f'std::string_view(SPELLED({symbol.removesuffix("_v2")})) == "{symbol}"' for _, symbol in functions]
    constants = """kSuccess:CUDA_SUCCESS kOutOfMemory:CUDA_ERROR_OUT_OF_MEMORY kStubLibrary:CUDA_ERROR_STUB_LIBRARY
        kNoDevice:CUDA_ERROR_NO_DEVICE kNotReady:CUDA_ERROR_NOT_READY kNotFound:CUDA_ERROR_NOT_FOUND
        kNonBlockingStream:CU_STREAM_NON_BLOCKING kEventWithoutTiming:CU_EVENT_DISABLE_TIMING
        kHostMemory:CU_MEMORYTYPE_HOST kDeviceMemory:CU_MEMORYTYPE_DEVICE"""
    checks += [f"int({ours}) == int({theirs})" for ours, theirs in pairs(constants)]
    checks += ['kPerThreadStream == 2 && std::string_view(SPELLED(CU_STREAM_PER_THREAD)) == "((CUstream)0x2)"']
    sides = pairs("x:XInBytes y:Y type:MemoryType host:Host device:Device array:Array pitch:Pitch")
    fields = [(f"{a}.{ours}", b + theirs) for a, b in pairs("from:src to:dst") for ours, theirs in sides]
    fields += pairs("width:WidthInBytes height:Height")
    checks += [f"offsetof(RowCopy, {ours}) == offsetof(CUDA_MEMCPY2D, {theirs})" for ours, theirs in fields]
    Path("spelled.h").write_text("#define QUOTED(x) #x\n#define SPELLED(x) QUOTED(x)\n")
    headers = ["cuda.h", "devices/cuda/driver.h", "spelled.h"]
    assert compiles(headers, checks)
    assert not compiles(headers, [same_abi("Driver", "fill", "cuMemsetD32Async")])


@pytest.mark.parametrize("minor", NVTIFFS)
def test_nvtiff_is_declared_as_in_its_header(minor):
    functions = declared("nvtiff_api.h")
    checks = [same_abi("nvtiff::Api", member, symbol) for member, symbol in functions]
    constants = """kBadTiff:NVTIFF_STATUS_BAD_TIFF kNotSupported:NVTIFF_STATUS_TIFF_NOT_SUPPORTED
        kAllocatorFailure:NVTIFF_STATUS_ALLOCATOR_FAILURE kArchMismatch:NVTIFF_STATUS_ARCH_MISMATCH
        kNvcompNotFound:NVTIFF_STATUS_NVCOMP_NOT_FOUND kMajorVersion:MAJOR_VERSION kMinorVersion:MINOR_VERSION"""
    checks += [f"int(nvtiff::{ours}) == int({theirs})" for ours, theirs in pairs(constants)]
    checks += [
        f"NVTIFF_VER_MINOR == {minor}",
        f"nvtiff::kOldestMinor == {min(NVTIFFS)}",
        f"nvtiff::kNewestMinor == {max(NVTIFFS)}",
    ]
    fields = pairs("planes:plane_data pitches:plane_pitch_bytes plane_count:num_planes")
    checks += [f"offsetof(nvtiff::Image, {ours}) == offsetof(nvtiffImage_t, {theirs})" for ours, theirs in fields]
    assert compiles(["nvtiff.h", "devices/cuda/nvtiff_api.h"], checks, NVTIFFS[minor] / "include")
    library = ctypes.CDLL(NVTIFFS[minor] / "lib/libnvtiff.so.0")
    assert all(hasattr(library, symbol) for _, symbol in functions)


ASK_NVTIFF = """
import ctypes as c, json
library, data = c.CDLL({path!r}), open("mosaic.tif", "rb").read()
file, info = c.c_void_p(), (c.c_uint32 * 64)()
statuses = [library.nvtiffStreamOpen(data, c.c_size_t(len(data)), c.byref(file))]
statuses += [library.nvtiffStreamGetImageInfo(file, c.c_size_t(0), info)]
print(json.dumps([max(statuses), info[1], info[2], info[6] & 0xFFFF]))
"""


def read_on_doubles(**environment):
    code = (
        "import tensorferry as f; a = f.open_raster('in.tif').read(device='cuda', gpu_decode=True);"
        "print(a.decoder, a.fallback_reason)"
    )
    printed = run_python(code, env={"LD_LIBRARY_PATH": str(DOUBLES), **environment})
    if "without nvcc" in printed:
        pytest.skip("the library was built without nvcc")
    return printed


@pytest.mark.parametrize(
    ("bands", "dtype", "tile", "options"),
    [
        (1, "u1", None, {}),
        (2, "i2", 32, {"compress": "lzw", "predictor": 2}),
        (3, "u1", 32, {"compress": "deflate", "predictor": 2}),
        (4, "f4", 32, {"compress": "lzw"}),
        (4, "f4", None, {"compress": "deflate", "blockysize": 16}),
        (13, "u2", 32, {"compress": "lzw", "predictor": 2}),
    ],
)
def test_the_real_nvtiff_accepts_our_mosaics(bands, dtype, tile, options):
    pixels = rasters.random_pixels((bands, 40, 64), dtype)
    rasters.write("in.tif", pixels, tile, interleave="pixel", **options)
    assert read_on_doubles(DOUBLES_KEEP_TIFF="mosaic.tif") == "nvtiff None"
    assert np.array_equal(rasters.read("mosaic.tif").view(dtype)[:, :32], pixels[:, :32, : tile or 64])
    for folder in NVTIFFS.values():
        answer = json.loads(run_python(ASK_NVTIFF.format(path=str(folder / "lib/libnvtiff.so.0"))))
        assert answer == [0, tile or 64, 128 if tile else 40, bands]


def test_a_wheel_of_nvtiff_is_found_and_its_failure_is_survived():
    """The real nvTIFF cannot start on the double of the driver."""
    rasters.write("in.tif", rasters.random_pixels((1, 40, 64), "u1"))
    printed = read_on_doubles(PYTHONPATH=f"{ROOT}/python:{NVTIFFS[9].parents[1]}")
    assert printed.startswith("cpu nvTIFF 0.9 failed in nvtiffDecoderCreateSimple")
