"""Quantized checkpoints, against their formulas in NumPy. tests/peers has their libraries decode the same layers."""

import json
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16, float8_e4m3fn

import tensorferry as ferry
from judges import checkpoints
from judges.arrays import assert_identical, gaussian
from judges.checkpoints import MODULE, SCHEMES, WEIGHT
from judges.programs import convert, inspect, peak_memory, run, simd_targets
from judges.safetensors_files import read_arrays, write_arrays
from tensorferry.compat.safetensors import safe_open

every_scheme = pytest.mark.parametrize("scheme", SCHEMES)


def assert_reads_as(source, layer, **options):
    assert_identical(ferry.load(source, **options), {WEIGHT: layer.decode()})


@every_scheme
def test_values_on_every_target(scheme):
    layer = SCHEMES[scheme](160, 384)
    folder = layer.write()
    for simd in simd_targets():
        output = convert(folder, Path(f"{simd}.safetensors"), "--dtype", "f32", simd=simd)
        assert_identical(read_arrays(output), {WEIGHT: layer.decode()})
    for dtype, numpy_dtype in {"bf16": bfloat16, "f16": "f2", "f64": "f8"}.items():
        assert_identical(ferry.load(folder, dtype=dtype), {WEIGHT: layer.decode().astype(numpy_dtype)})


@pytest.mark.parametrize(
    "scheme", ["fp8 blocks", "gptq 3 v1 asymmetric act-order", "awq", "bnb nf4 nested", "mxfp4 of gpt-oss", "mlx 5"]
)
@pytest.mark.parametrize("shape", [(4128, 640), (32, 128 * 701)])
def test_layers_of_many_pieces(scheme, shape):
    layer = SCHEMES[scheme](*shape)
    folder, expected = layer.write(), {WEIGHT: layer.decode().astype(bfloat16)}
    for threads in (1, 5):
        output = convert(folder, Path(f"{threads}.safetensors"), "--dtype", "bf16", "--threads", threads)
        assert_identical(read_arrays(output), expected)


@pytest.mark.parametrize(
    "make",
    [
        partial(checkpoints.fp8_blocks, 200, 130),
        partial(checkpoints.fp8_blocks, 576, 1),
        partial(checkpoints.fp8_blocks, 3, 129),
        partial(checkpoints.gptq, 24, 200, sym=False),
        partial(checkpoints.awq, 8, 96, group=32),
        partial(checkpoints.bnb_4bit, 3, 7),
        partial(checkpoints.bnb_4bit, 131, 251, nested=True),
        partial(checkpoints.bnb_int8, 1, 1),
        partial(checkpoints.pack_quantized, 5, 203, sym=False),
        partial(checkpoints.mxfp4, 7, 32, "gpt-oss"),
    ],
    ids=lambda make: f"{make.func.__name__}{make.args}",
)
def test_partial_blocks_groups_and_words(make):
    layer = make()
    assert_reads_as(layer.write(), layer)


@every_scheme
def test_slices(scheme):
    layer = SCHEMES[scheme](160, 384)
    tensor, values = ferry.open(layer.write())[WEIGHT], layer.decode()

    @given(st.tuples(*map(st.slices, values.shape)))
    def check(index):
        assert_identical({"": tensor[index].numpy()}, {"": values[index]})

    check()


@every_scheme
def test_inspect(scheme):
    layer = SCHEMES[scheme](160, 384)
    folder, shape = layer.write(), layer.decode().shape
    found = inspect(folder)
    assert found["parameters"] == np.prod(shape)
    (tensor,) = found["tensors"]
    description = tensor.pop("scheme")
    assert tensor == {
        "name": WEIGHT,
        "shape": list(shape),
        "dtype": "f32",
        "encoding": layer.encoding,
        "nbytes": sum(part.nbytes for part in layer.parts.values()),
        "bits": layer.bits,
        "group_size": layer.group_size,
    }
    assert description.startswith(f"{layer.bits}-bit")
    assert description in run("inspect", folder).stdout
    assert ferry.open(folder)[WEIGHT].scheme == ferry.Scheme(layer.bits, layer.group_size, description)


def test_the_parts_are_there_on_request():
    layer = checkpoints.gptq(32, 128)
    folder = layer.write()
    assert_identical(ferry.load(folder, parts=True), layer.tensors())
    assert [tensor["name"] for tensor in inspect(folder, "--parts")["tensors"]] == list(layer.tensors())
    with safe_open(folder / "model.safetensors", "np") as file:
        assert_identical({name: file.get_tensor(name) for name in file.keys()}, layer.tensors())  # noqa: SIM118


