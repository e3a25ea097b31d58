"""What a layer's parts do not say outright: how GPTQ stores its zero points, and what is done to a layer's input."""

import json
from pathlib import Path

import numpy as np
import pytest

import tensorferry as ferry
from judges import checkpoints
from judges.arrays import assert_identical, gaussian
from judges.checkpoints import SCHEMES, WEIGHT
from judges.programs import convert, error_of, run
from judges.safetensors_files import read_arrays, write_arrays

pytestmark = pytest.mark.filterwarnings("error::tensorferry.ConversionWarning")
DIVISORS = checkpoints.scales_of(256, dtype="f2", seed=7)


def relabelled(layer, label):
    layer.config = layer.config | {"checkpoint_format": label} if label else {}
    return layer.write()


def assert_right_everywhere(folder, values):
    expected = {WEIGHT: values}
    assert_identical(ferry.load(folder), expected)
    assert_identical({"": ferry.open(folder)[WEIGHT][5:6, -3:].numpy()}, {"": values[5:6, -3:]})
    assert_identical(read_arrays(convert(folder, Path("plain.safetensors"), "--dtype", "f32")), expected)
    assert ferry.diff(folder, "plain.safetensors").equal
    assert_identical(ferry.load(convert(folder, Path("alone.safetensors"))), expected)


def assert_refused_everywhere(folder, words):
    with pytest.raises(ferry.InexactError, match=words):
        ferry.load(folder)
    with pytest.raises(ferry.InexactError, match=words):
        ferry.open(folder)[WEIGHT][:1, :1].numpy()
    assert words in error_of("convert", folder, "out.npz")
    assert not Path("out.npz").exists()
    assert words in run("convert", folder, "out.npz", "--allow-inexact").stderr
    assert words in error_of("diff", folder, "out.npz")


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(("v2", "label"), [(True, "gptq"), (False, "gptq_v2"), (True, None), (False, None)])
def test_symmetric_zero_points_overrule_the_label(bits, v2, label):
    layer = checkpoints.gptq(32, 256, bits, v2=v2, act_order=True)
    assert_right_everywhere(relabelled(layer, label), layer.decode())


def test_zero_points_that_are_said_to_be_asymmetric_follow_the_label():
    layer = checkpoints.gptq(32, 128, v2=True)
    layer.config["sym"] = False
    one_step = layer.parts["scales"].astype("f4").T
    np.testing.assert_allclose(ferry.load(relabelled(layer, "gptq"))[WEIGHT], layer.decode() - one_step, 0, 1e-6)


def test_one_group_that_looks_symmetric_decides_nothing():
    layer = checkpoints.gptq(64, 256, sym=False)
    del layer.config["sym"]
    layer.parts["qzeros"][0] = np.uint32(0x88888888).view("i4")
    tensor = ferry.open(layer.write())[WEIGHT]
    assert np.array_equal(tensor[:, :128].numpy(), tensor.numpy()[:, :128])
    assert np.array_equal(tensor[:, 128:].numpy(), layer.decode()[:, 128:])


@pytest.mark.parametrize("bits", [2, 3, 4])
@pytest.mark.parametrize("v2", [False, True])
def test_trained_weights_stand_in_for_a_missing_label(bits, v2):
    layer = checkpoints.trained_gptq(64, 512, bits, v2=v2)
    assert_right_everywhere(relabelled(layer, None), layer.decode())


@pytest.mark.parametrize("v2", [False, True])
def test_trained_weights_that_contradict_the_label(v2):
    layer = checkpoints.trained_gptq(64, 512, v2=v2)
    truth = {"checkpoint_format": layer.config["checkpoint_format"]}
    folder = relabelled(layer, "gptq" if v2 else "gptq_v2")
    assert_refused_everywhere(folder, json.dumps(truth)[1:-1])
    assert_identical(ferry.load(folder, quantization_config=truth), {WEIGHT: layer.decode()})


def test_zero_points_that_nothing_decides():
    layer = checkpoints.gptq(64, 256, 8, sym=False)
    assert_refused_everywhere(relabelled(layer, None), "v1 or v2")
    marked = write_arrays(Path("marked.safetensors"), layer.tensors(), {"auto_gptq_version": "0.7.1"})
    assert_identical(ferry.load(marked), {WEIGHT: layer.decode()})


