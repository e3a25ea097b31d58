"""The names and shapes of FLUX's, SD3's and Wan's tensors, as their publishers' code makes them."""

import numpy as np


def _linear(name, outputs, inputs):
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def flux(width=256, head=64, doubles=1, singles=1, channels=64, text=96, pooled=32, guidance=True):
    shapes = _linear("img_in", width, channels) | _linear("txt_in", width, text)
    for name, inputs in [("time_in", 256), ("vector_in", pooled)] + [("guidance_in", 256)] * guidance:
        shapes |= _linear(f"{name}.in_layer", width, inputs) | _linear(f"{name}.out_layer", width, width)
    for stream in (f"double_blocks.{i}.{side}" for i in range(doubles) for side in ("img", "txt")):
        shapes |= _linear(f"{stream}_mod.lin", 6 * width, width) | _linear(f"{stream}_attn.qkv", 3 * width, width)
        shapes |= {f"{stream}_attn.norm.{norm}_norm.scale": (head,) for norm in ("query", "key")}
        shapes |= _linear(f"{stream}_attn.proj", width, width)
        shapes |= _linear(f"{stream}_mlp.0", 4 * width, width) | _linear(f"{stream}_mlp.2", width, 4 * width)
    for block in (f"single_blocks.{i}" for i in range(singles)):
        shapes |= _linear(f"{block}.linear1", 7 * width, width) | _linear(f"{block}.linear2", width, 5 * width)
        shapes |= {f"{block}.norm.{norm}_norm.scale": (head,) for norm in ("query", "key")}
        shapes |= _linear(f"{block}.modulation.lin", 3 * width, width)
    shapes |= _linear("final_layer.adaLN_modulation.1", 2 * width, width)
    return shapes | _linear("final_layer.linear", 64, width)


def sd3(width=256, layers=2, duals=0, norm=False, grid=8, text=96, pooled=32):
    shapes = {"pos_embed": (1, grid * grid, width), "x_embedder.proj.weight": (width, 16, 2, 2)}
    shapes |= {"x_embedder.proj.bias": (width,)} | _linear("context_embedder", width, text)
    for name, inputs in ("t_embedder", 256), ("y_embedder", pooled):
        shapes |= _linear(f"{name}.mlp.0", width, inputs) | _linear(f"{name}.mlp.2", width, width)
    for i, side in ((i, side) for i in range(layers) for side in ("x", "context")):
        block = f"joint_blocks.{i}.{side}_block"
        only_read, dual = side == "context" and i == layers - 1, side == "x" and i < duals
        shapes |= _linear(f"{block}.adaLN_modulation.1", (2 if only_read else 9 if dual else 6) * width, width)
        for attention in ["attn"] + ["attn2"] * dual:
            shapes |= _linear(f"{block}.{attention}.qkv", 3 * width, width)
            shapes |= {f"{block}.{attention}.ln_{part}.weight": (64,) for part in "qk" if norm}
            shapes |= {} if only_read else _linear(f"{block}.{attention}.proj", width, width)
        if not only_read:
            shapes |= _linear(f"{block}.mlp.fc1", 4 * width, width) | _linear(f"{block}.mlp.fc2", width, 4 * width)
    shapes |= _linear("final_layer.adaLN_modulation.1", 2 * width, width)
    return shapes | _linear("final_layer.linear", 64, width)


def wan(width=256, layers=2, ffn=512, channels=16, text=96, image=0, vace=0):
    shapes = {"patch_embedding.weight": (width, channels, 1, 2, 2), "patch_embedding.bias": (width,)}
    for name, inputs in ("text_embedding", text), ("time_embedding", 256):
        shapes |= _linear(f"{name}.0", width, inputs) | _linear(f"{name}.2", width, width)
    shapes |= _linear("time_projection.1", 6 * width, width)
    for block in [f"blocks.{i}" for i in range(layers)] + [f"vace_blocks.{i}" for i in range(vace)]:
        shapes |= {f"{block}.modulation": (1, 6, width)}
        shapes |= {f"{block}.norm3.{part}": (width,) for part in ("weight", "bias")}
        for attention in f"{block}.self_attn", f"{block}.cross_attn":
            more = ["k_img", "v_img"] if image and "cross" in attention else []
            for part in [*"qkvo", *more]:
                shapes |= _linear(f"{attention}.{part}", width, width)
            shapes |= {f"{attention}.norm_{part}.weight": (width,) for part in ["q", "k", *more[:1]]}
        shapes |= _linear(f"{block}.ffn.0", ffn, width) | _linear(f"{block}.ffn.2", width, ffn)
        shapes |= _linear(f"{block}.after_proj", width, width) if "vace" in block else {}
    if vace:
        shapes |= {"vace_patch_embedding.weight": (width, 96, 1, 2, 2), "vace_patch_embedding.bias": (width,)}
        shapes |= _linear("vace_blocks.0.before_proj", width, width)
    if image:
        shapes |= _linear("img_emb.proj.1", image, image) | _linear("img_emb.proj.3", width, image)
        for norm, size in (0, image), (4, width):
            shapes |= {f"img_emb.proj.{norm}.{part}": (size,) for part in ("weight", "bias")}
    return shapes | {"head.modulation": (1, 2, width)} | _linear("head.head", 64, width)


def random_weights(shapes, dtype=np.float32):
    """Returns arrays that keep a model's activations near 1."""
    rng = np.random.default_rng(0)

    def one(name, shape):
        values = rng.standard_normal(shape, np.float32)
        if len(shape) == 1:
            return values / 5 + (not name.endswith("bias"))
        return values / np.float32(np.sqrt(np.prod(shape[1:]) if name.endswith("weight") else 10))

    return {name: one(name, shape).astype(dtype) for name, shape in shapes.items()}