@every_scheme
def test_each_part_in_a_shard_of_its_own(scheme):
    layer = SCHEMES[scheme](32, 256)
    folder = layer.write()
    (folder / "model.safetensors").unlink()
    files = {name: f"model-{i:05}-of-00009.safetensors" for i, name in enumerate(reversed(layer.tensors()))}
    for name, file in files.items():
        write_arrays(folder / file, {name: layer.tensors()[name]})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    assert_reads_as(folder, layer)


def test_a_file_takes_the_config_beside_it_and_bytes_take_an_override():
    layer = checkpoints.gptq(32, 128, sym=False, v2=True)
    path = layer.write() / "model.safetensors"
    assert_reads_as(path, layer)
    assert_reads_as(path.read_bytes(), layer, quantization_config={"checkpoint_format": "gptq_v2"})
    opened = ferry.open(path.read_bytes(), quantization_config='{"format": "gptq_v2"}')
    assert_reads_as(pickle.loads(pickle.dumps(opened)), layer)


def test_parts_in_other_containers():
    layer = checkpoints.awq(32, 128)
    np.savez_compressed("model.npz", **layer.tensors())
    assert_reads_as("model.npz", layer)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("config.json", b'\xef\xbb\xbf{"quantization_config":\r\n {"quant_method": "GPTQ", "format": "GPTQ_V2"}}\r\n'),
        ("config.json", b'{"a": [NaN, Infinity, -Infinity], "quantization_config": {"checkpoint_format": "gptq_v2"}}'),
        ("config.json", b'{"text_config": {"quantization_config": {"checkpoint_format": "gptq_v2", "bits": "4"}}}'),
        ("config.json", '{"compression_config": {"checkpoint_format": "gptq_v2"}}'.encode("utf-16")),
        ("quantize_config.json", b'{"bits": 4.0, "damp_percent": NaN, "checkpoint_format": "gptq_v2"}'),
    ],
)
def test_configs_as_people_save_them(name, contents):
    layer = checkpoints.gptq(32, 128, sym=False, v2=True)
    folder = layer.write()
    (folder / "config.json").write_text("{}")
    (folder / name).write_bytes(contents)
    assert_reads_as(folder, layer)


def test_layers_differ_within_a_model():
    narrow, wide = checkpoints.mlx_affine(8, 256, 4, 64), checkpoints.mlx_affine(8, 256, 8, 32)
    narrow.config["lm_head"] = wide.config
    plain = {"model.norm.weight": gaussian(8), f"{MODULE}.bias": gaussian(8)}
    loaded = ferry.load(narrow.write(others=wide.tensors("lm_head") | plain))
    assert_identical(loaded, {WEIGHT: narrow.decode(), "lm_head.weight": wide.decode(), **plain})


def test_comfyuis_marker_is_no_weight():
    layer = SCHEMES["fp8 of ComfyUI"](8, 16)
    path = write_arrays(Path("flux.safetensors"), layer.tensors() | {"scaled_fp8": np.zeros(2, float8_e4m3fn)})
    assert_reads_as(path, layer)


def test_tensors_that_only_sound_like_parts_are_left_alone():
    tensors = {
        "a.weight": gaussian(4, 4),
        "a.weight_scale": gaussian(4, 1),
        "a.scales": gaussian(4),
        "b.weight": gaussian(4, 4).astype(float8_e4m3fn),
        "c.scale": gaussian(4),
        "attention.k_scale": gaussian(1),
        "image": np.ones((4, 4), "u1"),
        "image_scale": gaussian(1),
        **dict.fromkeys(["cast.weight", "cast.scale"], gaussian(4, 4).astype(float8_e4m3fn)),
        **dict.fromkeys(["mask_packed", "B", "qweight", "trellis"], np.ones((4, 4), "u1")),
        **dict.fromkeys(["mask_shape", "tile_shape", "tile_scale", "s", "SCB"], np.array([4, 32])),
    }
    assert_identical(ferry.load(write_arrays(Path("plain.safetensors"), tensors)), tensors)


@pytest.mark.parametrize("kind", ["nf4", "fp8"])
def test_learned_scales_outlast_quantizing(kind):
    learned = {"a.output_scale": gaussian(64), "a.input_scale": gaussian(64), "attention.q_scale": gaussian(64)}
    contents = ferry.save(None, {"a.weight": gaussian(64, 64), **learned}, quantize=kind)
    assert_identical(ferry.load(contents, exclude="a.weight"), learned)


def test_memory_does_not_grow_with_the_layer():
    words = np.zeros((8192, 4096), "i4")
    parts = {"qweight": words, "qzeros": words[:512, :512] + 0x77777777, "scales": np.ones((512, 4096), "f2")}
    path = write_arrays(Path("big.safetensors"), {f"{MODULE}.{name}": part for name, part in parts.items()})
    assert (
        peak_memory("convert", path, "out.gguf", "--quantize", "Q4_0", "--allow-requantize", "--threads", 2) < 64 << 20
    )
