"""Quantizing from Python, in memory and into files."""

from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorferry as ferry
from judges.arrays import assert_same_floats, gaussian
from judges.gguf_files import BLOCKS, ENCODERS, WEIGHTED, read_tensors
from judges.models import random_importance, write_imatrix, write_model
from judges.programs import convert


def ggml_type(encoding):
    return gguf.GGMLQuantizationType(BLOCKS[encoding].code)


@given(
    st.sampled_from(["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "tq1_0", "tq2_0", "mxfp4"]),
    st.lists(st.integers(1, 9), min_size=1, max_size=3),
    st.sampled_from(["f4", "f2", ml_dtypes.bfloat16]),
    st.sampled_from("CF"),
)
def test_arrays_get_gguf_pys_blocks(encoding, shape, dtype, order):
    values = gaussian(*shape[:-1], shape[-1] * BLOCKS[encoding].values).astype(dtype, order=order)
    expected = gguf.quantize(np.ascontiguousarray(values, "f4"), ggml_type(encoding))
    blocks = ferry.quantize(values, ggml_type(encoding))
    assert blocks.dtype == np.uint8
    assert np.array_equal(blocks, expected)


@pytest.mark.parametrize("encoding", [name for name in ENCODERS if name != "q1_0"])  # gguf-py has no Q1_0.
def test_blocks_decode_as_in_gguf_py(encoding):
    blocks = ferry.quantize(gaussian(3, 5, 512), encoding.upper())
    expected = gguf.dequantize(blocks, ggml_type(encoding))
    assert ferry.dequantize(blocks, encoding).shape == (3, 5, 512)
    assert_same_floats(ferry.dequantize(blocks, encoding), expected)
    assert_same_floats(ferry.dequantize(blocks[:, ::2], encoding, "f16"), expected[:, ::2].astype("f2"))


@pytest.mark.parametrize("encoding", WEIGHTED)
def test_importance_lowers_the_error_where_it_counts(encoding):
    values, importance = gaussian(64, 512), np.exp(2 * gaussian(512, seed=1))
    plain, weighted = (ferry.quantize(values, encoding, columns) for columns in (np.ones_like(importance), importance))
    errors = [np.sum(importance * (ferry.dequantize(blocks, encoding) - values) ** 2) for blocks in (weighted, plain)]
    assert errors[0] < 0.9 * errors[1]
    ferry.save("w.gguf", {"w": values}, quantize=encoding, imatrix={"w": importance})
    assert read_tensors(Path("w.gguf"))["w"] == (encoding, weighted.tobytes())


@pytest.mark.parametrize("encoding", ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "q1_0"])
@pytest.mark.filterwarnings("ignore:--imatrix changes no tensor")
def test_a_saved_tensor_gets_the_blocks_of_its_array(encoding):
    values, importance = gaussian(3, 4, 512), np.exp(gaussian(3, 512, seed=1))
    ferry.save("w.gguf", {"w": values}, quantize=encoding, imatrix={"w": importance})
    blocks = b"".join(ferry.quantize(values[i], encoding, importance[i]).tobytes() for i in range(3))
    assert read_tensors(Path("w.gguf"))["w"] == (encoding, blocks)


def test_empty_arrays_stay_empty():
    assert ferry.quantize(np.zeros((0, 256), "f4"), "q4_k", np.ones(256)).shape == (0, 144)
    assert ferry.dequantize(np.zeros((3, 0), "u1"), "q4_k").shape == (3, 0)


def test_bad_arguments_say_what_is_wrong():
    values = gaussian(2, 256)
    for error, cause, call in [
        (ValueError, "only read", lambda: ferry.quantize(values, "nvfp4")),
        (ValueError, "needs an importance", lambda: ferry.quantize(values, "iq2_xs")),
        (ferry.Error, '1 tensor in iq1_s: "w"', lambda: ferry.save("w.gguf", {"w": values}, quantize="IQ1_S")),
        (ValueError, "is a dtype", lambda: ferry.quantize(values, "f16")),
        (ferry.UnsupportedError, "multiple of 256", lambda: ferry.quantize(values[:, :32], "q4_k")),
        (ferry.UnsupportedError, "multiple of 32", lambda: ferry.quantize(1.0, "q8_0")),
        (ferry.Error, "NaN", lambda: ferry.quantize(values * np.nan, "q4_k")),
        (ferry.Error, "needs 256", lambda: ferry.quantize(values, "q4_k", np.ones(255))),
        (ferry.Error, r"needs \[2, 256\]", lambda: ferry.quantize(values[:, None], "q4_k", np.ones((256, 2)))),
        (ValueError, "A mix such as", lambda: ferry.quantize(values, "Q4_K_M")),
        (ferry.UnsupportedError, "only floats", lambda: ferry.quantize(np.zeros(32, "u1"), "q8_0")),
        (ValueError, "imatrix is empty", lambda: ferry.save("w.gguf", {"w": values}, quantize="Q4_0", imatrix={})),
        (ValueError, "multiple of 144", lambda: ferry.dequantize(np.zeros(143, "u1"), "q4_k")),
        (ValueError, "u8", lambda: ferry.dequantize(np.zeros(144, "f4"), "q4_k")),
    ]:
        with pytest.raises(error, match=cause):
            call()


def test_convert_takes_llama_quantizes_options():
    model = write_model(Path("model.gguf"), width=320, rows=4)
    imatrix = write_imatrix(Path("imatrix.gguf"), random_importance(model))
    flags = "--exclude-weights attn_k --tensor-type attn_q=q4_1 --token-embedding-type q5_1 --leave-output-tensor"
    expected = convert(model, Path("cli.gguf"), "--quantize", "Q4_K_M", "--imatrix", imatrix, *flags.split())
    with pytest.warns(ferry.ConversionWarning, match="no entry") as warned:
        report = ferry.convert(
            model,
            "out.gguf",
            quantize="Q4_K_M",
            imatrix=imatrix,
            exclude_weights="attn_k",
            tensor_type={"attn_q": "q4_1"},
            token_embedding_type="q5_1",
            leave_output_tensor=True,
            report=True,
        )
    assert len(warned) == 1
    assert Path("out.gguf").read_bytes() == expected.read_bytes()
    assert report.fallbacks["blk.0.attn_k.weight"] == "q4_k"
    assert 5 < report.bits_per_weight < 16

    worst, *others = report.errors
    assert worst.endswith(("attn_q.weight", "ffn_down.weight"))
    assert all(report.errors[name].relative <= report.errors[worst].relative for name in others)
    assert "output.weight" not in report.errors
    error = ferry.load("out.gguf", dtype="f64")[worst] - ferry.load(model, dtype="f64")[worst]
    assert report.errors[worst].max_abs == np.abs(error).max()


def test_load_warns_of_a_glob_that_matches_nothing():
    ferry.save("w.safetensors", {"w": np.zeros(2)})
    for copy in (True, False):
        with pytest.warns(ferry.ConversionWarning, match='"x\\*" matches no tensor'):
            assert list(ferry.load("w.safetensors", copy=copy, include=["w", "x*"])) == ["w"]
