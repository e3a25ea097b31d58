"""Compiled Core ML models, against NumPy. tests/peers has the packages that coremltools makes."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import tensorferry as ferry
from judges.arrays import assert_identical
from judges.coreml_files import TYPES, Compiled, inline, packed
from judges.programs import convert, error_of, inspect, peak_memory

RANDOM = np.random.default_rng(0)


def halves(*shape):
    return RANDOM.normal(size=shape).astype("f2")


def spread(table, shape):
    for axis, size in enumerate(shape):
        table = np.repeat(table, size // table.shape[axis], axis)
    return table


def assert_reads(tensor, expected):
    """Whole, and in parts that start inside bytes, blocks and vectors."""
    assert_identical({"w": tensor.numpy()}, {"w": expected.astype("f4")})
    for _ in range(5):
        part = tuple(slice(*sorted(RANDOM.integers(0, n + 1, 2)), RANDOM.integers(1, 3)) for n in expected.shape)
        assert_identical({"w": tensor[part].numpy()}, {"w": expected[part].astype("f4")})


def simple_model():
    model = Compiled()
    model.const("w", model.blob("fp16", halves(4, 5)))
    model.constexpr(
        "q",
        [4, 6],
        "blockwise_shift_scale",
        data=model.blob("int4", np.ones((4, 6))),
        scale=inline("fp16", halves(4, 2)),
    )
    return model.write()


@pytest.mark.parametrize("kind", TYPES)
def test_a_constant_keeps_its_type(kind):
    _, dtype, bits = TYPES[kind]
    least = -(1 << bits - 1) if dtype[0] == "i" else 0
    values = (
        halves(7, 9).astype(dtype) if dtype[0] == "f" else RANDOM.integers(least, least + (1 << bits), (7, 9), dtype)
    )
    model = Compiled()
    model.const("stored", model.blob(kind, values))
    model.const("inline", inline(kind, values))
    assert_identical(ferry.load(model.write()), {"stored": values, "inline": values})


def test_axes_scalars_and_strings_are_not_weights():
    model = Compiled()
    model.const("bias", inline("fp16", [np.inf, -0.0, 0.5]))
    model.const("axes", inline("int32", [0, -1]))
    model.const("epsilon", inline("fp32", 1e-5))
    model.const("mode", r'string("a \" = const( } ;")')
    model.const("old", "tensor<fp16, []>(0x1p-3)")
    path = model.write()
    assert_identical(ferry.load(path), {"bias": np.array([np.inf, -0.0, 0.5], "f2")})
    assert list(ferry.open(path, parts=True)) == ["bias", "axes", "epsilon", "old"]


@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 5)), min_size=1, max_size=4),
    st.sampled_from(["int4", "uint8"]),
)
def test_blockwise_on_any_axes(groups, kind):
    shape, table = [count * size for count, size in groups], [count for count, _ in groups]
    data, offset, scale = RANDOM.integers(0, 8, shape), RANDOM.integers(0, 8, table), halves(*table)
    model = Compiled()
    model.constexpr(
        "w",
        shape,
        "blockwise_shift_scale",
        data=model.blob(kind, data),
        scale=model.blob("fp16", scale),
        offset=inline(kind, offset),
    )
    assert_reads(ferry.open(model.write())["w"], (data - spread(offset, shape)).astype("f2") * spread(scale, shape))


@given(
    st.lists(st.tuples(st.integers(1, 3), st.integers(1, 5)), min_size=1, max_size=3),
    st.sampled_from([1, 2, 3, 4, 6, 8]),
    st.integers(1, 3),
    st.data(),
)
def test_palettes_of_any_width_groups_and_vectors(groups, bits, vector, data):
    shape, table = [count * size for count, size in groups], [count for count, _ in groups]
    axis = data.draw(st.integers(0, len(shape) - 1))
    indexes, palettes = RANDOM.integers(0, 1 << bits, shape), halves(*table, 1 << bits, vector)
    vectors = spread(palettes, shape)[(*np.indices(shape), indexes)]
    expected = np.moveaxis(vectors, -1, axis + 1).reshape([n * vector if i == axis else n for i, n in enumerate(shape)])
    model = Compiled()
    model.constexpr(
        "w",
        expected.shape,
        "lut_to_dense",
        indices=model.blob(f"uint{bits}", indexes),
        lut=model.blob("fp16", palettes),
        vector_axis=inline("int32", axis - len(shape)),
    )
    assert_reads(ferry.open(model.write())["w"], expected)


def test_long_runs_of_4_bit_indexes():
    indexes, palettes = RANDOM.integers(0, 16, (2, 333)), halves(2, 1, 16, 1)
    model = Compiled()
    model.constexpr(
        "w", (2, 333), "lut_to_dense", indices=model.blob("uint4", indexes), lut=model.blob("fp16", palettes)
    )
    assert_reads(ferry.open(model.write())["w"], np.take_along_axis(palettes[:, 0, :, 0], indexes, 1))


@pytest.mark.parametrize("scale_kind", ["fp16", "fp32"])
@pytest.mark.parametrize(
    ("kind", "offset_kind"), [("int8", "int8"), ("int8", "fp16"), ("int8", "fp32"), ("fp32", "fp16")]
)
def test_blockwise_rounds_each_step_as_numpy_does(kind, offset_kind, scale_kind):
    shape, table = (6, 10, 3, 3), (6, 2, 1, 1)
    data, offset, scale = (
        (RANDOM.uniform(-99, 99, size)).astype(TYPES[name][1])
        for size, name in [(shape, kind), (table, offset_kind), (table, scale_kind)]
    )
    model = Compiled()
    operands = {"data": model.blob(kind, data), "offset": model.blob(offset_kind, offset)}
    model.constexpr("w", shape, "blockwise_shift_scale", scale=model.blob(scale_kind, scale), **operands)
    expected = (data.astype(scale.dtype) - spread(offset, shape)) * spread(scale, shape)
    assert_reads(ferry.open(model.write())["w"], expected.astype(scale.dtype))


def test_a_scale_that_was_cast_is_fp32():
    data, scale = RANDOM.integers(-128, 128, (4, 64)), halves(4, 1)
    model = Compiled()
    model.constexpr("scale", scale.shape, "cast", source_val=model.blob("fp16", scale))
    model.constexpr("w", data.shape, "blockwise_shift_scale", data=model.blob("int8", data), scale="scale")
    assert_reads(ferry.open(model.write())["w"], data.astype("f4") * scale.astype("f4"))


@pytest.mark.parametrize("shape", [(3, 3), (301, 1001)])
def test_sparse_in_both_layouts(shape):
    mask = RANDOM.random(shape) < 0.3
    expected = np.where(mask, halves(*shape), 0)
    model = Compiled()
    values = model.blob("fp16", expected[mask])
    model.constexpr(
        "new",
        shape,
        "sparse_to_dense",
        nonzero_data=values,
        mask=inline("uint1", mask * 1) if mask.size < 10 else model.blob("uint1", mask),
    )
    model.constexpr(
        "old",
        shape,
        "sparse_to_dense",
        nonzero_data=values,
        mask=model.blob("uint8", list(packed(mask, 1))),
        shape=inline("uint32", shape),
    )
    for tensor in ferry.open(model.write()).values():
        assert_reads(tensor, expected)


def test_a_compressed_weight_tells_how_it_is_stored():
    path = simple_model()
    listed = inspect(path)
    assert listed["format"] == "coreml"
    assert [(t["name"], t["dtype"], t["encoding"], t["nbytes"]) for t in listed["tensors"]] == [
        ("w", "f16", "f16", 40),
        ("q", "f32", "coreml_blockwise", 12 + 16),
    ]
    assert list(ferry.open(path, parts=True)) == ["w", "q.data", "q.scale"]
    loaded = ferry.load(path)
    assert_identical(safetensors.numpy.load_file(convert(path, Path("out.safetensors"))), loaded)
    assert_identical(ferry.load(convert(path / "model.mil", Path("out.npz"), "--compress")), loaded)
    assert_identical(dict(ferry.load(pickle.loads(pickle.dumps(ferry.open(path))))), loaded)
    assert_identical({"q": ferry.load(path, dtype="f16")["q"]}, {"q": loaded["q"].astype("f2")})
    assert ferry.open(path)["w"].numpy(copy=False).tolist() == loaded["w"].tolist()
    with pytest.raises(ValueError, match="without a copy"):
        ferry.open(path)["q"].numpy(copy=False)


def test_functions_list_a_shared_weight_once():
    model = Compiled()
    shared = model.blob("fp16", halves(10))

    def add_weights():
        model.const("shared", shared)
        model.const("own", model.blob("fp16", halves(10)))

    add_weights()
    others = model.function("prefill")
    others += others.replace("prefill", "twin")
    add_weights()
    assert list(ferry.open(model.write(functions=others))) == ["shared", "own", "prefill.own", "twin.own"]


def test_nested_blocks_and_operands_that_have_names():
    model = Compiled()
    model.const("codes", model.blob("int8", np.arange(12)))
    model.const("scale", inline("fp16", [0.5]))
    model.constexpr("w", [12], "blockwise_shift_scale", data="codes", scale="scale")
    model.statements.append("tensor<fp16, [?]> y = mul(x = x, y = scale);")
    for _ in range(2):
        model.statements.append("fp16 z = cond(pred = p) () {")
        model.const("inner", model.blob("fp16", halves(10)))
        model.statements.append("} -> (inner);")
    assert list(ferry.open(model.write())) == ["scale", "w", "inner", "inner.1"]


def test_a_pipeline_shares_its_folder_of_weights():
    model = Compiled("@model_path/../model1/weights/weight.bin")
    for stage in range(2):
        model.const("w", model.blob("fp16", [stage] * 10))
        model.write(f"pipeline.mlmodelc/model{stage}")
    Path("pipeline.mlmodelc/coremldata.bin").touch()
    assert {name: array[0] for name, array in ferry.load("pipeline.mlmodelc").items()} == {"model0.w": 0, "model1.w": 1}


def test_a_pipeline_is_whole_or_says_what_it_lacks():
    for stage in range(3):
        model = Compiled()
        model.const("w", model.blob("fp16", [stage] * 10))
        model.write(f"pipeline/model{stage}")
    Path("pipeline/model1/model.mil").rename("pipeline/model1/model.espresso.net")
    file = ferry.open("pipeline")
    assert (list(file), list(file.skipped)) == (["model0.w", "model2.w"], ["model1.*"])
    Path("pipeline/model1/model.espresso.net").unlink()
    assert "model1/model.mil: this part of the model is missing" in error_of("inspect", "pipeline")
    shutil.rmtree("pipeline/model1")
    assert "model1: this part of the model is missing" in error_of("inspect", "pipeline")


def test_converting_takes_constant_memory():
    model = Compiled()
    shape = (1, 4096, 16384)
    model.constexpr(
        "w",
        shape,
        "lut_to_dense",
        indices=model.blob("uint8", np.zeros(shape, "u1")),
        lut=model.blob("fp16", halves(1, 256, 1, 256, 1)),
    )
    assert peak_memory("convert", model.write(), "out.safetensors", "--threads", 2) < 32 << 20


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("@model_path/weights", "@model_path/../weights", "not inside the model"),
        ("@model_path/weights", "@model_path//etc", "not inside the model"),
        ("weight.bin", "other.bin", "is missing"),
        ("uint64(64)", "uint64(128)", "does not start fp16"),
        ("uint64(64)", "uint64(18446744073709551615)", "truncated"),
        ("[4, 5]", "[4, 6]", "does not start fp16"),
        ("[4, 5]", "[4294967296, 4294967296]", "impossible shape"),
        ("[4, 5]> w", "[5, 4]> w", "declared with the shape"),
        ("[4, 2]", "[8, 1]", "does not fit"),
        ("[4, 2]", "[4, 3]", "needs 24 bytes"),
        ("scale =", "offset =", "has no scale"),
        ("val =", "other =", "its value is missing"),
        ("<fp16, [4, 5]> w", "<int8, [4, 5]> w", "declared as int8"),
        ("0x1.", "0z1.", "line 6: expected a value of fp16"),
    ],
)
def test_damage_is_named(old, new, message):
    program = simple_model() / "model.mil"
    program.write_text(program.read_text().replace(old, new))
    assert message in error_of("inspect", program.parent)


def test_any_cut_is_an_error():
    path = simple_model()
    for name in "model.mil", "weights/weight.bin":
        whole = (path / name).read_bytes()
        for size in range(len(whole)):
            (path / name).write_bytes(whole[:size])
            with pytest.raises(ferry.FormatError):
                ferry.load(path)
        (path / name).write_bytes(whole)


def test_a_mask_must_match_its_values():
    model = Compiled()
    model.constexpr(
        "w", [16], "sparse_to_dense", nonzero_data=model.blob("fp16", halves(15)), mask=model.blob("uint1", np.ones(16))
    )
    assert "has 15 values, but its mask has places for 16" in error_of("convert", model.write(), "out.npz")
    assert not Path("out.npz").exists()


def test_what_cannot_be_computed_spoils_only_its_own_tensor():
    model = Compiled()
    model.const("w0", model.blob("fp16", halves(10)))
    for link in range(100):  # Each link doubles the work.
        model.constexpr(f"w{link + 1}", [10], "blockwise_shift_scale", data=f"w{link}", scale=f"w{link}")
    model.constexpr("new", [3], "of_the_future", data=inline("fp16", [1.0]))
    model.constexpr("newer", [10], "blockwise_shift_scale", data="w0", scale="w0", bias="w0")
    model.const("plain", inline("fp32", [1.0]))
    file = ferry.open(model.write())
    assert file["plain"].numpy().tolist() == [1]
    for name, message in [("w100", "chain"), ("new", "constexpr_of_the_future"), ("newer", "bias")]:
        with pytest.raises(ferry.UnsupportedError, match=message):
            file[name].numpy()


def test_the_wrong_path_gets_a_hint():
    path = simple_model()
    assert "give its .mlpackage" in error_of("inspect", path / "weights/weight.bin")
    assert "holds Core ML models" in error_of("inspect", ".")
    with pytest.raises(ferry.UnsupportedError, match="open it by its path"):
        ferry.open((path / "model.mil").read_bytes())
    (path / "model.espresso.net").touch()
    assert "neuralnetwork" in error_of("inspect", path)


@pytest.mark.parametrize(
    ("entry", "message"), [({"path": "../../secret"}, "not inside"), ({}, "does not give"), ({"path": "a"}, "missing")]
)
def test_a_manifest_stays_inside_its_package(entry, message):
    Path("m.mlpackage/Data").mkdir(parents=True)
    Path("m.mlpackage/Manifest.json").write_text(
        json.dumps({"rootModelIdentifier": "A", "itemInfoEntries": {"A": entry}})
    )
    assert message in error_of("inspect", "m.mlpackage")
