"""--prune-layers: its bookkeeping and its refusals. tests/peers/test_prune_layers.py runs the pruned models."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorferry as ferry
from judges.folders import edit_json, inexact_cause, read_json, weights_of, write_folder
from judges.gguf_files import read_keys, read_tensors
from judges.models import write_model
from judges.programs import convert, error_of, run
from judges.safetensors_files import write_arrays

IN, OUT = Path("in.gguf"), Path("out.gguf")


def write_gguf(architecture, layers, keys=()):
    """Each layer has one tensor, which holds the layer's number."""
    tensors = {f"blk.{layer}.attn_norm.weight": np.full(4, layer, "f4") for layer in range(layers)}
    named = {f"{architecture}.{key}": value for key, value in ({"block_count": layers} | dict(keys)).items()}
    ferry.save(IN, tensors, metadata={"general.architecture": architecture} | named)


@given(st.lists(st.booleans(), min_size=2, max_size=14).filter(lambda kept: not all(kept)), st.data())
def test_tensors_arrays_and_counts_follow_their_layers(is_kept, data):
    count, is_kept = len(is_kept) + 1, [True, *is_kept]
    dense, drafts = data.draw(st.integers(0, count)), data.draw(st.integers(0, count - 1))
    keys = {"leading_dense_block_count": dense, "nextn_predict_layers": drafts, "rope.dimension_sections": [1, 2, 3, 4]}
    write_gguf("glm4moe", count, keys | {"feed_forward_length": list(range(count))})
    kept = [layer for layer in range(count) if is_kept[layer]]
    ferry.convert(IN, OUT, prune_layers=data.draw(st.permutations(sorted(set(range(count)) - set(kept)))))
    tensors = {name: int(array[0]) for name, array in ferry.load(OUT).items()}
    assert tensors == {f"blk.{new}.attn_norm.weight": old for new, old in enumerate(kept)}
    assert {key.removeprefix("glm4moe."): value for key, value in read_keys(OUT).items() if "glm4moe." in key} == {
        "block_count": len(kept),
        "feed_forward_length": kept,
        "leading_dense_block_count": sum(layer < dense for layer in kept),
        "nextn_predict_layers": sum(layer >= count - drafts for layer in kept),
        "rope.dimension_sections": [1, 2, 3, 4],
    }


@pytest.mark.parametrize("layers", [[2, 5], (5, 2), "2,5", np.array([2, 5]), range(2, 6, 3)])
def test_the_keyword_takes_numbers_or_the_flags_text(layers):
    write_model(IN, layers=6, rows=2)
    ferry.convert(IN, "python.gguf", prune_layers=layers, quantize="Q4_K_M")
    run("quantize", "--prune-layers", "2,5", IN, OUT, "Q4_K_M")
    assert Path("python.gguf").read_bytes() == OUT.read_bytes()


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("3", "names layer 3, but the model's layers are 0 to 2"),
        ("1,1", "names layer 1 twice"),
        ("2,0,1", "every layer"),
        ("0,1", "only the layers for multi-token prediction"),
        ("0-1", "not a whole number"),
        ("1,", "not a whole number"),
    ],
)
def test_a_wrong_list_is_wrong_usage(layers, message):
    write_gguf("glm4moe", 3, {"nextn_predict_layers": 1})
    assert message in error_of("convert", IN, OUT, "--prune-layers", layers, status=2)
    assert not OUT.exists()


def test_a_source_with_no_known_layers_is_refused():
    write_arrays(Path("loose.safetensors"), {"blk.0.w": np.ones(2), "blk.1.w": np.ones(2)})
    assert "needs a model with layers" in error_of("convert", "loose.safetensors", OUT, "--prune-layers", "0")
    write_gguf("llama", 2, {"block_count": 4_000_000_000})
    assert "1 to 4096 layers" in error_of("convert", IN, OUT, "--prune-layers", "0")
    write_folder("gemma3")
    edit_json(model_type="novel", architectures=["NovelForCausalLM"])
    assert 'model_type "novel"' in error_of("convert", "hf", "pruned/", "--prune-layers", "0")


