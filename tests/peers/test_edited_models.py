"""llama.cpp, gguf-py's script and transformers agree with what the metadata options do."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import transformers

import tensorferry as ferry
from judges import libllama, llama_cpp
from judges.folders import write_folder
from judges.gguf_files import read_keys, read_tensors
from judges.programs import PEERS, run_peer

MODEL = Path("model.gguf")
TEMPLATES = {"default": "{% for m in messages %}<{{ m.content }}>{% endfor %}", "tool_use": "{{ tools }}"}


@pytest.fixture
def config():
    named = [{"name": name, "template": text} for name, text in TEMPLATES.items()]
    Path("named.json").write_text(json.dumps({"chat_template": named}))
    return "named.json"


def loads(path):
    command = [PEERS / "bin/llama-debug", "-m", path, "-p", "Hi", "--threads", "1", "--no-warmup"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


@pytest.mark.parametrize("is_split", [False, True])
def test_llama_cpp_computes_the_same_with_the_new_template(config, is_split):
    ferry.convert(write_folder(), MODEL)
    path = MODEL
    if is_split:
        run_peer("llama-gguf-split", "--split-max-tensors", 8, "--no-tensor-first-split", MODEL, "part")
        path = min(Path().glob("part-*"))
    _, expected = llama_cpp.last_logits(path, "Hello")
    ferry.edit(path, {"general.name": "Mine"}, chat_template=config, pad_header=True)
    assert np.array_equal(llama_cpp.last_logits(path, "Hello")[1], expected)
    assert libllama.Llama(path, vocab_only=True).template("tool_use") == b"{{ tools }}"


def test_llama_cpp_computes_the_same_without_keys_that_have_their_defaults():
    ferry.convert(write_folder(head_dim=16, num_key_value_heads=4), MODEL)
    _, expected = llama_cpp.last_logits(MODEL, "Hello")
    globs = ["llama.rope.*", "llama.attention.*_length", "*.head_count_kv", "*.vocab_size", "*.add_?os_token"]
    assert len(ferry.edit(MODEL, remove_metadata=globs).changes) == 8
    assert np.array_equal(llama_cpp.last_logits(MODEL, "Hello")[1], expected)


def test_a_model_with_no_vocabulary_needs_its_size():
    ferry.convert(write_folder(), MODEL, remove_metadata="llama.vocab_size")
    keys = {"tokenizer.ggml.model": "none"}
    with pytest.raises(ferry.InexactError, match="vocab_size=608"):
        ferry.edit(MODEL, keys)
    ferry.edit(MODEL, keys | {"llama.vocab_size": 608}, remove_metadata="tokenizer.*")
    command = [PEERS / "bin/llama-bench", "-m", MODEL, "-p", "2", "-n", "0", "-r", "1", "-t", "1"]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 0
    with pytest.warns(ferry.ConversionWarning, match="vocab_size=608"):
        ferry.edit(MODEL, {"llama.vocab_size": 4}, allow_inexact=True)
    assert subprocess.run(command, capture_output=True, check=False).returncode != 0


def test_the_keys_are_those_of_gguf_pys_script(config):
    ferry.convert(write_folder(), MODEL, metadata={"general.url": "x"})
    flags = ["--general-name", "Mine", "--chat-template-config", config, "--remove-metadata", "general.url"]
    flags += ["--special-token", "eot", "<|im_end|>", "--pre-tokenizer", "qwen2", "--force"]
    subprocess.run([sys.executable, "-m", "gguf.scripts.gguf_new_metadata", MODEL, "theirs.gguf", *flags], check=True)
    keys = {"general.name": "Mine", "tokenizer.ggml.eot_token_id": "<|im_end|>", "tokenizer.ggml.pre": "qwen2"}
    ferry.edit(MODEL, keys, chat_template=config, remove_metadata="general.url")
    assert (read_keys(MODEL), read_tensors(MODEL)) == (read_keys("theirs.gguf"), read_tensors("theirs.gguf"))


def test_what_is_refused_would_not_load_and_what_is_done_loads():
    ferry.convert(write_folder(), "whole.gguf")
    yarn = {"type": "yarn", "factor": 4, "original_context_length": 512}
    longer = {f"llama.rope.scaling.{name}": value for name, value in yarn.items()} | {"llama.context_length": 2048}
    ferry.edit(shutil.copy("whole.gguf", MODEL), longer, remove_metadata=["general.name", "tokenizer.chat_template"])
    assert loads(MODEL)
    for options in [
        {"remove_metadata": "llama.context_length"},
        {"metadata": {"llama.block_count": 1}},
        {"metadata": {"llama.attention.head_count_kv": 4}},
        {"metadata": {"llama.rope.scaling.type": "dynamic"}},
        {"metadata": {"tokenizer.ggml.pre": "llama-bpe\n"}},
        {"metadata": {"general.name": "phi3"}},
        {"metadata": {"nested": [[1]]}},
        {"remove_metadata": "llama.attention.key_length"},
    ]:
        with pytest.raises(ferry.InexactError):
            ferry.edit(shutil.copy("whole.gguf", MODEL), **options)
        with pytest.warns(ferry.ConversionWarning):
            ferry.edit(MODEL, allow_inexact=True, **options)
        assert not loads(MODEL), options


@pytest.mark.parametrize("source", ["hf", "model.gguf"])
def test_transformers_reads_the_new_templates(config, source):
    (write_folder() / "chat_template.jinja").write_text("old")
    ferry.convert("hf", MODEL)
    ferry.convert(source, "named/", chat_template=config)
    assert transformers.AutoTokenizer.from_pretrained("named").chat_template == TEMPLATES
    Path("t.jinja").write_text(TEMPLATES["default"] + "!\n")
    ferry.convert("named", "single/", chat_template="t.jinja")
    tokenizer = transformers.AutoTokenizer.from_pretrained("single")
    assert tokenizer.apply_chat_template([{"role": "user", "content": "a"}], tools=[], tokenize=False) == "<a>!"
