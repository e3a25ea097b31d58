"""Translating an adapter to GGUF with --base. tests/peers has llama.cpp and PEFT judge the results."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tensorferry as ferry
from judges.adapters import as_gguf_tensors, write_mlx, write_peft
from judges.arrays import assert_identical, gaussian
from judges.folders import config_of, edit_json, inexact_cause, weights_of, write_adapter, write_folder
from judges.programs import convert, error_of, peak_memory, run

BASE, LORA = Path("base.gguf"), Path("lora.gguf")
QUERY = "model.layers.1.self_attn.q_proj"
EMBEDDING = {"model.embed_tokens.lora_embedding_A": gaussian(2, 608)}
EMBEDDING |= {"model.embed_tokens.lora_embedding_B": gaussian(64, 2)}


def pair(module=QUERY, rows=128, columns=64, rank=2, name=""):
    return {
        f"{module}.lora_A{name}.weight": gaussian(rank, columns),
        f"{module}.lora_B{name}.weight": gaussian(rows, rank),
    }


def translate(*options, base="hf", output=LORA):
    return convert("adapter", output, "--base", base, *options)


def refusal(*options, base="hf", status=1):
    return error_of("convert", "adapter", LORA, "--base", base, *options, status=status)


def only_config(**changes):
    Path("config").mkdir(exist_ok=True)
    edit_json("config/config.json", **config_of("llama") | changes)
    return "config"


def test_the_tensors_and_keys_are_those_of_llama_cpps_converter():
    write_adapter(write_folder())
    Path("adapter/README.md").write_text("---\nbase_model: org/base\ntags: [lora]\n---\n")
    ferry.convert("adapter", LORA, base="hf")
    assert_identical(dict(sorted(ferry.load(LORA).items())), dict(sorted(as_gguf_tensors(head_dim=32).items())))
    keys = dict(ferry.open(LORA).metadata)
    expected = {"general.architecture": "llama", "general.type": "adapter", "adapter.type": "lora"}
    expected |= {"adapter.lora.alpha": 6, "general.name": "adapter", "general.base_model.0.name": "base"}
    assert {key: keys[key] for key in expected} == expected


def test_each_way_to_name_the_base_and_the_adapter():
    write_adapter(write_folder())
    expected = translate().read_bytes()
    shutil.copy("hf/config.json", "renamed.json")
    quantized = convert("hf", BASE, "--quantize", "Q8_0")
    for base in ["hf/", "hf/config.json", "hf/model.safetensors", "renamed.json", only_config(), quantized]:
        assert translate(base=base).read_bytes() == expected
    assert convert("adapter/adapter_model.safetensors", LORA, "--base", "hf").read_bytes() == expected
    assert translate("--threads", 1).read_bytes() == expected

    shutil.copytree("hf", "adapter", dirs_exist_ok=True)
    assert translate(base="adapter").read_bytes() == expected


@pytest.mark.parametrize("path", ["hf/", "hf/config.json", "hf/config.json?token=SECRET"])
def test_only_the_config_of_a_remote_base_is_fetched(web, path):
    write_adapter(write_folder())
    assert translate(base=f"{web.url}/{path}").read_bytes() == translate(output=Path("local.gguf")).read_bytes()
    assert [request.path for request in web.requests] == ["/hf/config.json"]


def test_a_base_on_the_hub(web, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    write_adapter(write_folder())
    shutil.copytree("hf", "org/base/resolve/main")
    assert translate(base="hf://org/base").read_bytes() == translate(output=Path("local.gguf")).read_bytes()
    assert [request.path for request in web.requests if "/resolve/" in request.path] == [
        "/org/base/resolve/main/config.json"
    ]


def test_only_the_header_of_a_remote_gguf_is_fetched(web):
    convert(write_folder(hidden_size=1024, intermediate_size=2048), BASE)
    write_peft(pair(columns=1024) | {"lm_head.base_layer.weight": weights_of()["lm_head.weight"]})
    translate(base=f"{web.url}/{BASE}")
    assert web.bytes_sent < BASE.stat().st_size / 10


def test_the_base_is_not_overwritten():
    write_adapter(write_folder())
    convert("hf", BASE)
    for base, output in [(BASE, BASE), ("hf", "hf/config.json"), ("hf", "hf/model.safetensors")]:
        before = Path(output).read_bytes()
        assert "will not be overwritten" in error_of("convert", "adapter", output, "--to", "gguf", "--base", base)
        assert Path(output).read_bytes() == before
    for _ in range(2):
        translate(output=Path("hf/lora.gguf"))


def test_settings_that_do_not_concern_the_adapter():
    write_peft(pair())
    unusual = {"hidden_act": "relu", "rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}
    unusual |= {"quantization_config": {"quant_method": "unknown"}, "auto_map": {"AutoModel": "own.Model"}}
    assert run("convert", "adapter", LORA, "--base", only_config(**unusual), "--quiet").stderr == ""


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (QUERY, ".default"),
        (f"_orig_mod.{QUERY}", ""),
        (f"language_model.{QUERY}", ""),
        (QUERY.replace("model.", "model.language_model."), ""),
        (QUERY.removeprefix("model."), ""),
    ],
)
def test_other_names_for_a_module(module, name):
    write_peft(pair())
    expected = translate(base=only_config()).read_bytes()
    write_peft(pair(module, name=name))
    assert translate(base="config").read_bytes() == expected


def assert_merges_alike():
    convert("hf", BASE)
    direct = ferry.load(convert(BASE, Path("direct.gguf"), "--lora", "adapter"))
    through = ferry.load(convert(BASE, Path("through.gguf"), "--lora", translate()))
    assert any(not np.array_equal(direct[name], values) for name, values in ferry.load(BASE).items())
    for name, values in direct.items():
        np.testing.assert_allclose(through[name], values, 1e-5, 1e-5, err_msg=name)


def test_an_adapter_of_mlx():
    write_folder("mixtral", dtype=np.float32)
    experts = "model.layers.0.block_sparse_moe.switch_mlp.up_proj"
    tensors = {f"{experts}.lora_a": gaussian(3, 4, 64), f"{experts}.lora_b": gaussian(3, 96, 4)}
    write_mlx(tensors | {f"{QUERY}.lora_a": gaussian(64, 3), f"{QUERY}.lora_b": gaussian(3, 128)})
    assert_merges_alike()


def test_single_experts_of_different_ranks():
    write_folder("mixtral", dtype=np.float32)
    experts = "model.layers.0.block_sparse_moe.experts"
    write_peft(pair(f"{experts}.0.w1", 96, rank=5) | pair(f"{experts}.2.w1", 96) | pair(f"{experts}.1.w2", 64, 96))
    assert_merges_alike()
    assert ferry.load(LORA)["blk.0.ffn_gate_exps.weight.lora_a"].shape == (3, 5, 64)


LOGIT_SCORE = json.dumps([{"type": "sentence_transformers.cross_encoder.modules.logit_score.LogitScore"}])


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("hf/modules.json", LOGIT_SCORE),
        ("hf/README.md", "# Qwen3-Reranker-8B\n"),
        ("adapter/modules.json", LOGIT_SCORE),
        ("adapter/README.md", "---\nbase_model: Qwen/Qwen3-Reranker-8B\n---\n"),
    ],
    ids=lambda text: text[:12],
)
def test_the_head_of_a_reranker_is_known_without_its_gguf(file, text):
    write_folder("qwen3", tie_word_embeddings=False)
    write_peft(pair() | pair("lm_head", 608))
    assert "output.weight.lora_a" in ferry.load(translate(output=Path("chat.gguf")))
    Path(file).write_text(text)
    assert "is a reranker" in inexact_cause("adapter", LORA, "--base", "hf")
    assert "output.weight.lora_a" not in ferry.load(LORA)


def test_the_head_of_a_reranker_is_known_by_the_bases_name(web):
    shutil.copytree(write_folder("qwen3", tie_word_embeddings=False), "Qwen3-Reranker-8B")
    write_peft(pair() | pair("lm_head", 608))
    for base in ["Qwen3-Reranker-8B", f"{web.url}/Qwen3-Reranker-8B/config.json"]:
        assert "is a reranker" in refusal(base=base)
    edit_json("adapter/adapter_config.json", base_model_name_or_path="Qwen/Qwen3-Reranker-8B")
    assert "is a reranker" in refusal()


def test_copies_of_the_embedding():
    embedding = weights_of(write_folder())["model.embed_tokens.weight"]
    write_peft(EMBEDDING | {"model.embed_tokens.base_layer.weight": embedding.astype("f4")})
    for base in ["hf", convert("hf", BASE)]:
        assert run("convert", "adapter", LORA, "--base", base, "--quiet").stderr == ""
    assert "taken to be the base's" in run("convert", "adapter", LORA, "--base", only_config()).stderr

    write_peft(pair() | {"model.embed_tokens.weight": embedding})
    translate()
    assert "--exclude" in refusal(base="config")
    translate("--exclude", "*embed_tokens*", base="config")
    write_peft(EMBEDDING | {"model.embed_tokens.base_layer.weight": embedding * 2})
    assert 'other values in "model.embed_tokens.weight"' in refusal()
    write_peft(pair() | {"lm_head.weight": gaussian(610, 64)})
    assert "resize the vocabulary" in refusal(base="config")


@pytest.mark.parametrize("content", [None, b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_base_whose_weights_cannot_be_opened(content):
    write_peft(EMBEDDING | {"model.embed_tokens.base_layer.weight": gaussian(608, 64)})
    expected = translate(base=only_config()).read_bytes()
    weights = Path("config/model.safetensors")
    weights.symlink_to("nowhere") if content is None else weights.write_bytes(content)
    assert translate(base="config").read_bytes() == expected


def test_the_adapters_own_weights_are_not_taken_for_the_bases():
    write_peft(pair() | {"lm_head.weight": gaussian(608, 64)})
    shutil.copy(f"{only_config()}/config.json", "adapter")
    assert "lm_head.weight" in refusal(base="adapter")


def test_the_head_of_a_reranker():
    write_peft(pair() | pair("lm_head", 608))
    write_folder("qwen3", tie_word_embeddings=False)
    Path("hf/1_LogitScore").mkdir()
    edit_json("hf/1_LogitScore/config.json", true_token_id=77, false_token_id=78)
    modules = {"": "Transformer", "1_LogitScore": "LogitScore"}
    listed = [{"path": path, "type": f"sentence_transformers.{kind}"} for path, kind in modules.items()]
    Path("hf/modules.json").write_text(json.dumps(listed))
    assert 'ignores an adapter\'s update of "lm_head.weight"' in refusal(base=convert("hf", BASE, "--allow-inexact"))


def test_a_weight_with_a_separate_scale():
    write_peft(pair() | pair(QUERY.replace("1", "0")))
    source = ferry.open(convert(write_folder(), Path("model.gguf")))
    ferry.save(BASE, dict(source) | {"blk.1.attn_q.scale": gaussian(1)}, metadata=source.metadata)
    assert "separate scale" in inexact_cause("adapter", LORA, "--base", BASE)
    assert set(ferry.load(LORA)) == {"blk.0.attn_q.weight.lora_a", "blk.0.attn_q.weight.lora_b"}


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        (EMBEDDING, "tied to its embedding"),
        (pair("lm_head", 608), "tied to its embedding"),
        (pair("vision_tower.layers.0.q_proj"), "only to the text model"),
        ({f"{QUERY}.lora_magnitude_vector": gaussian(128)}, "DoRA"),
        ({"model.norm.weight": gaussian(64)}, "modules_to_save"),
        ({"score.weight": gaussian(2, 64)}, "score.weight"),
    ],
)
def test_what_llama_cpp_would_not_apply(tensors, words):
    write_peft(pair() | tensors)
    cause = inexact_cause("adapter", LORA, "--base", only_config(tie_word_embeddings=True))
    assert words in cause
    assert "--lora" in cause
    assert set(ferry.load(LORA)) == {"blk.1.attn_q.weight.lora_a", "blk.1.attn_q.weight.lora_b"}


@pytest.mark.parametrize(
    ("tensors", "settings", "words"),
    [
        (pair(), {"peft_type": "IA3"}, "IA3"),
        (pair(), {"init_lora_weights": "olora"}, "olora"),
        (pair(), {"invocation_string": "<check>"}, "alora_invocation_tokens"),
        (pair(), {"alora_invocation_tokens": [608]}, "alora_invocation_tokens"),
        (pair(), {"lora_alpha": None}, "lora_alpha"),
        (pair(rows=64), {}, "is this its base model?"),
        (pair(rank=0), {}, "is this its base model?"),
        (pair() | {f"{QUERY}.lora_B.weight": gaussian(128, 3)}, {}, "is this its base model?"),
        (pair(QUERY.replace("1", "2")), {}, "is this its base model?"),
        (pair("model.norm"), {}, "is this its base model?"),
        ({f"{QUERY}.lora_A.weight": gaussian(2, 64)}, {}, "lacks lora_A or lora_B"),
    ],
)
def test_an_adapter_that_cannot_be_translated(tensors, settings, words):
    write_peft(tensors, **settings)
    assert words in refusal("--allow-inexact", base=only_config())


def test_the_invocation_tokens_of_alora():
    write_peft(pair(), alora_invocation_tokens=[5, 607])
    assert "llama-server" in run("convert", "adapter", LORA, "--base", only_config()).stderr
    assert list(ferry.open(LORA).metadata["adapter.alora.invocation_tokens"]) == [5, 607]


def test_a_wrong_base_or_source():
    write_adapter(write_folder())
    Path("empty").mkdir()
    assert "config.json" in refusal(base="empty")
    assert "nowhere" in refusal(base="nowhere")
    assert "no model" in refusal(base=translate(output=Path("other.gguf")))
    convert("hf", BASE)
    assert "token_embd" in refusal(base=convert(BASE, Path("part.gguf"), "--include", "blk.1.*", "--raw"))
    assert "unknown" in refusal(base=only_config(architectures=["Other"], model_type="other"))
    assert refusal(base=only_config(hidden_size=2**31 - 1, intermediate_size=2**31 - 1))
    assert "must be an adapter" in error_of("convert", "hf", LORA, "--base", "hf")
    assert "goes to a .gguf" in error_of("convert", "adapter", "out/", "--base", "hf", status=2)
    assert "goes to a folder" in error_of("convert", "other.gguf", LORA, "--base", "hf", status=2)
    assert "--base" in error_of("convert", "adapter", LORA)
    with pytest.raises(ValueError, match="only one"):
        ferry.convert("adapter", LORA, base="hf", lora="adapter")


def test_large_factors_are_not_held_in_memory():
    rows, rank = 100_000, 64
    embedding = {"model.embed_tokens.lora_embedding_A": gaussian(rank, rows)}
    embedding |= {"model.embed_tokens.lora_embedding_B": gaussian(64, rank)}
    write_peft(embedding | pair("lm_head", rows, 64, rank), r=rank, lora_alpha=rank)
    base = only_config(vocab_size=rows)
    assert peak_memory("convert", "adapter", LORA, "--base", base, "--threads", 2) < 64 << 20
    assert np.array_equal(
        ferry.load(LORA)["token_embd.weight.lora_a"].T, embedding["model.embed_tokens.lora_embedding_A"]
    )
    assert peak_memory("convert", LORA, "back/", "--base", base, "--threads", 2) < 64 << 20
