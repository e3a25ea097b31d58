import argparse
import collections
import contextlib
import json
import random
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tensorferry as ferry
from judges.arrays import assert_identical, gaussian
from judges.torch_files import Call, Storage, checkpoint, tensor, view, zipped

W = gaussian(3, 4)
FORMS = ["zip", "deflated", "big-endian", "legacy"]
pytestmark = pytest.mark.filterwarnings("ignore::tensorferry.ConversionWarning")


@pytest.mark.parametrize("form", FORMS)
def test_views_of_one_storage(form):
    flat = gaussian(1_000_000)
    storage = Storage(flat)
    layouts = {
        "whole": (0, (1000, 1000), (1000, 1)),
        "transposed": (0, (1000, 1000), (1, 1000)),
        "column": (7, (1000,), (1000,)),
        "expanded": (5, (3, 4), (0, 1)),
        "channels_last": (10, (2, 3, 4, 5), (60, 1, 15, 3)),
        "scalar": (999_999, (), ()),
        "empty": (1_000_000, (0, 3), (3, 1)),
    }
    expected = {
        name: np.lib.stride_tricks.as_strided(flat[offset:], shape, [4 * stride for stride in strides])
        for name, (offset, shape, strides) in layouts.items()
    }
    data = checkpoint({name: view(storage, *layout) for name, layout in layouts.items()}, form)
    assert_identical(ferry.load(data), expected)
    assert_identical(ferry.load(ferry.convert(data, to="npz", compress=True)), expected)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("form", ["zip", "legacy"])
def test_a_training_checkpoint(form, protocol):
    tied = tensor(W)
    numpy_values = {"c": W, "f": np.asfortranarray(W), "big": W.astype(">f2"), "empty": W[:0], "best": np.float64(0.5)}
    root = {
        "model": collections.OrderedDict(a=tied, b=tied),
        "optimizer": {"state": {0: {"step": tensor(np.array(3))}}, "param_groups": [{"lr": 0.1, "betas": (0.9, 0.99)}]},
        "numpy": numpy_values | {"words": np.array(["a"])},
        "epoch": -(2**40),
        "seed": 2**100,
        "nothing": None,
        "args": argparse.Namespace(lr=0.1, tags={"a"}),
        "payload": Call("os", "mkdir", "ran"),
        "wrapper": Call("mine", "Ema", state={"decay": 0.9, "shadow": [tied]}),
    }
    root["cycle"] = root
    archive = ferry.open(checkpoint(root, form, protocol))
    expected = {"model.a": W, "model.b": W, "optimizer.state.0.step": np.array(3), "wrapper.shadow.0": W}
    expected |= {f"numpy.{k}": np.asarray(v, v.dtype.newbyteorder("=")) for k, v in numpy_values.items()}
    assert_identical(ferry.load(archive), expected)
    assert archive.format == "pytorch"
    assert archive.metadata == {
        "optimizer.param_groups.0.lr": 0.1,
        "optimizer.param_groups.0.betas": [0.9, 0.99],
        "numpy.words": ["a"],
        "epoch": -(2**40),
    }
    assert list(archive.skipped) == ["seed", "args", "payload"]
    assert not Path("ran").exists()


@pytest.mark.parametrize("protocol", [2, 5])
def test_arrays_of_ml_dtypes(protocol):
    arrays = {name: W.astype(getattr(ml_dtypes, name)) for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")}
    assert_identical(ferry.load(checkpoint(arrays, "zip", protocol)), arrays)


@pytest.mark.parametrize(
    "array",
    [
        np.array([W[0], W[0, :2]], object),
        np.zeros(3, [("x", "f4"), ("y", "i4")]),
        np.ones(3, np.longdouble),
        np.ones(3, ml_dtypes.int4),
        np.ma.masked_less(W, 0),
        np.array([["a", "b"], ["c", "d"]]),
        np.array(["a\udc80b", "cat"], ">U3"),
        np.array(["2020", "2021"], "M8[s]"),
    ],
    ids=["ragged", "records", "long double", "int4", "masked", "table of strings", "not Unicode", "dates"],
)
def test_arrays_that_cannot_be_read_are_not_dropped(array):
    data = checkpoint({"w": tensor(W), "other": array})
    with pytest.raises(ferry.InexactError, match="other"):
        ferry.convert(data, to="npz")
    assert_identical(ferry.load(ferry.convert(data, to="npz", exclude="other")), {"w": W})


@pytest.mark.parametrize("protocol", [2, 5])
def test_numpy_strings_and_objects_are_metadata_like_lists(protocol):
    labels = ["cat", "", "naïve 猫🐈", "a\0b"]
    root = {
        "little": np.array(labels),
        "big": np.array(labels, ">U9"),
        "objects": np.array(labels, object),
        "one": np.str_("dog"),
        "boxed": np.array("x", object),
        "empty": np.str_(""),
        "mixed": np.array([3, "x"], object),
    }
    archive = ferry.open(checkpoint({"w": tensor(W), **root}, "zip", protocol))
    lists = dict.fromkeys(["little", "big", "objects"], labels)
    assert archive.metadata == lists | {"one": "dog", "boxed": "x", "empty": "", "mixed.0": 3, "mixed.1": "x"}
    assert not archive.skipped


def test_a_bare_tensor_and_a_list():
    assert list(ferry.open(checkpoint(tensor(W)))) == ["tensor"]
    assert list(ferry.open(checkpoint([tensor(W), (tensor(W),)]))) == ["0", "1.0"]


def test_shards_in_a_folder():
    Path("m").mkdir()
    for name in "ab":
        Path(f"m/{name}.bin").write_bytes(checkpoint({name: tensor(W)}))
    Path("m/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": {"a": "a.bin", "b": "b.bin"}}))
    assert_identical(ferry.load("m"), {"a": W, "b": W})


