"""Each form of an adapter for experts, on each way in which a base stores them, against NumPy."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import tensorferry as ferry
from judges import checkpoints
from judges.adapters import write_mlx, write_peft
from judges.folders import edit_json, edit_weights, read_json, weights_of, write_folder
from judges.programs import error_of, peak_memory
from judges.safetensors_files import write_arrays

COUNT, RANK, BLOCK = 3, 4, "model.layers.0.mlp"
pytestmark = pytest.mark.filterwarnings("error::tensorferry.ConversionWarning")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, "f4")


def fused(gate, up, model_type):
    if model_type == "gpt_oss":
        return np.stack([gate, up], 2).reshape(len(gate), -1, gate.shape[2])
    return np.concatenate([gate, up], 1)


def stored(layout, model_type, gate, up, down):
    """Returns the tensors that hold three stacks of [out, in] matrices."""
    both = fused(gate, up, model_type)
    usual = {"gate_proj": gate, "up_proj": up, "down_proj": down}
    mixtral = {"w1": gate, "w3": up, "w2": down}
    tensors = {
        "separate": {f"experts.{e}.{name}.weight": usual[name][e] for name in usual for e in range(COUNT)},
        "mixtral": {f"experts.{e}.{name}.weight": mixtral[name][e] for name in mixtral for e in range(COUNT)},
        "stacked": {"experts.gate_up_proj": both, "experts.down_proj": down},
        "transposed": {"experts.gate_up_proj": both.swapaxes(1, 2), "experts.down_proj": down.swapaxes(1, 2)},
        "granite": {"input_linear.weight": both, "output_linear.weight": down},
        "mlx": {f"switch_mlp.{name}.weight": usual[name] for name in usual},
    }[layout]
    return {f"{BLOCK}.{name}": np.ascontiguousarray(values) for name, values in tensors.items()}


def write_base(tensors, model_type, **config):
    Path("hf").mkdir()
    write_arrays(Path("hf/model.safetensors"), tensors)
    edit_json(model_type=model_type, **config)


def stacks(hidden, intermediate, seed=0):
    shapes = [(intermediate, hidden), (intermediate, hidden), (hidden, intermediate)]
    return [normal(COUNT, *shape, seed=seed + i) for i, shape in enumerate(shapes)]


def factors(stack, seed):
    return normal(COUNT, RANK, stack.shape[2], seed=seed), normal(COUNT, stack.shape[1], RANK, seed=seed + 1)


def peft_pair(name, a, b, swapped):
    if swapped:
        a, b = b.swapaxes(1, 2), a.swapaxes(1, 2)
    flat = {"A": a.reshape(COUNT * RANK, -1), "B": b.transpose(1, 2, 0).reshape(-1, RANK * COUNT)}
    return {f"{BLOCK}.{name}.lora_{part}.weight": values for part, values in flat.items()}


def write_form(form, model_type, gate, up, down):
    """Writes an adapter, and returns the three stacks as it changes them."""
    names = {"gate_proj": gate, "up_proj": up, "down_proj": down}
    pairs = {name: factors(stack, 2 * i) for i, (name, stack) in enumerate(names.items())}
    if form == "full":
        trained = stacks(*down.shape[1:], seed=9)
        write_mlx(stored("mlx", model_type, *trained), "full")
        return trained
    if form == "mlx":
        write_mlx({f"{BLOCK}.switch_mlp.{n}.lora_{x}": pairs[n][i] for n in pairs for i, x in enumerate("ab")})
    elif form == "transformers 4":
        parts = [(n, e, i, x) for n in pairs for e in range(COUNT) for i, x in enumerate("AB")]
        write_peft({f"{BLOCK}.experts.{e}.{n}.lora_{x}.weight": pairs[n][i][e] for n, e, i, x in parts}, lora_alpha=80)
    else:
        pairs["up_proj"] = a, _ = pairs["gate_proj"][0], pairs["up_proj"][1]
        both = fused(pairs["gate_proj"][1], pairs["up_proj"][1], model_type)
        tensors = peft_pair("experts.base_layer", a, both, form == "swapped")
        write_peft(tensors | peft_pair("experts", *pairs["down_proj"], form == "swapped"), lora_alpha=80)
    return [names[name] + 20 * b.astype("f8") @ a for name, (a, b) in pairs.items()]


def assert_merges_to(expected):
    shutil.rmtree("merged", ignore_errors=True)
    ferry.convert("hf", "merged/", lora="adapter")
    merged = weights_of("merged")
    assert merged.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(merged[name], values, 1e-5, 1e-4, err_msg=name)


@pytest.mark.parametrize("form", ["parameters", "swapped", "transformers 4", "mlx", "full"])
@pytest.mark.parametrize(
    ("layout", "model_type", "hidden", "intermediate"),
    [
        ("separate", "qwen3_moe", 16, 8),
        ("mixtral", "mixtral", 8, 12),
        ("stacked", "qwen3_5_moe", 8, 8),
        ("transposed", "llama4", 16, 8),
        ("transposed", "gpt_oss", 8, 8),
        ("granite", "granitemoe", 8, 12),
        ("mlx", "gpt_oss", 8, 8),
        ("mlx", "qwen3_moe", 8, 12),
    ],
)
def test_every_form_on_every_layout(form, layout, model_type, hidden, intermediate):
    base = stacks(hidden, intermediate)
    write_base(stored(layout, model_type, *base), model_type)
    assert_merges_to(stored(layout, model_type, *write_form(form, model_type, *base)))


@pytest.mark.parametrize(
    ("layout", "model_type", "version", "swapped"),
    [
        ("separate", "qwen3_moe", None, True),
        ("separate", "qwen3_moe", "0.19.0", True),
        ("separate", "qwen3_moe", "0.19.1", False),
        ("transposed", "gpt_oss", None, False),
        ("transposed", "gpt_oss", "0.19.0", True),
        ("transposed", "gpt_oss", "0.22.0", False),
        ("transposed", "llama4_text", "0.18.1", False),
        ("separate", "llama4_text", "0.22.0", True),
    ],
)
def test_the_version_of_peft_orients_a_square_matrix(layout, model_type, version, swapped):
    gate, up, down = stacks(8, 8)
    write_base(stored(layout, model_type, gate, up, down), model_type)
    a, b = factors(down, 0)
    write_peft(peft_pair("experts", a, b, swapped), peft_version=version, target_parameters=["experts.down_proj"])
    assert_merges_to(stored(layout, model_type, gate, up, down + 2 * b @ a))


def test_experts_without_a_gate_are_told_apart_by_their_nesting():
    _, up, down = stacks(8, 12)
    first, second = factors(up, 0), factors(down, 2)

    def separate(up, down):
        return {name: a for name, a in stored("separate", "", up, up, down).items() if "gate" not in name}

    write_base(separate(up, down), "nemotron_h")
    tensors = peft_pair("experts.base_layer", *first, True) | peft_pair("experts", *second, True)
    write_peft(tensors, target_parameters=["down_proj", "up_proj"], alpha_pattern={"experts.up_proj": 4})
    assert_merges_to(separate(up + first[1] @ first[0], down + 2 * second[1] @ second[0]))
    write_peft(tensors)
    assert "cannot be for" in error_of("convert", "hf", "out/", "--lora", "adapter")


def test_unsloths_lists_of_experts_on_some_of_an_mxfp4_stack():
    layers = {"gate_up_proj": checkpoints.mxfp4(64, 32, "gpt-oss"), "down_proj": checkpoints.mxfp4(32, 32, "gpt-oss")}
    parts = {k.replace(".weight", ""): v for n in layers for k, v in layers[n].tensors(f"{BLOCK}.experts.{n}").items()}
    attention = {"model.layers.0.self_attn.q_proj.weight": normal(8, 32)}
    write_base(parts | attention, "gpt_oss", quantization_config=layers["down_proj"].config)
    a, b = normal(RANK, 32), normal(64, RANK)
    write_peft({f"{BLOCK}.experts.gate_up_projs.1.lora_{x}.weight": v for x, v in {"A": a, "B": b}.items()})
    expected = {f"{BLOCK}.experts.{name}": layer.decode().astype("f8") for name, layer in layers.items()}
    expected[f"{BLOCK}.experts.gate_up_proj"][1] += 2 * (b @ a).T
    assert_merges_to(expected | attention)
    assert "quantization_config" not in read_json("merged/config.json")

    # The experts stay quantized if the adapter leaves them alone.
    write_peft({f"model.layers.0.self_attn.q_proj.lora_{x}.weight": v for x, v in {"A": a, "B": b[:8]}.items()})
    assert_merges_to(parts | {name: values + 2 * b[:8] @ a for name, values in attention.items()})
    assert read_json("merged/config.json")["quantization_config"] == layers["down_proj"].config


@pytest.mark.parametrize("form", ["parameters", "transformers 4", "mlx"])
def test_a_stack_of_fp8_blocks(form):
    shapes = {"gate_up_proj": (256, 128), "down_proj": (128, 128)}
    layers = {name: checkpoints.fp8_blocks(*shape, stack=(COUNT,)) for name, shape in shapes.items()}
    parts = {k.replace(".weight", ""): v for n in layers for k, v in layers[n].tensors(f"{BLOCK}.experts.{n}").items()}
    write_base(parts, "qwen3_moe", quantization_config=layers["down_proj"].config)
    base = *np.split(layers["gate_up_proj"].decode(), 2, 1), layers["down_proj"].decode()
    assert_merges_to(stored("stacked", "", *write_form(form, "", *base)))


def test_more_experts_take_no_more_memory():
    """A GGUF has the gate and the up projection apart, so each of its tensors reads only half of a merged stack."""
    peaks = []
    for count in 8, 64:
        shutil.rmtree("hf", ignore_errors=True)
        write_folder("mixtral", num_local_experts=count, num_hidden_layers=1, hidden_size=512, intermediate_size=32)
        shapes = {"gate_up_proj": (count, 64, 512), "down_proj": (count, 512, 32)}
        separate = dict.fromkeys(name for name in weights_of() if ".experts." in name)
        module = "model.layers.0.block_sparse_moe.experts"
        edit_weights(separate | {f"{module}.{name}": np.ones(shape, "f2") for name, shape in shapes.items()})
        shapes = {"A": (count * 256, 512), "B": (64, count * 256)}
        write_peft({f"{module}.lora_{part}.weight": np.ones(shape, "f2") for part, shape in shapes.items()})
        peaks.append(peak_memory("convert", "hf", "out.gguf", "--lora", "adapter", "--threads", 2))
    assert peaks[1] < peaks[0] + (12 << 20)


def test_early_mlx_has_a_flat_lora_a():
    gate, up, down = stacks(8, 12)
    write_base(stored("separate", "", gate, up, down), "qwen2_moe")
    a, b = factors(up, 0)
    write_mlx({f"{BLOCK}.switch_mlp.up_proj.lora_a": a.reshape(-1, 8), f"{BLOCK}.switch_mlp.up_proj.lora_b": b})
    assert_merges_to(stored("separate", "", gate, up + 20 * b @ a, down))


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"experts.lora_A.weight": (12, 12), "experts.lora_B.weight": (9, 12)}, "[12, 12] and [9, 12] cannot be for"),
        ({"experts.lora_A.weight": (8, 12), "experts.lora_B.weight": (8, 8)}, "which has 3 experts"),
        ({"experts.lora_A.weight": (0, 12), "experts.lora_B.weight": (8, 0)}, "cannot be for"),
        ({"experts.lora_A.weight": (12, 12)}, "lacks lora_A or lora_B"),
        ({"experts.3.w2.lora_A.weight": (4, 12), "experts.3.w2.lora_B.weight": (8, 4)}, "which has 3 experts"),
        ({"experts.0.w1.lora_A.weight": (4, 12), "experts.0.w1.lora_B.weight": (8, 4)}, "cannot be for"),
        (
            {f"experts.0.w1.lora_{name}": (4, 4) for name in ("A.weight", "B.weight", "magnitude_vector")},
            "DoRA",
        ),
        ({"switch_mlp.up_proj.weight": (3, 12, 8)}, "only half"),
        ({"switch_mlp.down_proj.weight": (3, 12, 8)}, "[3, 12, 8] cannot be for"),
    ],
)
def test_an_adapter_that_does_not_fit(shapes, cause):
    write_base(stored("stacked", "", *stacks(8, 12)), "mixtral")
    write_peft({f"{BLOCK}.{name}": np.ones(shape, "f4") for name, shape in shapes.items()})
    assert cause in error_of("convert", "hf", "out/", "--lora", "adapter")
