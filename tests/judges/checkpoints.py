"""Random layers of quantized checkpoints, packed by NumPy, with the values that they stand for."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2, float8_e8m0fnu

from judges.safetensors_files import write_arrays

MODULE = "model.layers.0.mlp.up_proj"
WEIGHT = f"{MODULE}.weight"
E2M1 = np.arange(16, dtype="u1").view(ml_dtypes.float4_e2m1fn).astype("f4")
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


@dataclass
class Layer:
    encoding: str
    bits: int
    group_size: int
    parts: dict[str, np.ndarray]
    """The stored tensors, by the part of their name that follows the module's name."""
    config: dict
    decode: Callable[[], np.ndarray]
    files: dict[str, dict] = field(default_factory=dict)

    def tensors(self, module=MODULE):
        return {f"{module}.{name}": part for name, part in self.parts.items()}

    def write(self, folder=Path("model"), others=None):
        folder.mkdir()
        write_arrays(folder / "model.safetensors", {**self.tensors(), **(others or {})})
        key = "quantization_config" if "quant_method" in self.config else "quantization"
        for name, contents in {"config.json": {key: self.config} if self.config else {}, **self.files}.items():
            (folder / name).write_text(json.dumps(contents))
        return folder


def codes_of(bits, *shape, seed=0, least=0):
    return np.random.default_rng([seed, bits, *shape]).integers(least, 1 << bits, shape, np.uint8)


def scales_of(*shape, dtype="f4", seed=1):
    return np.asarray(np.random.default_rng([seed, *shape]).lognormal(-5, 1, shape)).astype(dtype)


def packed(codes, bits, dtype="i4"):
    """Packs each row's codes into a stream of bits, lowest bit first, padded to whole words of `dtype`."""
    stream = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little").reshape(*codes.shape[:-1], -1)
    spare = -stream.shape[-1] % (8 * np.dtype(dtype).itemsize)
    stream = np.pad(stream, [(0, 0)] * (codes.ndim - 1) + [(0, spare)])
    return np.ascontiguousarray(np.packbits(stream, axis=-1, bitorder="little")).view(dtype)


def spread(table, shape, block):
    """Expands a table with one entry for each block of the last two axes into one entry for each value."""
    return table.astype("f4").repeat(block[0], -2).repeat(block[1], -1)[..., : shape[-2], : shape[-1]]


