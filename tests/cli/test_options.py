import json
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from judges.arrays import FP8_DTYPES, assert_identical, assert_same_floats, gaussian, random_bits
from judges.gguf_files import read_keys
from judges.models import write_model
from judges.programs import convert, error_of, inspect, run, simd_targets
from judges.safetensors_files import read_metadata, read_raw

IN, OUT = Path("in.safetensors"), Path("out.safetensors")
FLOATS = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16, **FP8_DTYPES}


@pytest.fixture
def layers():
    save_file({name: gaussian(2, 32) for name in ["m.0.weight", "m.0.bias", "m.1.weight", "head"]}, IN, {"note": "x"})


def names_after(*options):
    return sorted(load_file(convert(IN, OUT, *options)))


@pytest.mark.parametrize("target", [name for name in FLOATS if name != "f8_e8m0"])
def test_casts_agree_with_numpy_and_ml_dtypes(target):
    tensors = {name: random_bits(dtype, (20_001,)) for name, dtype in FLOATS.items()}
    if target not in ("f64", "f32", "f16"):
        del tensors["f64"]  # ml_dtypes rounds these twice.
    save_file(tensors, IN)
    result = read_raw(convert(IN, OUT, "--dtype", target, "--allow-inexact"))
    dtype = FLOATS[target]
    for name, array in tensors.items():
        with np.errstate(all="ignore"):
            wide = array.astype("f8")
            if target in ("f8_e4m3", "f8_e4m3fnuz", "f8_e5m2fnuz"):
                wide = wide.clip(float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max))
            assert_same_floats(np.frombuffer(result[name][2], dtype), wide.astype(dtype))


def test_dtype_leaves_integers_alone_and_counts_overflows():
    others = {"i": np.array([70_000]), "b": np.array([True]), "c": np.array([1j], "c8")}
    save_file({"w": np.array([1, 7e4, -7e4, np.inf], "f4"), **others}, IN)
    said = run("convert", IN, OUT, "--dtype", "half", "--allow-inexact").stderr
    assert '2 values overflowed f16 and became infinity, in "w"' in said
    assert_identical(load_file(OUT), {"w": np.array([1, np.inf, -np.inf, np.inf], "f2"), **others})


def test_what_the_target_lacks_widens_exactly():
    wider = {"?": "i1", "u1": "i2", "u2": "i4", "u4": "i8"}
    tensors = {dtype: random_bits(dtype) for dtype in wider}
    fp8 = np.array([0.001953125, -448], ml_dtypes.float8_e4m3fn)
    save_file({**tensors, "fp8": fp8}, IN)
    result = {t.name: t.data for t in gguf.GGUFReader(convert(IN, Path("out.gguf"))).tensors}
    assert_identical(result, {"fp8": fp8.astype("f2"), **{name: a.astype(wider[name]) for name, a in tensors.items()}})


def test_what_cannot_be_exact_is_refused_with_the_flag():
    np.savez("in.npz", big=np.array([2**63], "u8"), z=np.array([0.1j]))
    assert "--exclude" in error_of("convert", "in.npz", "out.gguf")
    assert "--dtype c64" in error_of("convert", "in.npz", OUT)
    assert load_file(convert("in.npz", OUT, "--dtype", "c64"))["z"] == np.complex64(0.1j)


def test_globs(layers):
    assert names_after("--include", "m.*", "--include", "head", "--exclude", "*.bias") == [
        "head",
        "m.0.weight",
        "m.1.weight",
    ]
    assert "no tensor" in error_of("convert", IN, "x.npz", "--include", "weight")
    assert '"typo*" matches no tensor' in run("convert", IN, OUT, "--exclude", "typo*").stderr
    run("convert", "--include", "head", IN, OUT)
    assert list(load_file(OUT)) == ["head"]


def test_renames_follow_the_globs_in_order(layers):
    assert names_after("--include", "m.0.*", "--rename", "m.=", "--rename", "0=a=b", "--rename", "i=") == [
        "a=b.bas",
        "a=b.weght",
    ]
    assert '"m.0.weight" and "m.1.weight"' in error_of("convert", IN, OUT, "--rename", "1=0")