def test_a_zero_point_that_v1_cannot_store():
    layer = checkpoints.gptq(64, 256, sym=False)
    layer.parts["qzeros"][1, 3] |= 0xF00
    assert_refused_everywhere(layer.write(), "GPTQModel")
    layer.config["meta"] = {"quantizer": ["gptqmodel:1.0.0"]}
    assert np.array_equal(ferry.load(layer.write(Path("known")))[WEIGHT], np.load("out.npz")[WEIGHT])


def awq_model(module, activation, others=None):
    """Returns the layer after the activation. Another has inputs of the same size."""
    layer = checkpoints.awq(32, 256)
    divisors = {f"h.0.mlp.{activation}.scales": DIVISORS}
    layer.write(others=divisors | (layer.tensors(f"h.0.mlp.{module}") if others is None else others))
    return layer


@pytest.mark.parametrize(
    ("module", "activation"),
    [
        ("dense_4h_to_h", "act"),
        ("dense_4h_to_h", "gelu_impl"),
        ("c_proj", "act"),
        ("fc_out", "act"),
        ("down_proj", "act"),
    ],
)
def test_awqs_divisors_go_into_the_next_layer(module, activation):
    values, name = awq_model(module, activation).decode(), f"h.0.mlp.{module}.weight"
    expected = {WEIGHT: values, name: values / DIVISORS}
    assert_identical(ferry.load("model"), expected)
    assert np.array_equal(ferry.open("model")[name][3:9, 100::7].numpy(), expected[name][3:9, 100::7])
    run("convert", "model", "plain/", "--dtype", "f32")
    assert_identical(read_arrays(Path("plain/model.safetensors")), expected)
    stored = read_arrays(Path("model/model.safetensors"))
    kept = convert("model", Path("kept.safetensors"), "--rename", "h.0=block")
    assert_identical(read_arrays(kept), {name.replace("h.0", "block"): part for name, part in stored.items()})


def test_awqs_divisors_before_a_layer_that_is_not_quantized():
    plain = gaussian(8, 256).astype("f2")
    awq_model("", "act", {"h.0.mlp.c_proj.weight": plain})
    assert_identical(ferry.load("model", exclude=WEIGHT), {"h.0.mlp.c_proj.weight": plain.astype("f4") / DIVISORS})


def test_awqs_divisors_before_an_unknown_layer():
    awq_model("unheard_of", "act")
    assert "the layer that follows was not found" in error_of("convert", "model", "out/", "--dtype", "f16")
    run("convert", "model", "copy/")
    assert_identical(read_arrays(Path("copy/model.safetensors")), read_arrays(Path("model/model.safetensors")))


@pytest.mark.parametrize("scheme", ["nvfp4 of modelopt", "fp8 per tensor", "int-quantized"])
def test_a_pre_quant_scale_multiplies_the_columns(scheme):
    layer = SCHEMES[scheme](32, 256)
    layer.parts["pre_quant_scale"] = DIVISORS
    assert_right_everywhere(layer.write(), layer.decode() * DIVISORS)


@pytest.mark.parametrize(
    ("config", "parts", "word"),
    [
        ({"rotation": "hadamard"}, {}, "rotated input"),
        ({"rotation_config": {"hadamard_type": "hadamard"}}, {}, "rotated input"),
        ({}, {"h.0.mlp.down_proj.smooth_scale": DIVISORS}, "smooth_scale"),
        ({}, {"h.0.mlp.down_proj.pre_quant_scale": DIVISORS[:7]}, "pre_quant_scale"),
    ],
)
def test_a_transform_of_the_input_is_not_dropped(config, parts, word):
    layer = checkpoints.gptq(32, 256)
    layer.config |= config
    folder = layer.write(others=layer.tensors("h.0.mlp.down_proj") | parts)
    assert word in error_of("convert", folder, "out/", "--dtype", "f16")


def test_transforms_that_are_fused_into_the_weights_need_nothing():
    layer = SCHEMES["pack-quantized 4"](32, 128)
    uses = [{"location": "weight_input"}, {"location": "weight_output"}]
    layer.config["transform_config"] = {"config_groups": {"R1": {"apply": uses}}}
    assert_identical(ferry.load(layer.write()), {WEIGHT: layer.decode()})
    uses.append({"location": "input"})
    assert "transform_config" in error_of("convert", layer.write(Path("online")), "out.npz")
