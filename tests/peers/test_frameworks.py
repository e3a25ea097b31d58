"""JAX and MLX, and DLPack's own header."""

import subprocess

import jax
import ml_dtypes
import mlx.core as mx
import numpy as np
import pytest

import tensorferry as ferry
from judges.arrays import assert_identical, gaussian
from judges.programs import PEERS, ROOT

VALUES = np.abs(gaussian(3, 4)) * 9
TENSORS = {
    np.dtype(dtype).name: VALUES.astype(dtype)
    for dtype in ["?", "u1", "i2", "i4", "f2", "f4", "c8", ml_dtypes.bfloat16]
}
TENSORS |= {"scalar": np.array(2, "f4"), "empty": VALUES[:0]}
FP8 = {"fp8": VALUES.astype(ml_dtypes.float8_e4m3fn)}


def test_jax_both_ways():
    data = ferry.save(None, TENSORS | FP8)
    loaded = ferry.load(data, "jax")
    assert all(isinstance(array, jax.Array) for array in loaded.values())
    assert_identical({name: np.asarray(array) for name, array in loaded.items()}, TENSORS | FP8)
    assert ferry.save(None, loaded) == data
    assert ferry.load(data, "jax", dtype=jax.numpy.bfloat16)["float32"].dtype == jax.numpy.bfloat16


def test_jax_shares_the_memory():
    array = ferry.open(ferry.save(None, {"w": VALUES}))["w"].read()
    assert jax.numpy.from_dlpack(array, copy=False).unsafe_buffer_pointer() == array.numpy().ctypes.data


def test_narrowing_is_never_silent():
    with pytest.warns(ferry.ConversionWarning, match="from i64 to i32"):
        assert ferry.load(ferry.save(None, {"w": np.array([7])}), "jax")["w"].tolist() == [7]
    with pytest.warns(ferry.ConversionWarning), pytest.raises(ferry.Error, match="outside the range"):
        ferry.load(ferry.save(None, {"w": np.array([2**40])}), "jax")
    with pytest.warns(ferry.ConversionWarning, match="from f64 to f32"):
        ferry.load(ferry.save(None, {"w": np.array([0.1])}), "mlx")


def test_mlx_both_ways():
    data = ferry.save(None, TENSORS)
    loaded = ferry.load(data, "mlx")
    assert loaded["bfloat16"].dtype == mx.bfloat16
    assert ferry.save(None, loaded) == data
    assert ferry.load(ferry.save(None, {"w": loaded["float32"].T}))["w"].tolist() == VALUES.T.tolist()
    assert ferry.load(ferry.save(None, FP8), "mlx")["fp8"].tolist() == FP8["fp8"].astype("f4").tolist()


def test_our_dlpack_layout_is_the_real_headers():
    fields = {
        "Tensor:DLTensor": """data ndim shape strides byte_offset code:dtype.code bits:dtype.bits lanes:dtype.lanes
            device_type:device.device_type device_id:device.device_id""",
        "Versioned:DLManagedTensorVersioned": """major:version.major minor:version.minor manager_ctx deleter flags
            dl_tensor""",
        "Legacy:DLManagedTensor": "dl_tensor manager_ctx deleter",
    }
    constants = """kMajorVersion:DLPACK_MAJOR_VERSION kIsCopiedFlag:DLPACK_FLAG_BITMASK_IS_COPIED
        kSubBytePaddedFlag:DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED kCpu:kDLCPU kCudaHost:kDLCUDAHost
        kReadOnlyFlag:DLPACK_FLAG_BITMASK_READ_ONLY kCuda:kDLCUDA
        kRocmHost:kDLROCMHost kCudaManaged:kDLCUDAManaged kInt:kDLInt kUInt:kDLUInt kFloat:kDLFloat kBfloat:kDLBfloat
        kComplex:kDLComplex kBool:kDLBool kE4M3Fn:kDLFloat8_e4m3fn kE4M3Fnuz:kDLFloat8_e4m3fnuz kE5M2:kDLFloat8_e5m2
        kE5M2Fnuz:kDLFloat8_e5m2fnuz kE8M0Fnu:kDLFloat8_e8m0fnu kE2M3Fn:kDLFloat6_e2m3fn kE3M2Fn:kDLFloat6_e3m2fn
        kE2M1Fn:kDLFloat4_e2m1fn"""

    def pairs(text):
        return [(word.split(":")[0], word.split(":")[-1]) for word in text.split()]

    checks = [f"int(ours::{a}) == int({b})" for a, b in pairs(constants)]
    for names, members in fields.items():
        [(ours, theirs)] = pairs(names)
        checks.append(f"sizeof(ours::{ours}) == sizeof({theirs})")
        checks += [f"offsetof(ours::{ours}, {a}) == offsetof({theirs}, {b})" for a, b in pairs(members)]
    headers = [ROOT / "include/tensorferry/dlpack.h", PEERS / "include/dlpack/dlpack.h", ROOT / "src/load/dlpack_abi.h"]
    source = "".join(f'#include "{header}"\n' for header in headers) + "namespace ours = ferry::dlpack;\n"
    source += "".join(f"static_assert({check});\n" for check in checks)
    command = ["c++", "-std=c++20", "-fsyntax-only", f"-I{ROOT}/include", "-xc++", "-"]
    assert subprocess.run(command, input=source, text=True, check=False).returncode == 0