def test_metadata_edits(layers):
    edits = [
        "note=a=b",
        "n:u32=7",
        "f:float32=0.5",
        "yes:bool=True",
        'list:str[]=["a,b"]',
        "plain=7",
        "url:a:str=x",
        "e=",
    ]
    options = [word for edit in edits for word in ("--metadata", edit)]
    expected = {"note": "a=b", "n": 7, "f": 0.5, "yes": True, "list": ["a,b"], "plain": "7", "url:a": "x", "e": ""}
    assert read_keys(convert(IN, Path("a.gguf"), *options)) == expected
    assert read_metadata(convert(IN, OUT, *options)) == {
        key: value if isinstance(value, str) else json.dumps(value) for key, value in expected.items()
    }
    edited = gguf.GGUFReader(convert("a.gguf", Path("b.gguf"), "--metadata", "n=8")).fields["n"]
    assert (edited.contents(), edited.types) == (8, [gguf.GGUFValueType.UINT32])
    assert "u32" in error_of("convert", "a.gguf", "c.gguf", "--metadata", "n=-1", status=2)


def test_metadata_that_is_left_out_is_named(layers):
    assert '"note"' in run("convert", IN, "out.npz", "--quiet").stderr


def test_the_format_comes_from_the_bytes_and_to(layers):
    assert inspect(convert(IN, Path("misnamed.npz"), "--to", "GGUF"))["format"] == "gguf"
    assert inspect(convert(IN, Path("LOUD.NPZ")))["format"] == "npz"


@pytest.mark.parametrize("name", ["out.safetensors", "out.npz", "out.gguf"])
def test_a_dry_run_gives_the_exact_size_and_writes_nothing(layers, name):
    plan = run("convert", IN, name, "--dtype", "bf16", "--dry-run").stdout
    assert list(Path().iterdir()) == [IN]
    assert f"({convert(IN, Path(name), '--dtype', 'bf16', '--sync').stat().st_size} bytes)" in plan
    assert plan.count("bf16") == 4


def test_messages_go_to_standard_error_unless_quiet(layers):
    result = run("convert", IN, OUT)
    assert (result.stdout, result.stderr[:33]) == ("", "wrote out.safetensors: 4 tensors,")
    assert run("convert", IN, OUT, "--quiet").stderr == ""


def test_the_bytes_do_not_depend_on_threads_or_instruction_set():
    model = write_model(Path("in.gguf"), vocab=4096)
    for name, *options in [("a.gguf", "--quantize", "Q4_K", "--pure"), ("a.npz", "--dtype", "f16", "--compress")]:
        runs = enumerate(simd_targets(), 1)
        assert (
            len({convert(model, Path(name), *options, "--threads", n, simd=simd).read_bytes() for n, simd in runs}) == 1
        )


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "frobnicate",
        "inspect",
        "convert in",
        "convert in out.txt",
        "convert in gguf",
        "convert in out.npz --bogus",
        "convert in out.npz --to zip",
        "convert in out.npz --dtype f17",
        "convert in out.npz --dtype i8",
        "convert in out.npz --dtype f8_e4m3",
        "convert in out.npz --quantize Q8_0",
        "convert in out.npz --max-shard-size 1GB",
        "convert in out.gguf --quantize Q9",
        "convert in out.gguf --pure",
        "convert in out.gguf --compress",
        "convert in out.gguf --threads 0",
        "convert in out.gguf --threads -1",
        "convert in out.gguf --max-shard-size big",
        "convert in out.gguf --rename a",
        "convert in out.gguf --rename =a",
        "convert in out.gguf --metadata a",
    ],
)
def test_wrong_usage_exits_with_2(arguments):
    assert error_of(*arguments.split(), status=2).startswith("error: ")


def test_help_and_version():
    assert "--max-shard-size" in run("convert", "--help").stdout
    assert simd_targets()[0] in run("--version", simd="").stdout
