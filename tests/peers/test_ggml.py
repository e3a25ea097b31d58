"""Our kernels against ggml's, on every SIMD target."""

from pathlib import Path

import numpy as np
import pytest

from judges import ggml
from judges.arrays import assert_same_floats, gaussian
from judges.gguf_files import BLOCKS, random_blocks, read_tensors
from judges.programs import convert, simd_targets

KINDS = {
    "gaussian": lambda x: x,
    "zeros": lambda x: np.copysign(0, x),
    "constant": lambda x: np.repeat(x[:, ::32], 32, axis=1),
    "nearly constant": lambda x: np.repeat(x[:, ::32], 32, axis=1) * (1 + x * 1e-7),
    "offset": lambda x: x * 1e-3 - 1,
    "positive": np.abs,
    "negative": lambda x: -np.abs(x),
    "ties": lambda x: np.round(x * 2) / 2,
    "halves": lambda x: np.where(np.arange(x.shape[1]) % 32 == 0, 127, np.round(x * 20) + 0.5),
    "sparse": lambda x: np.where(x > 1.8, x, 0),
    "outliers": lambda x: np.where(np.abs(x) > 2.8, x * 300, x),
    "heavy tails": lambda x: x**5,
    "uneven groups": lambda x: x * 10 ** np.repeat(-np.abs(x[:, ::32]) * 4, 32, axis=1),
}
MAGNITUDES = [1, 0.02, 100, 1e-4, 1e-6, 1e-9, 1e-15, 1e-20, 1e-30, 1e-37, 1e-42]


# The packaged ggml has no decoder for these two; tests/cpp judges them by their formulas.
@pytest.mark.parametrize("encoding", sorted(set(BLOCKS) - {"q8_1", "q2_0"}))
def test_decoders_give_ggmls_bits(encoding):
    expected = ggml.dequantize(encoding, random_blocks(Path("in.gguf"), encoding, 4096))
    for simd in simd_targets():
        assert_same_floats(np.load(convert("in.gguf", Path(f"{simd}.npy"), simd=simd)), expected)


@pytest.mark.parametrize("encoding", ["q8_0", "q4_k"])
def test_encoders_give_ggmls_bytes(encoding):
    tensors = {
        f"{kind} {magnitude}": (shape(gaussian(33, 768, seed=seed)) * magnitude).astype("f4")
        for kind, shape in KINDS.items()
        for seed, magnitude in enumerate(MAGNITUDES)
    }
    np.savez("in.npz", **tensors)
    expected = {name: (encoding, ggml.quantize(encoding, values).tobytes()) for name, values in tensors.items()}
    for simd in simd_targets():
        ours = read_tensors(convert("in.npz", Path(f"{simd}.gguf"), "--quantize", encoding, "--pure", simd=simd))
        assert [name for name in expected if ours[name] != expected[name]] == [], simd
