"""Layers that cannot be decoded say so when they are read, and leave the rest of the file readable."""

import collections
import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorferry as ferry
from judges import checkpoints
from judges.arrays import assert_identical, gaussian
from judges.checkpoints import MODULE, SCHEMES, WEIGHT
from judges.programs import error_of, inspect, run
from judges.safetensors_files import CODES, read_arrays, write_arrays

NORM = {"model.norm.weight": gaussian(8)}
OPTIONAL_PARTS = {"g_idx", "weight_g_idx", "weight_format", "input_scale", "scale_input"}


def assert_refused(layer, error, *words):
    folder = layer.write(others=NORM)
    with ferry.open(folder) as file:
        assert_identical({name: file[name].numpy() for name in NORM}, NORM)
        with pytest.raises(error) as caught:
            file[WEIGHT].numpy()
    message = error_of("convert", folder, "out/", "--dtype", "bf16")
    for word in (WEIGHT, *words):
        assert word in message
        assert word in str(caught.value)
    assert sorted(Path().iterdir()) == [folder]
    assert_identical(ferry.load(folder, parts=True), layer.tensors() | NORM)
    return folder


@pytest.mark.parametrize(
    ("scheme", "part"),
    [
        (scheme, part)
        for scheme in (
            *("fp8 blocks", "gptq 4 v1", "awq", "bnb nf4 nested", "bnb int8", "pack-quantized 4 asymmetric"),
            *("mxfp4 of gpt-oss", "nvfp4 of modelopt", "nvfp4 of compressed-tensors", "mlx 4"),
        )
        for part in SCHEMES[scheme](32, 128).parts
        if part not in OPTIONAL_PARTS
    ],
)
def test_a_missing_part(scheme, part):
    layer = SCHEMES[scheme](32, 128)
    del layer.parts[part]
    assert_refused(layer, ferry.FormatError, f'"{MODULE}.{part}" is missing')


@pytest.mark.parametrize(("scheme", "part"), [("gptq 4 v1", "g_idx"), ("pack-quantized 4", "weight_g_idx")])
def test_act_order_without_its_index(scheme, part):
    layer = SCHEMES[scheme](32, 512, act_order=True)
    del layer.parts[part]
    assert_refused(layer, ferry.FormatError, f'{part}" is missing')


def test_chatglms_nibbles_are_not_taken_for_bytes():
    layer = checkpoints.int_quantized(8, 32)
    layer.files = {"config.json": {"quantization_bit": 4}}
    assert_refused(layer, ferry.UnsupportedError, "ChatGLM")


def test_a_new_name_does_not_hide_a_layout():
    metadata = {"_quantization_metadata": json.dumps({"layers": {MODULE: {"format": "nvfp4"}}})}
    path = write_arrays(Path("in.safetensors"), checkpoints.nvfp4(8, 32, "modelopt").tensors(), metadata)
    assert "ComfyUI's nvfp4" in error_of("convert", path, "out.safetensors", "--rename", "up=down")


@pytest.mark.parametrize("group", [-1, 4, 2**31 - 1])
@pytest.mark.parametrize(("scheme", "part"), [("gptq 4 v1", "g_idx"), ("pack-quantized 4", "weight_g_idx")])
def test_a_group_out_of_range(scheme, part, group):
    layer = SCHEMES[scheme](32, 512, act_order=True)
    layer.parts[part][77] = group
    assert_refused(
        layer, ferry.FormatError, f"column 77 in group {group}", "GPTQ" if part == "g_idx" else "pack-quantized"
    )


@pytest.mark.parametrize(
    ("scheme", "config", "word"),
    [
        ("gptq 4 v1", {"checkpoint_format": "Marlin"}, "Marlin"),
        ("gptq 4 v1", {"is_marlin_format": True}, "Marlin"),
        ("gptq 4 v1", {"checkpoint_format": "bitblas"}, "bitblas"),
        ("gptq 4 v1", {"quant_method": "something_new"}, "something-new"),
        ("awq", {"version": "GEMV"}, "gemv"),
        ("pack-quantized 4", {"format": "marlin-24"}, "marlin-24"),
        ("pack-quantized 4", {"transform_config": {"config_groups": {"R1": {}}}}, "transform_config"),
    ],
)
def test_a_layout_that_only_the_config_tells(scheme, config, word):
    layer = SCHEMES[scheme](32, 128)
    layer.config |= config
    assert_refused(layer, ferry.UnsupportedError, word)


