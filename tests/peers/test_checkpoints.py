"""Layers of quantized checkpoints, against each scheme's own library."""

import json
from pathlib import Path

import bitsandbytes.functional as bnb
import mlx.core as mx
import numpy as np
import pytest
import torch
from compressed_tensors.compressors import PackedQuantizationCompressor
from compressed_tensors.quantization import QuantizationScheme
from ml_dtypes import bfloat16

import tensorferry as ferry
from judges import checkpoints
from judges.arrays import assert_identical, gaussian
from judges.checkpoints import SCHEMES, WEIGHT, Layer
from judges.quantizers import as_numpy, as_torch, decoder_of, transformers_fp8
from judges.safetensors_files import read_arrays

# Older versions of compressed-tensors wrote these, and this one no longer reads them.
NOT_IN_THE_LIBRARY = {"pack-quantized in padded words", "pack-quantized act-order"}
# Their libraries decode only to bf16.
ONLY_BF16 = {"nvfp4 of compressed-tensors", "mxfp4 of compressed-tensors"}
# On a CPU, their libraries may give +0 for code 8; whether bitsandbytes does depends on the processor.
MAY_LACK_NEGATIVE_ZERO = {"bnb fp4", "nvfp4 of modelopt", "nvfp4 of modelopt in groups of 32"}


def theirs(layer, dtype=torch.float32):
    return as_numpy(decoder_of(layer)(layer, dtype)())


def with_the_librarys_tables(layer):
    if layer.encoding in ("nf4", "fp4"):
        layer.parts["weight.quant_map"] = as_numpy(bnb.get_4bit_type(layer.encoding, device="cpu"))
    return layer


@pytest.mark.parametrize("shape", [(160, 384), (256, 128)])
@pytest.mark.parametrize("scheme", [scheme for scheme in SCHEMES if scheme not in NOT_IN_THE_LIBRARY])
def test_the_library_decodes_the_same_values(scheme, shape):
    layer = with_the_librarys_tables(SCHEMES[scheme](*shape))
    dtype = torch.bfloat16 if scheme in ONLY_BF16 else torch.float32
    ours, expected = ferry.load(layer.write(), dtype=dtype)[WEIGHT], theirs(layer, dtype)
    if scheme in MAY_LACK_NEGATIVE_ZERO and not np.signbit(expected[expected == 0]).any():
        ours = ours + 0
    assert_identical({"": ours}, {"": expected})


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
def test_v1_zero_points_of_all_ones_are_gptqmodels(bits):
    layer = checkpoints.gptq(64, 256, bits, sym=False)
    layer.parts["qzeros"] = checkpoints.packed(checkpoints.codes_of(bits, 2, 64) | 1, bits)
    layer.parts["qzeros"][0] = -1
    layer.config["meta"] = {"quantizer": ["gptqmodel:7.7.0"]}
    assert_identical(ferry.load(layer.write()), {WEIGHT: theirs(layer)})


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
def test_what_mlx_quantized(bits):
    parts = dict(
        zip(
            ["weight", "scales", "biases"],
            map(np.array, mx.quantize(mx.array(gaussian(24, 256)), 32, bits)),
            strict=True,
        )
    )
    layer = Layer("mlx_affine", bits, 32, parts, {"bits": bits, "group_size": 32}, list)
    assert_identical(ferry.load(layer.write()), {WEIGHT: theirs(layer)})


@pytest.mark.parametrize(("bits", "sym"), [(3, True), (4, True), (4, False), (8, False)])
def test_what_compressed_tensors_packed(bits, sym):
    layer = checkpoints.pack_quantized(24, 256, bits, sym=sym)
    state = {"weight": as_torch(gaussian(24, 256)), "weight_scale": torch.full((24, 2), 3 / 2**bits)}
    if not sym:
        state["weight_zero_point"] = as_torch(checkpoints.codes_of(3, 24, 2).view("i1") - 4)
    scheme = QuantizationScheme(**layer.config["config_groups"]["group_0"])
    layer.parts = {name: as_numpy(part) for name, part in PackedQuantizationCompressor.compress(state, scheme).items()}
    assert_identical(ferry.load(layer.write()), {WEIGHT: theirs(layer)})


def awkward(shape, dtype):
    values = gaussian(*shape).ravel()
    for start, factor in enumerate([0, 1e-3, 1e-30, 1e-40, 1e3], 1):
        values[128 * start : 128 * start + 64] *= factor
    return values.reshape(shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["f4", "f2", bfloat16])
@pytest.mark.parametrize("shape", [(1, 1), (3, 43), (64, 256), (1100, 1001), (512, 2048)])
def test_nf4_is_bitsandbytes_own(shape, dtype):
    values = awkward(shape, dtype)
    ferry.save("out.safetensors", {"w": values}, quantize="nf4")
    codes, state = bnb.quantize_4bit(as_torch(values), blocksize=64, quant_type="nf4")
    expected = {"w": codes} | {f"w.{name}": part for name, part in state.as_dict(packed=True).items()}
    assert_identical(read_arrays(Path("out.safetensors")), {name: as_numpy(part) for name, part in expected.items()})


@pytest.mark.parametrize("shape", [(1, 1), (3, 43), (64, 256), (1100, 1001), (2048, 2048)])
def test_double_quantization_is_bitsandbytes_own(shape):
    values = gaussian(*shape).astype(bfloat16)
    ferry.save("out.safetensors", {"w": values}, quantize="nf4", double_quant=True)
    ours = read_arrays(Path("out.safetensors"))
    offset = json.loads(bytes(ours.pop("w.quant_state.bitsandbytes__nf4")))["nested_offset"]
    codes, state = bnb.quantize_4bit(as_torch(values), blocksize=64, quant_type="nf4")
    # PyTorch sums in an order that depends on the machine.
    assert offset == pytest.approx(state.absmax.mean().item(), rel=3e-7)
    scales, nested = bnb.quantize_blockwise(state.absmax - offset, blocksize=256)
    expected = {"": codes, ".absmax": scales, ".quant_map": state.code}
    expected |= {".nested_absmax": nested.absmax, ".nested_quant_map": nested.code}
    assert_identical(ours, {f"w{name}": as_numpy(part) for name, part in expected.items()})


def test_fp8_is_transformers_own():
    values = gaussian(384, 1280).astype(bfloat16)
    values[:128, :128] = 0
    ferry.save("out.safetensors", {WEIGHT: values}, quantize="fp8")
    expected = transformers_fp8(WEIGHT, as_torch(values))
    assert_identical(read_arrays(Path("out.safetensors")), {name: as_numpy(part) for name, part in expected.items()})
