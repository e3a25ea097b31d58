import array
import io
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from safetensors.numpy import load, load_file, save, save_file

import tensorferry as ferry
from judges.arrays import FP8_DTYPES, NUMPY_DTYPES, assert_identical, gaussian, random_bits
from judges.gguf_files import read_keys, read_tensors
from judges.models import write_model
from judges.programs import convert


class OnlyDLPack:
    def __init__(self, inner):
        self.__dlpack__ = inner.__dlpack__


class LegacyDLPack:
    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, stream=None):
        return self.inner.__dlpack__()


@given(
    st.data(), st.sampled_from(NUMPY_DTYPES[:-1]), st.sampled_from([np.asarray, OnlyDLPack, LegacyDLPack, memoryview])
)
def test_save_takes_any_strides(data, dtype, wrap):
    view = random_bits(dtype, (4, 70, 66)).transpose(data.draw(st.permutations(range(3))))
    view = np.asarray(view[data.draw(basic_indices(view.shape))])
    assert ferry.save(None, {"a": wrap(view), "tied": view}) == save({"a": view.copy(), "tied": view.copy()})


def test_save_takes_other_kinds_of_array():
    small = {name: random_bits(dtype).T for name, dtype in {"bf16": ml_dtypes.bfloat16, **FP8_DTYPES}.items()}
    assert ferry.save(None, small) == save({name: a.copy() for name, a in small.items()})
    given = {
        "broadcast": np.broadcast_to(np.arange(3), (2, 3)),
        "big-endian": np.arange(3, dtype=">f4"),
        "unaligned": np.frombuffer(bytes(range(17)), "u8", offset=1),
        "large": gaussian(1500, 1100).T[::-1],
        "scalar": np.float16(2),
        "array": array.array("h", [1, 2]),
    }
    expected = {name: np.array(a, np.asarray(a).dtype.newbyteorder("="), order="C") for name, a in given.items()}
    assert_identical(load(ferry.save(None, given)), expected)


@pytest.mark.parametrize(
    ("tensors", "error"),
    [
        ({"a": [1, 2]}, TypeError),
        ({"a": {"b": gaussian(1)}}, TypeError),
        ({1: gaussian(1)}, TypeError),
        ([gaussian(1)], TypeError),
        ({"a": np.array(["x"])}, ferry.UnsupportedError),
        ({"a": np.array([None])}, ferry.UnsupportedError),
        ({"a": np.zeros(2, ml_dtypes.float4_e2m1fn)}, ferry.UnsupportedError),
    ],
)
def test_what_is_not_an_array_is_refused(tensors, error):
    with pytest.raises(error):
        ferry.save("out.safetensors", tensors)
    assert not list(Path().iterdir())


def test_metadata_gets_types_that_hold_it_exactly():
    metadata = {
        "count": (7, "UINT32"),
        "negative": (-7, "INT32"),
        "huge": (2**63, "UINT64"),
        "half": (0.5, "FLOAT32"),
        "tenth": (0.1, "FLOAT64"),
        "flag": (True, "BOOL"),
        "chosen": (np.uint8(3), "UINT8"),
        "ids": ([1, 2], "INT32"),
        "words": (["a", "b"], "STRING"),
    }
    ferry.save("m.gguf", {}, {"config": {"a": [1]}} | {key: value for key, (value, _) in metadata.items()})
    fields = gguf.GGUFReader("m.gguf").fields
    assert {key: (fields[key].contents(), fields[key].types[-1].name) for key in metadata} == metadata
    assert fields["config"].contents() == '{"a": [1]}'

    ferry.convert("m.gguf", "n.gguf", metadata={"chosen": 4, "half": 2, "count": "8"})
    assert [gguf.GGUFReader("n.gguf").fields[key].types for key in metadata] == [fields[key].types for key in metadata]
    with pytest.raises(ValueError, match="chosen"):
        ferry.convert("m.gguf", "n.gguf", metadata={"chosen": 256})


def test_lazy_tensors_keep_their_blocks():
    ferry.convert(write_model(Path("m.gguf")), "q.gguf", quantize="Q8_0")
    with ferry.open("q.gguf") as model:
        ferry.save("copy.gguf", model, model.metadata)
        ferry.save("rows.gguf", {"rows": model["output.weight"][:2]})
    assert Path("copy.gguf").read_bytes() == Path("q.gguf").read_bytes()
    assert read_tensors(Path("rows.gguf"))["rows"] == (
        "q8_0",
        read_tensors(Path("q.gguf"))["output.weight"][1][: 2 * 272],
    )


def test_convert_takes_the_command_lines_options():
    model = write_model(Path("m.gguf"))
    options = {"pure": True, "include": "blk.*", "exclude": ["*.1.*"], "rename": {"attn": "a"}, "metadata": {"k": "v"}}
    flags = ["--pure", "--include", "blk.*", "--exclude", "*.1.*", "--rename", "attn=a", "--metadata", "k=v"]
    expected = convert(model, Path("cli.gguf"), "--quantize", "Q4_K", *flags).read_bytes()
    assert ferry.convert(model.read_bytes(), None, quantize="Q4_K", to="gguf", **options) == expected

    plan = ferry.convert(model, "out.gguf", quantize="Q4_K", dry_run=True, **options)
    assert plan.files == {"out.gguf": len(expected)}
    assert plan.tensors[0] == ("blk.0.a_k.weight", (128, 256), "bf16", "q4_k", 128 * 144)
    assert not Path("out.gguf").exists()
    assert read_keys(Path(*ferry.convert(model, Path("out.gguf"), dtype=np.float16).files))["general.file_type"] == 1
    with pytest.raises(TypeError, match="bogus"):
        ferry.convert(model, "out.gguf", bogus=1)
    with pytest.raises(ValueError, match="--to"):
        ferry.convert(model)


def test_folders_and_compressed_bytes():
    tensors = {name: gaussian(100) for name in "abc"}
    assert len(ferry.save("m/", tensors, {"epoch": "3"}, max_shard_size="400B").files) == 4
    with pytest.warns(ferry.ConversionWarning, match="no metadata"):
        assert_identical(np.load(io.BytesIO(ferry.convert("m", to="npz", compress=True))), tensors)


def test_progress_is_reported_and_can_cancel(capsys):
    save_file({"w": gaussian(1000)}, "in.safetensors")
    seen = []
    ferry.convert("in.safetensors", "a.npz", progress=lambda *numbers: seen.append(numbers))
    assert (seen[0], seen[-1]) == ((0, 4000), (4000, 4000))
    ferry.load("a.npz", progress=True)
    assert "100%  4.00 kB of 4.00 kB" in capsys.readouterr().err
    with pytest.raises(ZeroDivisionError):
        ferry.convert("a.npz", "in.safetensors", dtype="f16", progress=lambda done, total: 1 / (total - done))
    assert load_file("in.safetensors")["w"].dtype == np.float32