def test_a_conversion_checks_the_crc_of_a_storage_that_it_only_partly_reads():
    values = gaussian(500_000)
    data = bytearray(checkpoint({"corner": view(Storage(values), 0, (2,), (1,))}))
    data[len(data) // 2] ^= 1
    assert ferry.load(data, verify=False)["corner"].tolist() == values[:2].tolist()
    with pytest.raises(ferry.FormatError, match="CRC"):
        ferry.convert(data, to="safetensors")


@pytest.mark.parametrize("form", ["zip", "legacy"])
def test_truncation_names_the_tensor(form):
    data = checkpoint({"first": tensor(W + 1), "second": tensor(W), "third": tensor(W + 2)}, form)
    end = data.index(W.tobytes()) + W.nbytes
    with pytest.raises(ferry.TruncatedError, match=f'"second" needs the first {end} bytes.* only {end - 1} '):
        ferry.open(data[: end - 1])
    for size in range(32, len(data)):
        with pytest.raises(ferry.TruncatedError):
            ferry.open(data[:size])


def laughs(leaf):
    for _ in range(60):
        leaf = [leaf, leaf]
    return leaf


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: checkpoint(view(Storage(W), 1, (12,), (1,))), ferry.FormatError, "reaches byte 52"),
        (lambda: checkpoint(view(Storage(W), 0, (2,), (-1,))), ferry.FormatError, "corrupt"),
        (lambda: checkpoint(view(Storage(W), 0, (4,), (2**62,))), ferry.FormatError, "reaches"),
        (lambda: checkpoint({"a.b": tensor(W), "a": {"b": tensor(W)}}), ferry.FormatError, "two tensors"),
        (lambda: checkpoint(tensor(W)).replace(b"data/0", b"data/9"), ferry.FormatError, "missing"),
        (lambda: checkpoint(view(Storage(W), 0, (2**20, 2**20), (0, 0))), ferry.LimitError, "expansion"),
        (lambda: checkpoint(laughs(tensor(W))), ferry.LimitError, "references"),
        (lambda: zipped({"data.pkl": b"]" * 100_000 + b"a" * 99_999 + b"."}), ferry.LimitError, "nesting"),
        (lambda: zipped({"data.pkl": b"\x80\x02h\x05."}), ferry.FormatError, "never made"),
    ],
)
def test_a_bad_checkpoint_is_explained(make, error, words):
    with pytest.raises(error, match=words):
        ferry.open(make())


def test_repeated_references_with_no_tensor_cost_nothing():
    assert list(ferry.open(checkpoint({"junk": laughs({}), "w": tensor(W)}))) == ["w"]


def test_any_damage_to_the_pickle_gives_tensors_or_our_own_error():
    module = Call("m", "M", state={"_parameters": {"w": tensor(W)}, "_buffers": {}, "_modules": {}})
    data = checkpoint({"m": module, "n": W[0], "s": np.int8(1), "x": [1.5, "a"]}, "legacy")
    generator, loaded = random.Random(1), 0
    for _ in range(20_000):
        damaged = bytearray(data)
        for _ in range(generator.randint(1, 3)):
            damaged[generator.randrange(len(data))] = generator.choice(data)
        with contextlib.suppress(ferry.Error):
            loaded += len(ferry.load(damaged)) > 0
    assert 0 < loaded < 20_000


class Attributed(dict):
    pass


def test_no_tensor_in_an_object_is_lost():
    shared = Call("m", "Data", state={"a": tensor(W)})
    attributed = Attributed(w=tensor(W), epoch=3)
    attributed.w, attributed.ema = attributed["w"], tensor(W)
    parameter = Call("torch._utils", "_rebuild_parameter_with_state", tensor(W), True, {}, {"scale": tensor(W)})
    ring = [Call("m", "Node", state={"t": tensor(W)}) for _ in range(30)]
    for node in ring:
        node.state["all"] = ring
    permuted = gaussian(2, 3, 4).transpose(1, 2, 0)
    root = {"best": shared, "last": shared, "d": attributed, "p": parameter, (1, "x"): permuted, "ring": ring}
    archive = ferry.open(checkpoint(root, protocol=5))
    names = ["best.a", "last.a", "d.w", "d.ema", "p", *[f"ring.{i}.t" for i in range(30)]]
    assert_identical(ferry.load(archive, allow_inexact=True), {**dict.fromkeys(names, W), "1,x": permuted})
    assert (archive.metadata, list(archive.skipped)) == ({"d.epoch": 3}, ["p.*"])


def test_values_that_many_tensors_share_count_against_the_limit():
    codes, scales = Storage(np.zeros(2000, "i8")), [1.0] * 2000
    arguments = (codes, 0, (2000,), (1,), (None, scales, scales, 0), False, {})
    data = checkpoint([Call("torch._utils", "_rebuild_qtensor", *arguments) for _ in range(100)])
    with pytest.raises(ferry.LimitError):
        ferry.open(data, limits=ferry.Limits(max_metadata_size=1_000_000))
