"""What whole models of any family need: tokenizers, other sources, adapters and the hub. families/ tests each one."""

import filecmp
import json
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from judges import encoders, llama_cpp, vocabularies
from judges.folders import edit_json
from judges.gguf_files import read_tensors
from judges.programs import convert, peak_memory, run, run_peer
from judges.safetensors_files import read_raw
from judges.tiny_models import LLAMA3, PROMPT, assert_runs_as, load, logits, random_model, write_model
from judges.vocabularies import TEXTS

BASES = {
    "llama 2": ("Llama", "llama.model", {}),
    "llama 3": ("Llama", "llama-bpe", {"rope_scaling": LLAMA3, "rope_theta": 5e5, "tie_word_embeddings": True}),
}


@pytest.mark.parametrize("kind", vocabularies.DECODER_KINDS)
def test_llama_cpp_gives_the_same_tokens(kind):
    write_model("Llama", kind, {})
    convert("hf", Path("model.gguf"))
    texts = [*TEXTS, " starts with a space"]
    if "." not in kind:
        texts.append("<|im_start|>user\nsay two words<tool> x<|im_end|>")
    assert [llama_cpp.token_ids("model.gguf", text) for text in texts] == vocabularies.token_ids(Path("hf"), texts)


@pytest.mark.parametrize("family", ["Llama", "Mistral"])
@pytest.mark.parametrize("kind", ["llama.model", "llama.json"])
@pytest.mark.parametrize("legacy", [True, False])
def test_the_leading_space_comes_back_as_it_was(family, kind, legacy):
    write_model(family, kind, {})
    edit_json("hf/tokenizer_config.json", tokenizer_class="LlamaTokenizer", legacy=legacy, add_bos_token=True)
    run("convert", convert("hf", Path("model.gguf")), "back/")
    texts = [*TEXTS, "  two spaces", "<s>a</s> b</s>c"]
    assert (
        AutoTokenizer.from_pretrained("back")(texts).input_ids == AutoTokenizer.from_pretrained("hf")(texts).input_ids
    )


@pytest.mark.parametrize("mode", ["mean", "lasttoken"])
def test_an_embedding_model_gives_its_vector(mode):
    model = write_model("Qwen3", "qwen2", {"head_dim": 32, "tie_word_embeddings": True})
    Path("hf/modules.json").write_text('[{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]')
    Path("hf/1_Pooling").mkdir()
    edit_json("hf/1_Pooling/config.json", pooling_mode=mode)
    [vector] = encoders.embeddings(convert("hf", Path("model.gguf")), TEXTS[:1])
    states = model.model(torch.tensor(vocabularies.token_ids(Path("hf"), TEXTS[:1]))).last_hidden_state[0].detach()
    np.testing.assert_allclose(vector, states.mean(0) if mode == "mean" else states[-1], atol=0.02)


def test_a_chat_model_that_appends_its_eos_still_completes():
    write_model("Llama", "llama.model", {})
    edit_json("hf/tokenizer_config.json", add_eos_token=True)
    run_peer("llama-completion", "-m", convert("hf", Path("model.gguf")), "-no-cnv", "-n", "1", "-p", "a")
    assert llama_cpp.token_ids("model.gguf", TEXTS[0]) == vocabularies.token_ids(Path("hf"), TEXTS[:1])[0]


def test_a_gguf_still_runs_after_safetensors():
    model = write_model(*BASES["llama 3"])
    between = convert(convert("hf", Path("first.gguf")), Path("between.safetensors"), "--dtype", "f16")
    assert_runs_as(model, convert(between, Path("model.gguf")), tolerance=0.05)