@pytest.mark.parametrize(
    ("layout", "parts"),
    [
        ("Marlin", "B s workspace"),
        ("EXL2", "q_weight q_scale q_scale_max q_groups q_invperm"),
        ("EXL3", "trellis suh"),
        ("torchao", "_weight_qdata _weight_scale"),
    ],
)
def test_a_layout_that_its_names_tell(layout, parts):
    layer = checkpoints.Layer("", 0, 0, dict.fromkeys(parts.split(), np.ones((4, 4), "i4")), {}, list)
    folder = assert_refused(layer, ferry.UnsupportedError, layout)
    assert layout in run("inspect", folder).stdout
    assert layout in inspect(folder)["tensors"][0]["error"]
    assert layout in run("convert", folder, "copy.safetensors").stderr
    assert_identical(read_arrays(Path("copy.safetensors")), layer.tensors() | NORM)
    run("convert", folder, "rest.npz", "--exclude", WEIGHT)
    assert list(np.load("rest.npz")) == list(NORM)


def test_scales_that_fit_no_block():
    layer = checkpoints.fp8_blocks(300, 256)
    layer.parts["weight_scale_inv"] = layer.parts["weight_scale_inv"][:2]
    assert_refused(layer, ferry.FormatError, "FP8", "[2, 2]")


def test_partial_blocks_of_an_unusual_size_need_their_config():
    layer = checkpoints.fp8_blocks(100, 100, block=(50, 50))
    config, layer.config = layer.config, {}
    folder = assert_refused(layer, ferry.FormatError, "FP8", "[2, 2]")
    assert_identical(ferry.load(folder, include=WEIGHT, quantization_config=config), {WEIGHT: layer.decode()})


def test_mlx_without_its_config():
    layer = checkpoints.mlx_affine(8, 128)
    config, layer.config = layer.config, {}
    folder = assert_refused(layer, ferry.FormatError, "MLX", "--quantization-config")
    assert_identical(ferry.load(folder, include=WEIGHT, quantization_config=config), {WEIGHT: layer.decode()})


def test_a_broken_config_fails_only_what_needs_it():
    layer = checkpoints.gptq(32, 128)
    folder = layer.write(others=NORM)
    (folder / "config.json").write_text('{"quantization_config": {')
    assert "config.json" in error_of("convert", folder, "out.npz")
    assert_identical(ferry.load(folder, exclude=WEIGHT), NORM)


@pytest.mark.parametrize("text", ["[]", "{", "gptq"])
def test_an_override_is_a_json_object(text):
    assert "--quantization-config" in error_of("inspect", "absent", "--quantization-config", text, status=2)


@pytest.mark.parametrize(
    "change",
    [{"shape": [2**40, 2**40]}, {"shape": [32, 129]}, {"shape": "\x1b[2J"}, {"blocksize": 0}, {"blocksize": 32}],
)
def test_a_quant_state_that_contradicts_the_parts(change):
    layer, part = checkpoints.bnb_4bit(32, 128), "weight.quant_state.bitsandbytes__nf4"
    layer.parts[part] = np.frombuffer(json.dumps(json.loads(bytes(layer.parts[part])) | change).encode(), "u1")
    assert_refused(layer, ferry.FormatError, "bitsandbytes NF4")


@pytest.mark.parametrize("scheme", SCHEMES)
def test_any_part_may_have_any_shape_and_dtype(scheme):
    layer = SCHEMES[scheme](32, 128)
    path = layer.write() / "model.safetensors"
    sizes = st.sampled_from([0, 1, 2, 3, 4, 8, 12, 16, 32, 128])
    outcomes = collections.Counter()

    @given(st.sampled_from(list(layer.tensors())), st.data())
    def check(name, data):
        part = layer.tensors()[name]
        dtype = data.draw(st.just(part.dtype) | st.sampled_from(list(CODES)))
        shape = data.draw(st.just(part.shape) | st.lists(sizes, max_size=3))
        write_arrays(path, layer.tensors() | {name: np.ones(shape, dtype)})
        for tensor in ferry.open(path).values():
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", ferry.ConversionWarning)
                    assert tensor.numpy().shape == tensor.shape
                outcomes["decoded" if tensor.scheme else "plain"] += 1
            except (ferry.FormatError, ferry.UnsupportedError):
                outcomes["refused"] += 1

    check()
    assert outcomes["decoded"] > 0, outcomes
    assert outcomes["refused"] > 0, outcomes