def count(size, group):
    return -(-size // group)


def fp8_codes(shape, dtype=float8_e4m3fn):
    codes = codes_of(8, *shape)
    return np.where(np.isfinite(np.arange(256, dtype="u1").view(dtype))[codes], codes, 0x80).view(dtype)


def fp8_blocks(rows, columns, block=(128, 128), scale="f4", stack=()):
    codes = fp8_codes((*stack, rows, columns))
    scales = scales_of(*stack, count(rows, block[0]), count(columns, block[1]))
    scales = scales.astype(float8_e8m0fnu if scale == "u1" else scale)
    parts = {"weight": codes, "weight_scale_inv": scales.view(scale)}
    config = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": list(block)}
    return Layer("fp8", 8, block[1], parts, config, lambda: codes.astype("f4") * spread(scales, codes.shape, block))


def fp8_scaled(rows, columns, per_channel=False, name="weight_scale", dtype=float8_e4m3fn):
    codes = fp8_codes((rows, columns), dtype)
    scales = scales_of(rows, 1, dtype=bfloat16) if per_channel else scales_of()
    parts = {"weight": codes, name: scales, "scale_input" if name == "scale_weight" else "input_scale": scales_of()}
    return Layer("fp8", 8, columns, parts, {}, lambda: codes.astype("f4") * scales.astype("f4"))


def gptq(rows, columns, bits=4, group=128, sym=True, act_order=False, v2=False):
    size = columns if group == -1 else group
    codes, groups = codes_of(bits, rows, columns), count(columns, size)
    zeros = codes_of(bits, groups, rows, seed=2, least=0 if v2 else 1)
    zeros = np.full_like(zeros, 1 << (bits - 1)) if sym else zeros
    scales = scales_of(groups, rows, dtype="f2")
    index = np.arange(columns, dtype="i4") // size
    index = np.random.default_rng(3).permutation(index) if act_order else index
    parts = {
        "qweight": packed(codes, bits).T,
        "qzeros": packed(zeros if v2 else zeros - 1, bits),
        "scales": scales,
        "g_idx": index,
    }
    config = {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": sym, "desc_act": act_order}
    config["checkpoint_format"] = "gptq_v2" if v2 else "gptq"
    return Layer("gptq", bits, size, parts, config, lambda: (codes.astype("f4") - zeros[index].T) * scales[index].T)


def trained_gptq(rows, columns, bits=4, group=128, v2=False):
    """Returns an asymmetric layer that is made by rounding weights centred on 0, as a real layer's are."""
    values = np.random.default_rng([5, bits]).normal(0, 0.02, (rows, columns // group, group))
    scales = (np.ptp(values, axis=2, keepdims=True) / (2**bits - 1)).astype("f2")
    zeros = np.round(-values.min(2, keepdims=True) / scales).clip(1, 2**bits - 2)
    codes = (np.round(values / scales) + zeros).clip(0, 2**bits - 1)
    layer = gptq(rows, columns, bits, group, sym=False, v2=v2)
    layer.parts |= {
        "qweight": packed(codes.astype("u1").reshape(rows, -1), bits).T,
        "qzeros": packed((zeros[..., 0].T - (not v2)).astype("u1"), bits),
        "scales": scales[..., 0].T,
    }
    layer.decode = lambda: ((codes - zeros).astype("f4") * scales).reshape(rows, -1)
    return layer


def awq(rows, columns, group=128):
    def interleaved(table):
        return packed(table.reshape(len(table), -1, 8)[..., AWQ_ORDER].reshape(table.shape), 4)

    codes, zeros = codes_of(4, columns, rows), codes_of(4, columns // group, rows, seed=2)
    scales = scales_of(columns // group, rows, dtype="f2")
    parts = {"qweight": interleaved(codes), "qzeros": interleaved(zeros), "scales": scales}
    config = {"quant_method": "awq", "bits": 4, "group_size": group, "version": "GEMM", "zero_point": True}
    return Layer(
        "awq",
        4,
        group,
        parts,
        config,
        lambda: ((codes.astype("f4") - zeros.repeat(group, 0)) * scales.repeat(group, 0)).T,
    )


def bnb_4bit(rows, columns, kind="nf4", nested=False, block=64, storage="u1"):
    """Returns a bitsandbytes layer. Its lookup tables are random too, since a reader has to use the stored ones."""
    size = rows * columns
    codes, blocks = codes_of(4, size + size % 2), count(size, block)
    table = np.random.default_rng(4).uniform(-1, 1, 16).astype("f4")
    table[[0, 8]] = 0
    state = {"quant_type": kind, "blocksize": block, "dtype": "bfloat16", "shape": [rows, columns]}
    parts = {"weight": (codes[::2] << 4 | codes[1::2]).view(storage)[:, None], "weight.quant_map": table}
    scales = parts["weight.absmax"] = scales_of(blocks)
    if nested:
        state |= {"nested_blocksize": 256, "nested_dtype": "float32", "nested_offset": 0.031415926}
        inner = parts["weight.absmax"] = codes_of(8, blocks)
        inner_table = parts["weight.nested_quant_map"] = np.linspace(-1, 1, 256, dtype="f4")
        peaks = parts["weight.nested_absmax"] = scales_of(count(blocks, 256))
        scales = inner_table[inner] * peaks.repeat(256)[:blocks] + np.float32(state["nested_offset"])
    parts[f"weight.quant_state.bitsandbytes__{kind}"] = np.frombuffer(json.dumps(state).encode(), "u1")
    values = np.where((np.arange(16) == 8) & (kind == "fp4"), -table, table)
    config = {"quant_method": "bitsandbytes", "load_in_4bit": True, "bnb_4bit_quant_type": kind}
    return Layer(
        kind, 4, block, parts, config, lambda: (values[codes[:size]] * scales.repeat(block)[:size]).reshape(rows, -1)
    )


def bnb_int8(rows, columns):
    codes, scales = codes_of(8, rows, columns).view("i1"), scales_of(rows)
    parts = {"weight": codes, "SCB": scales, "weight_format": np.zeros((), "u1")}
    config = {"quant_method": "bitsandbytes", "load_in_8bit": True}
    return Layer("bnb_int8", 8, columns, parts, config, lambda: codes * scales[:, None] * np.float32(1 / 127))


def compressed_tensors_config(layout, **weights):
    group = {"targets": ["Linear"], "weights": weights}
    return {"quant_method": "compressed-tensors", "format": layout, "config_groups": {"group_0": group}}


def pack_quantized(rows, columns, bits=4, group=128, sym=True, act_order=False, padded_words=False):
    codes, groups = codes_of(bits, rows, columns), count(columns, group)
    zeros = np.full((rows, groups), 1 << (bits - 1)) if sym else codes_of(bits, rows, groups, seed=2)
    scales, index = scales_of(rows, groups, dtype=bfloat16), np.arange(columns, dtype="i4") // group
    words = packed(codes, bits)
    if padded_words:
        whole = np.pad(codes, [(0, 0), (0, -columns % (32 // bits))])
        words = packed(whole.reshape(rows, -1, 32 // bits), bits)[..., 0]
    parts = {"weight_packed": words, "weight_scale": scales, "weight_shape": np.array([rows, columns])}
    if not sym:
        parts["weight_zero_point"] = packed(zeros.T, bits).T
    if act_order:
        index = parts["weight_g_idx"] = np.random.default_rng(3).permutation(index)
    config = compressed_tensors_config(
        "pack-quantized", num_bits=bits, type="int", symmetric=sym, strategy="group", group_size=group
    )
    config["config_groups"]["group_0"]["weights"]["actorder"] = "group" if act_order else None
    config["version"] = "0.14.0" if padded_words else "0.21.0"
    return Layer(
        "pack_quantized",
        bits,
        min(group, columns),
        parts,
        config,
        lambda: (codes.astype("f4") - zeros.astype("f4")[:, index]) * scales.astype("f4")[:, index],
    )


def int_quantized(rows, columns, sym=True):
    codes, scales = codes_of(8, rows, columns).view("i1"), scales_of(rows, 1, dtype=bfloat16)
    zeros = np.zeros((rows, 1), "i1") if sym else codes_of(8, rows, 1).view("i1")
    parts = {"weight": codes, "weight_scale": scales} | ({} if sym else {"weight_zero_point": zeros})
    config = compressed_tensors_config("int-quantized", num_bits=8, type="int", symmetric=sym, strategy="channel")
    return Layer("scaled_int8", 8, columns, parts, config, lambda: (codes.astype("f4") - zeros) * scales.astype("f4"))


def mxfp4(rows, columns, writer="compressed-tensors", experts=2):
    """Returns an MXFP4 layer. gpt-oss stores the transpose, and its parameter is called "weight" here."""
    shape = (experts, rows, columns) if writer == "gpt-oss" else (rows, columns)
    codes = codes_of(4, *shape)
    scales = scales_of(*shape[:-1], columns // 32).astype(float8_e8m0fnu)
    nibbles, exponents = packed(codes, 4, "u1"), scales.view("u1")

    def decode():
        values = E2M1[codes] * spread(scales, shape, (1, 32))
        return values.swapaxes(1, 2) if writer == "gpt-oss" else values

    parts, config = {
        "gpt-oss": (
            {"weight_blocks": nibbles.reshape(*scales.shape, 16), "weight_scales": exponents},
            {"quant_method": "mxfp4"},
        ),
        "compressed-tensors": (
            {"weight_packed": nibbles, "weight_scale": exponents},
            compressed_tensors_config(
                "mxfp4-pack-quantized", num_bits=4, type="float", strategy="group", group_size=32
            ),
        ),
        "mlx": ({"weight": nibbles.view("u4"), "scales": exponents}, {"bits": 4, "group_size": 32, "mode": "mxfp4"}),
    }[writer]
    return Layer("mxfp4_hf", 4, 32, parts, config, decode)


def nvfp4(rows, columns, writer="compressed-tensors", group=16):
    codes, overall = codes_of(4, rows, columns), np.float32(1234.567)
    scales = (codes_of(6, rows, columns // group) + 40).view(float8_e4m3fn)
    nibbles, factors, files = packed(codes, 4, "u1"), scales.astype("f4"), {}
    if writer == "modelopt":
        parts = {"weight": nibbles, "weight_scale": scales, "weight_scale_2": np.array(1 / overall)}
        factors, config = factors * (1 / overall), {}
        files = {"hf_quant_config.json": {"quantization": {"quant_algo": "NVFP4", "group_size": group}}}
    elif writer == "mlx":
        parts = {"weight": nibbles.view("u4"), "scales": scales.view("u1")}
        config = {"bits": 4, "group_size": 16, "mode": "nvfp4"}
    else:
        parts = {"weight_packed": nibbles, "weight_scale": scales, "weight_global_scale": np.array([overall])}
        factors = factors / overall
        config = compressed_tensors_config(
            "nvfp4-pack-quantized", num_bits=4, type="float", strategy="tensor_group", group_size=16
        )
    return Layer("nvfp4_hf", 4, group, parts, config, lambda: E2M1[codes] * factors.repeat(group, 1), files)


def mlx_affine(rows, columns, bits=4, group=64, stack=()):
    codes = codes_of(bits, *stack, rows, columns)
    scales = -scales_of(*stack, rows, columns // group, dtype="f2")
    biases = scales_of(*scales.shape, dtype="f2", seed=2)
    parts = {"weight": packed(codes, bits, "u4"), "scales": scales, "biases": biases}
    return Layer(
        "mlx_affine",
        bits,
        group,
        parts,
        {"bits": bits, "group_size": group},
        lambda: codes * spread(scales, codes.shape, (1, group)) + spread(biases, codes.shape, (1, group)),
    )


def mlx_mxfp8(rows, columns):
    codes, scales = fp8_codes((rows, columns)), scales_of(rows, columns // 32).astype(float8_e8m0fnu)
    parts = {"weight": codes.view("u4"), "scales": scales.view("u1")}
    config = {"bits": 8, "group_size": 32, "mode": "mxfp8"}
    return Layer("fp8", 8, 32, parts, config, lambda: codes.astype("f4") * spread(scales, codes.shape, (1, 32)))


# Each function takes the rows, a multiple of 32, and the columns, a multiple of 128.
SCHEMES: dict[str, Callable[..., Layer]] = {
    "fp8 blocks": fp8_blocks,
    "fp8 blocks of bf16": partial(fp8_blocks, block=(32, 64), scale=bfloat16),
    "fp8 ue8m0": partial(fp8_blocks, scale=float8_e8m0fnu),
    "fp8 ue8m0 as bytes": partial(fp8_blocks, block=(1, 32), scale="u1"),
    "fp8 experts": partial(fp8_blocks, stack=(3,)),
    "fp8 per tensor": fp8_scaled,
    "fp8 per channel": partial(fp8_scaled, per_channel=True),
    "fp8 of ComfyUI": partial(fp8_scaled, name="scale_weight", dtype=float8_e5m2),
    **{
        f"gptq {bits} {name}": partial(gptq, bits=bits, **options)
        for bits in (2, 3, 4, 8)
        for name, options in {
            "v1": {},
            "v1 asymmetric act-order": {"sym": False, "act_order": True, "group": 32},
            "v2 asymmetric": {"sym": False, "v2": True, "group": 64},
        }.items()
    },
    "gptq of one group": partial(gptq, group=-1),
    "awq": awq,
    "awq 32": partial(awq, group=32),
    "bnb nf4": bnb_4bit,
    "bnb nf4 nested": partial(bnb_4bit, nested=True),
    "bnb nf4 stored as bf16": partial(bnb_4bit, block=128, storage=bfloat16),
    "bnb fp4": partial(bnb_4bit, kind="fp4"),
    "bnb int8": bnb_int8,
    **{f"pack-quantized {bits}": partial(pack_quantized, bits=bits) for bits in (2, 3, 4, 8)},
    **{f"pack-quantized {bits} asymmetric": partial(pack_quantized, bits=bits, sym=False) for bits in (4, 6, 8)},
    "pack-quantized act-order": partial(pack_quantized, act_order=True, group=32),
    "pack-quantized in padded words": partial(pack_quantized, bits=3, padded_words=True),
    "int-quantized": int_quantized,
    "int-quantized asymmetric": partial(int_quantized, sym=False),
    **{f"mxfp4 of {writer}": partial(mxfp4, writer=writer) for writer in ("gpt-oss", "compressed-tensors", "mlx")},
    **{f"nvfp4 of {writer}": partial(nvfp4, writer=writer) for writer in ("modelopt", "compressed-tensors", "mlx")},
    "nvfp4 of modelopt in groups of 32": partial(nvfp4, writer="modelopt", group=32),
    **{f"mlx {bits}": partial(mlx_affine, bits=bits) for bits in (2, 3, 4, 5, 6, 8)},
    "mlx experts": partial(mlx_affine, group=32, stack=(3,)),
    "mlx mxfp8": mlx_mxfp8,
}
