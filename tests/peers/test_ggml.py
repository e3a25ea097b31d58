"""Our kernels against ggml's, on every SIMD target."""

from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors import safe_open

from judges import ggml
from judges.arrays import assert_same_floats, gaussian
from judges.gguf_files import BLOCKS, ENCODERS, WEIGHTED, random_blocks, read_tensors
from judges.models import write_imatrix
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
    "bf16": lambda x: (x.view("u4") & 0xFFFF0000).view("f4"),
    "equal peaks": np.sign,
    "sparse": lambda x: np.where(x > 1.8, x, 0),
    "outliers": lambda x: np.where(np.abs(x) > 2.8, x * 300, x),
    "heavy tails": lambda x: x**5,
    "uneven groups": lambda x: x * 10 ** np.repeat(-np.abs(x[:, ::32]) * 4, 32, axis=1),
}
MAGNITUDES = [1, 0.02, 10, 1e-4, 1e-6, 1e-9, 1e-13, 1e-15, 1e-20, 1e-30, 1e-37, 1e-38, 1e-42]
IMPORTANCES = [
    lambda x: np.exp(2 * x),
    np.ones_like,
    np.zeros_like,
    lambda x: np.where(x > 1.5, 1, 0),
    lambda x: 10 ** np.minimum(x * 8, 9),
    lambda x: np.exp(x) * 1e-30,
    lambda x: np.exp(x) * 1e9,
]
CASES = [(encoding, False) for encoding in ENCODERS] + [(encoding, True) for encoding in WEIGHTED]


# The packaged ggml has no decoder for these two; tests/cpp judges them by their formulas.
@pytest.mark.parametrize("encoding", sorted(set(BLOCKS) - {"q8_1", "q2_0"}))
def test_decoders_give_ggmls_bits(encoding):
    expected = ggml.dequantize(encoding, random_blocks(Path("in.gguf"), encoding, 4096))
    for simd in simd_targets():
        assert_same_floats(np.load(convert("in.gguf", Path(f"{simd}.npy"), simd=simd)), expected)


def assert_gives_ggmls_bytes(encoding, tensors, weighted):
    """Leaves out the tensors for which ggml's scales are not finite."""
    importance = {
        name: IMPORTANCES[i % len(IMPORTANCES)](gaussian(1, values.shape[-1], seed=i)).astype("f4") * 7
        for i, (name, values) in enumerate(tensors.items())
    }
    expected = {
        name: ggml.quantize(encoding, values, importance[name] / 7 if weighted else None)
        for name, values in tensors.items()
    }
    expected = {name: data for name, data in expected.items() if np.isfinite(ggml.dequantize(encoding, data)).all()}
    assert len(expected) > 0.85 * len(tensors)
    np.savez("in.npz", **{name: tensors[name] for name in expected})
    options = ["--imatrix", write_imatrix(Path("imatrix.gguf"), importance)] if weighted else []
    for simd in simd_targets():
        ours = read_tensors(convert("in.npz", Path(f"{simd}.gguf"), "--quantize", encoding, *options, simd=simd))
        assert [name for name, data in expected.items() if ours[name] != (encoding, data.tobytes())] == [], simd


@pytest.mark.parametrize(("encoding", "weighted"), CASES)
def test_encoders_give_ggmls_bytes_on_awkward_weights(encoding, weighted):
    columns = 736 if BLOCKS[encoding].values == 32 else 768
    tensors = {
        f"{kind} {magnitude}": (shape(gaussian(13, columns, seed=seed)) * magnitude).astype("f4")
        for kind, shape in KINDS.items()
        for seed, magnitude in enumerate(MAGNITUDES)
    }
    tensors |= {f"large {top}": np.tanh(gaussian(13, columns, seed=top)) * top for top in (3000, 60000, 400_000)}
    assert_gives_ggmls_bytes(encoding, tensors, weighted)


@pytest.mark.parametrize(("encoding", "weighted"), CASES)
def test_encoders_give_ggmls_bytes_on_real_weights(encoding, weighted):
    with safe_open(hf_hub_download("openai-community/gpt2", "model.safetensors"), "np") as gpt2:
        names = ["wte", "wpe", "h.0.attn.c_attn", "h.2.mlp.c_proj", "h.5.mlp.c_fc", "h.11.attn.c_proj"]
        tensors = {name: gpt2.get_slice(f"{name}.weight")[:100] for name in names}
    assert_gives_ggmls_bytes(encoding, tensors, weighted)


@pytest.mark.parametrize("encoding", ["iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"])
def test_grid_encoders_follow_ggmls_rounding_errors_where_values_lie_halfway(encoding):
    """In about one such block of 500, ggml picks a neighbour that could not win in real numbers."""
    scales = np.repeat(np.exp(gaussian(96, 32, seed=1)), 32, axis=1)
    tensors = {
        f"up to {top}": (np.round(np.clip(gaussian(96, 1024, seed=top) * top / 2.2, -top, top)) * scales).astype("f4")
        for top in range(2, 16)
    }
    assert_gives_ggmls_bytes(encoding, tensors, True)


def test_mxfp4_rounds_the_logarithm_as_ggml_does_below_each_power_of_two():
    peaks = ((np.arange(1, 256, dtype="u4") << 23)[:, None] - np.arange(1, 65, dtype="u4")).view("f4").reshape(-1, 1)
    assert_gives_ggmls_bytes("mxfp4", {"w": peaks * np.linspace(-1, 1, 32, dtype="f4")}, False)


@pytest.mark.parametrize("encoding", ["q4_0", "q8_0", "tq2_0"])
def test_scales_round_to_f16_as_ggmls_do(encoding):
    halves = np.arange(0x7C00, dtype="u2").view("f2").astype("f4")
    middles = ((halves[:-1] + halves[1:]) / 2).view("i4")
    scales = (middles[:, None] + np.arange(-1, 2, dtype="i4")).view("f4").reshape(-1, 1)
    values = np.zeros((len(scales), BLOCKS[encoding].values), "f4")
    values[:, :1] = scales * {"q4_0": 8, "q8_0": 127, "tq2_0": 1}[encoding]
    assert_gives_ggmls_bytes(encoding, {"w": values}, False)
