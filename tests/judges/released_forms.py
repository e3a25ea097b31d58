"""Gives the model in hf/ the forms in which publishers release theirs: bf16, FP8, or the full size."""

import re
import shutil
from pathlib import Path

import numpy as np
import torch
import transformers
from ml_dtypes import bfloat16, float8_e4m3fn

from judges.checkpoints import spread
from judges.deepseek import write_shard
from judges.folders import edit_json, edit_weights, weights_of
from judges.gguf_files import read_tensors
from judges.programs import convert, run


def store_as(dtype=bfloat16):
    edit_weights({name: array.astype(dtype) for name, array in weights_of().items()})
    edit_json(dtype=np.dtype(dtype).name)


def store_as_fp8(pattern=r"\.layers\..*_proj\w*\.weight", block=128, scale_dtype="f4"):
    """Stores the matrices whose names hold `pattern` as FP8, and returns a folder with the values that they decode to.

    Each square of `block` rows has a scale. If `block` is None, each matrix has one.
    """
    stored, decoded, random = {}, {}, np.random.default_rng(0)
    for name, weight in weights_of().items():
        if re.search(pattern, name):
            shape = [-(-size // block) for size in weight.shape] if block else []
            scales = random.uniform(0.003, 0.01, shape).astype(scale_dtype)
            each = (spread(scales, weight.shape, (block, block)) if block else scales).astype("f4")
            stored |= {name: (weight / each).astype(float8_e4m3fn), f"{name}_scale_inv": scales}
            decoded[name] = stored[name].astype("f4") * each
    assert stored, f"no weight matches {pattern}"
    edit_weights(decoded, shutil.copytree("hf", "exact"))
    edit_weights(stored)
    method = {"quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3"}
    edit_json(quantization_config=method | {"weight_block_size": block and [block, block]})
    return Path("exact")


def assert_reads_fp8(pattern, block):
    """FP8 with bf16 scales, as Qwen releases it, must give the tensors that its decoded values give."""
    exact = store_as_fp8(pattern, block, bfloat16)
    assert read_tensors(convert("hf", Path("fp8.gguf"))) == read_tensors(convert(exact, Path("exact.gguf")))


def count_planned_tensors(config):
    """Returns how many tensors a dry run plans for a sparse bf16 checkpoint, whose shapes come from transformers."""
    Path("hf").mkdir()
    edit_json(**config)
    with torch.device("meta"):
        model = getattr(transformers, config["architectures"][0])(transformers.AutoConfig.from_pretrained("hf"))
    write_shard(Path("hf/model.safetensors"), [(name, "BF16", list(p.shape)) for name, p in model.named_parameters()])
    plan = run("convert", "hf", "model.gguf", "--dry-run", "--metadata", "tokenizer.ggml.model=none")
    return int(re.findall(r"(\d+) tensors", plan.stdout + plan.stderr)[-1])