def test_a_sharded_pytorch_checkpoint_with_its_tied_head():
    model = write_model(*BASES["llama 3"])
    Path("hf/model.safetensors").unlink()
    weights = model.state_dict()
    files = {name: f"pytorch_model-0000{1 + i % 2}-of-00002.bin" for i, name in enumerate(weights)}
    for file in set(files.values()):
        torch.save({name: weights[name] for name in files if files[name] == file}, f"hf/{file}")
    Path("hf/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    assert_runs_as(model, convert("hf", Path("model.gguf")))
    assert "output.weight" not in read_tensors(Path("model.gguf"))


ALL_LINEAR = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
ADAPTERS = {
    "plain": {"target_modules": ALL_LINEAR},
    "patterns": {"rank_pattern": {"q_proj": 3}, "alpha_pattern": {"layers.1.self_attn.v_proj": 40}, "use_rslora": True},
    "dora": {"target_modules": ALL_LINEAR, "use_dora": True},
    "embedding": {"target_modules": ["embed_tokens", "q_proj"]},
    "head": {"target_modules": ["lm_head"]},
    "whole modules": {"modules_to_save": ["embed_tokens", "lm_head", "norm"]},
    "tied modules": {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
}


def write_adapter(model, settings):
    adapted = get_peft_model(model, LoraConfig(r=4, lora_alpha=12, **settings))
    with torch.no_grad():
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter += torch.randn_like(parameter) * 0.05
    adapted.save_pretrained("adapter")
    return adapted.eval()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("base", ["llama 2", "llama 3"])
def test_an_adapter_is_merged(base, adapter):
    adapted = write_adapter(write_model(*BASES[base]), ADAPTERS[adapter])
    tokens, expected = assert_runs_as(adapted, convert("hf", Path("model.gguf"), "--lora", "adapter"))
    assert np.abs(logits(load("hf"), tokens) - expected).max() > 0.05
    run("convert", "hf", "merged/", "--lora", "adapter")
    assert np.abs(logits(load("merged"), tokens) - expected).max() < 0.001


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("trained", [None, ["embed_tokens", "lm_head"], ["embed_tokens"]])
def test_an_adapter_with_new_tokens(trained):
    model = write_model(*BASES["llama 3"])
    tokenizer = AutoTokenizer.from_pretrained("hf")
    tokenizer.add_tokens([f"<new{i}>" for i in range(20)])
    model.resize_token_embeddings(len(tokenizer))
    adapted = write_adapter(model, {"modules_to_save": trained})
    tokenizer.save_pretrained("adapter")
    assert_runs_as(adapted, convert("hf", Path("model.gguf"), "--lora", "adapter"))
    assert ("output.weight" in read_tensors(Path("model.gguf"))) == bool(trained)
    assert llama_cpp.token_ids("model.gguf", "a<new19>") == tokenizer("a<new19>").input_ids


def test_an_adapter_in_the_models_folder_is_applied_as_transformers_does():
    write_adapter(write_model(*BASES["llama 2"]), {}).save_pretrained("hf")
    assert_runs_as(AutoModelForCausalLM.from_pretrained("hf"), convert("hf", Path("model.gguf")))


def test_qlora():
    # On some CPUs, bitsandbytes misreads rows that are no multiple of its block.
    write_model("Llama", "llama.model", {"intermediate_size": 128})
    four_bits = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.float32)
    model = AutoModelForCausalLM.from_pretrained("hf", quantization_config=four_bits, device_map="cpu")
    model.save_pretrained("nf4")
    vocabularies.write_tokenizer(Path("nf4"), "llama.model")
    adapted = write_adapter(model.dequantize(torch.float32), {})
    tokens, expected = assert_runs_as(adapted, convert("nf4", Path("model.gguf"), "--lora", "adapter"))
    run("convert", "nf4", "merged/", "--lora", "adapter")
    assert np.abs(logits(load("merged"), tokens) - expected).max() < 0.001
    assert_runs_as(adapted, convert("nf4", Path("q8.gguf"), "--lora", "adapter", "--quantize", "Q8_0"), tolerance=0.3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("GPT2LMHeadModel", {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True}),
        ("GPT2LMHeadModel", {"target_modules": ["c_attn", "c_proj", "lm_head"]}),
        ("BloomForCausalLM", {"modules_to_save": ["word_embeddings"]}),
        ("BloomForCausalLM", {"modules_to_save": ["lm_head"]}),
        ("BloomForCausalLM", {"bias": "all"}),
    ],
)
def test_adapters_of_other_architectures(architecture, settings):
    sizes = {"vocab_size": 300, "hidden_size": 64, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    random_model(architecture, sizes).save_pretrained("hf")
    adapted = write_adapter(load("hf"), settings)
    run("convert", "hf", "merged/", "--lora", "adapter")
    assert np.abs(logits(load("merged"), [1, 2, 3]) - logits(adapted, [1, 2, 3])).max() < 0.001


def test_a_real_model_converts_straight_from_the_hub(monkeypatch):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    folder = snapshot_download(name, allow_patterns=["*.json", "README.md", "model.safetensors"])
    local = convert(folder, Path("local.gguf"), "--quantize", "Q4_K_M")
    monkeypatch.setenv("HF_HUB_CACHE", str(Path(folder).parents[2]))  # GPTQModel's imports move it.
    run("convert", f"hf://{name}", "cached.gguf", "--quantize", "Q4_K_M", env={"HF_HUB_OFFLINE": "1"})
    monkeypatch.setenv("HF_HUB_CACHE", "empty")
    assert peak_memory("convert", f"hf://{name}", "remote.gguf", "--quantize", "Q4_K_M", "--threads", 2) < 256 << 20
    assert all(filecmp.cmp(local, other, shallow=False) for other in ("cached.gguf", "remote.gguf"))
    assert not Path("empty").exists()


def test_a_real_chat_model():
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    ours = convert(folder, Path("ours.gguf"), "--quantize", "Q4_K_M")
    question = ["-cnv", "-st", "--jinja", "--temp", "0", "-n", "24", "-p", "What is the capital of France?"]
    assert "Paris" in run_peer("llama-completion", "-m", ours, *question)

    run_peer("llama-quantize", convert(folder, Path("bf16.gguf")), "theirs.gguf", "Q4_K_M")
    same_bytes = ours.read_bytes() == Path("theirs.gguf").read_bytes()
    assert same_bytes
    assert gguf.GGUFReader(ours).fields["general.name"].contents() == "SmolLM2-135M-Instruct"

    original = AutoTokenizer.from_pretrained(folder)
    expected = vocabularies.token_ids(Path(folder), TEXTS)  # transformers 5 drops the step that splits digits.
    assert [llama_cpp.token_ids(ours, text) for text in TEXTS] == expected
    run("convert", "bf16.gguf", "back/")
    assert vocabularies.token_ids(Path("back"), TEXTS) == expected
    back = AutoTokenizer.from_pretrained("back")
    assert (back(TEXTS).input_ids, back.chat_template) == (original(TEXTS).input_ids, original.chat_template)
    same_tensors = read_raw(Path("back/model.safetensors")) == read_raw(Path(folder, "model.safetensors"))
    assert same_tensors
    tokens = original(PROMPT).input_ids
    assert np.array_equal(logits(load("back"), tokens), logits(load(folder), tokens))
