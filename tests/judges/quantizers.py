"""Decodes a Layer on the CPU with each scheme's own library.

A decoder takes the layer and a dtype, prepares what a loaded model would have, and returns the call that decodes.
"""

import json
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import torch


def as_torch(array):
    dtype = getattr(torch, array.dtype.name)
    return torch.from_numpy(np.array(array).reshape(-1).view("u1")).view(dtype).reshape(array.shape)


def as_numpy(tensor):
    if not isinstance(tensor, torch.Tensor):
        return np.array(tensor)
    dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
    return tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().view(dtype).reshape(tensor.shape)


def parts_of(layer, dtype):
    """Returns a layer's parts as torch tensors. Libraries compute in the scales' dtype, so those become `dtype`."""
    parts = {name: as_torch(part) for name, part in layer.parts.items()}
    is_scale = {
        name: name != "weight" and part.dtype in (torch.float16, torch.bfloat16) for name, part in parts.items()
    }
    return {name: part.to(dtype) if is_scale[name] else part for name, part in parts.items()}


def pytorch_fp8(layer, dtype):
    parts = parts_of(layer, torch.float32)
    codes = parts["weight"]
    if "weight_scale_inv" not in parts:
        scale = parts.get("weight_scale", parts.get("scale_weight"))
        return lambda: (codes.float() * scale).to(dtype)
    scales, (rows, columns) = parts["weight_scale_inv"], layer.config["weight_block_size"]
    if codes.shape[-2] % rows == 0 and codes.shape[-1] % columns == 0:
        dequantizer = import_module("transformers.integrations.finegrained_fp8").Fp8Dequantize(None)
        return lambda: dequantizer._dequantize_one(codes, scales, dtype)
    scales = scales.view(torch.float8_e8m0fnu) if scales.dtype == torch.uint8 else scales
    scales = scales.float().repeat_interleave(rows, -2).repeat_interleave(columns, -1)
    return lambda: (codes.float() * scales[..., : codes.shape[-2], : codes.shape[-1]]).to(dtype)


def gptqmodel(layer, dtype):
    parts, config = parts_of(layer, dtype), layer.config
    linear = import_module("gptqmodel.nn_modules.qlinear.torch").TorchLinear(
        *(config[key] for key in ("bits", "group_size", "sym", "desc_act")),
        len(parts["g_idx"]),
        parts["scales"].shape[1],
    )
    for name, part in parts.items():
        setattr(linear, name, part)
    if config["checkpoint_format"] == "gptq":
        import_module("gptqmodel.utils.model").convert_gptq_v1_to_v2_format_module(linear, layer.bits, torch.int32)
    linear.optimized = True  # Otherwise GPTQModel would call torch.compile.
    linear.post_init()
    linear.eval()
    return lambda: linear.dequantize_weight().T.to(dtype).contiguous()


def autoawq(layer, dtype):
    parts, dequantize = parts_of(layer, dtype), import_module("awq.utils.packing_utils").dequantize_gemm
    return lambda: dequantize(parts["qweight"], parts["qzeros"], parts["scales"], 4, layer.group_size).T.contiguous()


def bitsandbytes(layer, dtype):
    parts, functional = parts_of(layer, dtype), import_module("bitsandbytes.functional")
    codes = parts.pop("weight")
    if layer.bits == 8:
        return lambda: functional.int8_vectorwise_dequant(codes, parts["SCB"]).to(dtype)
    state = functional.QuantState.from_dict(parts, torch.device("cpu"))
    state.dtype = dtype
    return lambda: functional.dequantize_4bit(codes, state)


def compressed_tensors(layer, dtype):
    library = import_module("compressed_tensors")
    scheme = library.quantization.QuantizationScheme(**json.loads(json.dumps(layer.config["config_groups"]["group_0"])))
    compressor = library.compressors.BaseCompressor.get_value_from_registry(layer.config["format"])
    parts = parts_of(layer, dtype)
    return lambda: compressor.decompress(parts, scheme)["weight"].to(dtype)


def gpt_oss(layer, dtype):
    parts, library = parts_of(layer, dtype), import_module("transformers.integrations.mxfp4")
    return lambda: library.convert_moe_packed_tensors(parts["weight_blocks"], parts["weight_scales"], dtype=dtype)


def modelopt(layer, dtype):
    parts, library = parts_of(layer, dtype), import_module("modelopt.torch.quantization.qtensor")
    rows, columns = parts["weight"].shape
    tensor = library.NVFP4QTensor(torch.Size([rows, 2 * columns]), dtype, parts["weight"])
    scales = {
        "scale": parts["weight_scale"],
        "double_scale": parts["weight_scale_2"],
        "block_sizes": {-1: layer.group_size},
    }
    return lambda: tensor.dequantize(dtype, **scales)


def mlx(layer, dtype):
    mx = import_module("mlx.core")
    dtype = mx.float32 if dtype == torch.float32 else mx.bfloat16
    parts = [mx.array(part) for part in layer.parts.values()]
    parts = [part.astype(dtype) if part.dtype == mx.float16 else part for part in parts]

    def decode():
        mx.eval(values := mx.dequantize(*parts, **layer.config, dtype=dtype))
        return values

    return decode


def transformers_fp8(name, values):
    """Quantizes `values` to block-wise FP8 with transformers. Unlike the functions above, it encodes."""
    quantizer = SimpleNamespace(quantization_config=import_module("transformers").FineGrainedFP8Config())
    return import_module("transformers.integrations.finegrained_fp8").Fp8Quantize(quantizer)._quantize_one(name, values)


def decoder_of(layer):
    if layer.files:
        return modelopt
    if not layer.config:
        return pytorch_fp8
    return {
        "fp8": pytorch_fp8,
        "gptq": gptqmodel,
        "awq": autoawq,
        "bitsandbytes": bitsandbytes,
        "compressed-tensors": compressed_tensors,
        "mxfp4": gpt_oss,
        None: mlx,
    }[layer.config.get("quant_method")]