@pytest.mark.parametrize(
    ("architecture", "count", "keys", "layers", "cause"),
    [
        ("novel", 3, {}, "2", '"novel" is unknown'),
        ("rwkv7", 3, {}, "0", "layer 0"),
        ("rwkv6", 8, {"rescale_every_n_layers": 6}, "2", "groups of 6 layers"),
        ("deci", 3, {"attention.head_count": [4, 0, 4]}, "0", "0 heads"),
        ("baichuan", 32, {}, "31", "RoPE or ALiBi"),
        ("command-r", 64, {}, "63", "norms"),
        ("gemma3", 62, {"embedding_length": 64, "attention.head_count": 4, "attention.key_length": 8}, "61", "scale"),
        ("deepseek2", 28, {"attention.q_lora_rank": 8}, "27", "low rank"),
        ("gemma3n", 30, {}, "0,1,2,3,4", "first 20 layers"),
        ("nomic-bert-moe", 6, {"moe_every_n_layers": 2}, "0", "experts to one layer in every 2"),
    ],
)
def test_what_llama_cpp_takes_from_the_numbers_of_layers(architecture, count, keys, layers, cause):
    write_gguf(architecture, count, keys)
    assert cause in inexact_cause(IN, OUT, "--prune-layers", layers)
    assert len(read_tensors(OUT)) == count - len(layers.split(","))


def test_the_users_keys_describe_the_pruned_model():
    write_gguf("deepseek2", 5, {"leading_dense_block_count": 3, "feed_forward_length": [1, 2, 3, 4, 5]})
    edits = ["block_count=4", "leading_dense_block_count=1", "feed_forward_length=[9,8,7,6]"]
    keys = read_keys(convert(IN, OUT, "--prune-layers", "0", *(f"--metadata=deepseek2.{edit}" for edit in edits)))
    assert [keys[f"deepseek2.{edit.partition('=')[0]}"] for edit in edits] == [4, 1, [9, 8, 7, 6]]


def test_the_users_other_keys_must_still_fit_the_tensors():
    write_folder(num_hidden_layers=3)
    flags = ["--prune-layers", "1", "--metadata", "llama.block_count=2"]
    convert(convert("hf", IN), Path("fitting.gguf"), *flags)
    assert "would not load" in inexact_cause(IN, OUT, *flags, "--metadata", "llama.feed_forward_length=7")


def test_a_new_array_of_the_users_is_not_taken_for_one_of_the_main_layers():
    write_gguf("glm4moe", 4, {"nextn_predict_layers": 1})
    keys = read_keys(convert(IN, OUT, "--prune-layers", "0", "--metadata=glm4moe.swiglu_clamp_exp=[1,2,3]"))
    assert keys["glm4moe.swiglu_clamp_exp"] == [1, 2, 3]


def test_a_quantized_folder_stays_quantized_unless_its_config_names_layers():
    write_folder(num_hidden_layers=3)
    run("convert", "hf", "nf4/", "--quantize", "nf4")
    run("convert", "nf4", "pruned/", "--prune-layers", "1")
    before, after = weights_of("nf4"), weights_of("pruned")
    assert sorted(after) == sorted(name for name in before if ".layers.2." not in name)
    assert all(after[name].tobytes() == before[name.replace(".layers.1.", ".layers.2.")].tobytes() for name in after)
    assert read_json("pruned/config.json") == read_json("nf4/config.json") | {"num_hidden_layers": 2}

    settings = read_json("nf4/config.json")["quantization_config"]
    edit_json("nf4/config.json", quantization_config=settings | {"llm_int8_skip_modules": ["model.layers.2.mlp.gate"]})
    assert "old numbers" in inexact_cause("nf4", "other/", "--prune-layers", "1")
    run("convert", "nf4", "decoded/", "--prune-layers", "1", "--dtype", "bf16")
