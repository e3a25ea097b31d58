"""Small GGUF models with random weights, and importance matrices for them, made by gguf-py."""

import struct
from collections.abc import Mapping
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from judges.gguf_files import finish

Shapes = dict[str, tuple[int, ...]]
Importance = Mapping[str, NDArray[np.float32]]
LEGACY_CALLS = 7
"""The divisor of each entry in the older form of an importance matrix."""


def layer_shapes(architecture: str, width: int, hidden: int, kv_width: int, experts: int) -> Shapes:
    shapes: Shapes = {"attn_norm": (width,)}
    if architecture in ("phi3", "falcon"):
        shapes |= {"attn_qkv": (width + 2 * kv_width, width)}
    else:
        shapes |= {"attn_q": (width, width), "attn_k": (kv_width, width), "attn_v": (kv_width, width)}
    shapes |= {"attn_output": (width, width), "ffn_norm": (width,)}

    matrices: Shapes = {"ffn_gate": (hidden, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    if architecture in ("phi3", "falcon", "bert"):
        del matrices["ffn_gate"]
    if not experts:
        return shapes | matrices
    shapes |= {"ffn_gate_inp": (experts, width)} | {
        f"{name}_exps": (experts, *shape) for name, shape in matrices.items()
    }
    if architecture == "qwen2moe":
        shapes |= {"ffn_gate_inp_shexp": (1, width)} | {f"{name}_shexp": shape for name, shape in matrices.items()}
    return shapes


def write_model(
    path: Path,
    architecture: str = "llama",
    *,
    width: int = 256,
    hidden: int = 512,
    layers: int = 2,
    heads: int = 4,
    kv_heads: int = 2,
    vocab: int = 512,
    experts: int = 0,
    tied: bool = False,
    rows: int | None = None,
) -> Path:
    """Writes a model with bf16 matrices. `rows` truncates each matrix, which llama-quantize accepts but cannot run."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_block_count(layers)
    writer.add_context_length(256)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    if architecture != "llama":
        writer.add_layer_norm_eps(1e-5)
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(2)
    writer.add_vocab_size(vocab)
    writer.add_tokenizer_model("no_vocab")

    layer = layer_shapes(architecture, width, hidden, width // heads * kv_heads, experts)
    shapes = {f"blk.{i}.{name}": shape for i in range(layers) for name, shape in layer.items()}
    shapes |= {"token_embd": (vocab, width), "output_norm": (width,)}
    if architecture == "bert":
        shapes |= {
            "position_embd": (256, width),
            "token_types": (2, width),
            "cls.output": (2, width),
            "cls": (1, 1, width),
        }
    elif not tied:
        shapes |= {"output": (vocab, width)}

    random = np.random.default_rng(0)
    for name, whole in shapes.items():
        shape = (*whole[:-2], min(whole[-2], rows), whole[-1]) if rows and len(whole) > 1 else whole
        values = random.standard_normal(shape, np.float32) * np.float32(0.02)
        if len(shape) == 1 or shape[0] == 1:
            writer.add_tensor(name + ".weight", 1 + values)
        else:
            data = values.astype(ml_dtypes.bfloat16).view(np.uint8)
            writer.add_tensor(name + ".weight", data, raw_dtype=gguf.GGMLQuantizationType.BF16)
    finish(writer)
    return path


def random_importance(model: Path) -> dict[str, NDArray[np.float32]]:
    """Returns importances for the blocks' matrices, a row per expert. Like real ones, they span orders of magnitude."""
    random = np.random.default_rng(1)
    return {
        tensor.name: random.lognormal(0, 2, (int(np.prod(tensor.shape[2:])), tensor.shape[0])).astype("f4")
        for tensor in gguf.GGUFReader(model).tensors
        if tensor.name.startswith("blk.") and len(tensor.shape) > 1
    }


def write_imatrix(path: Path, sums: Importance, dataset: str = "wiki.txt") -> Path:
    """Writes an importance matrix. In the GGUF form, experts have varying token counts, and the second has zero."""
    if path.suffix == ".dat":
        data = struct.pack("<i", len(sums))
        for name, values in sums.items():
            data += struct.pack(f"<i{len(name)}sii", len(name), name.encode(), LEGACY_CALLS, values.size)
            data += values.tobytes()
        path.write_bytes(data + struct.pack("<ii", 5, len(dataset.encode())) + dataset.encode())
        return path

    writer = gguf.GGUFWriter(path, "")
    writer.kv_data[0].clear()
    writer.add_type("imatrix")
    writer.add_array("imatrix.datasets", [dataset, "other.txt"])
    writer.add_uint32("imatrix.chunk_count", 5)
    writer.add_uint32("imatrix.chunk_size", 512)
    for name, values in sums.items():
        writer.add_tensor(name + ".in_sum2", values)
        writer.add_tensor(name + ".counts", np.abs(np.arange(len(values), dtype="f4") - 1)[:, None] * 7)
    finish(writer)
    return path
