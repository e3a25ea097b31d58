"""What a merge takes from the tokenizer that was saved with an adapter, and what it keeps of the base's."""

import json
import shutil
from pathlib import Path

import pytest

from judges import vocabularies
from judges.folders import edit_json, inexact_cause, read_json, write_adapter, write_folder
from judges.gguf_files import read_keys
from judges.programs import convert, run

BASE, OUT = Path("base.gguf"), Path("out.gguf")
JSON, SETTINGS = "adapter/tokenizer.json", "adapter/tokenizer_config.json"


def copy_tokenizer():
    for file in Path("hf").glob("*token*"):
        shutil.copy(file, "adapter")


def write_base(*metadata, **changes):
    write_adapter(write_folder(**changes))
    copy_tokenizer()
    convert(convert("hf", "plain.gguf"), BASE, *(word for one in metadata for word in ("--metadata", one)))


def changed_keys():
    assert run("convert", BASE, OUT, "--lora", "adapter", "--quiet").stderr == ""
    old, new = read_keys(BASE), read_keys(OUT)
    changed = {key: new.get(key) for key in old | new if old.get(key) != new.get(key)}
    return {key.removeprefix("tokenizer.").removeprefix("ggml."): value for key, value in changed.items()}


def add_token(path, id, content, rstrip=False):
    token = {"id": id, "content": content, "special": True, "rstrip": rstrip}
    edit_json(path, added_tokens=[*read_json(path)["added_tokens"], token])


def test_a_generation_config_alone_sets_the_stops():
    convert(write_folder(), BASE)
    write_adapter()
    eos = read_keys(BASE)["tokenizer.ggml.eos_token_id"]
    edit_json("adapter/generation_config.json", eos_token_id=[eos, 300, 301])
    assert changed_keys() == {"eot_token_id": 300, "eom_token_id": 301}
    OUT.replace(BASE)
    edit_json("adapter/generation_config.json", eos_token_id=[eos, 301])
    assert changed_keys() == {"eot_token_id": 301, "eom_token_id": None}
    edit_json("adapter/generation_config.json", eos_token_id=[eos, 300, 301, 302])
    assert "no key left" in inexact_cause(BASE, "other.gguf", "--lora", "adapter")


def test_the_same_tokens_with_other_merges_or_a_normalizer():
    write_base()
    model = read_json(JSON)["model"]
    edit_json(JSON, model=model | {"merges": model["merges"][:100]})
    assert changed_keys() == {"merges": read_keys(BASE)["tokenizer.ggml.merges"][:100]}
    edit_json(JSON, normalizer={"type": "Lowercase"})
    assert "lowercase" in inexact_cause(BASE, "other.gguf", "--lora", "adapter")


def test_a_fault_that_the_base_has_is_no_reason_to_refuse():
    write_adapter(write_folder())
    edit_json("hf/tokenizer.json", normalizer={"type": "Lowercase"})
    copy_tokenizer()
    convert("hf", BASE, "--allow-inexact")
    assert changed_keys() == {}


def test_sentencepiece_scores_follow_the_order_of_the_merges():
    write_base(tokenizer="llama.json")
    assert changed_keys() == {}
    model = read_json(JSON)["model"]
    edit_json(JSON, model=model | {"merges": model["merges"][::-1]})
    expected = read_keys(convert("hf", "expected.gguf", "--lora", "adapter"))["tokenizer.ggml.scores"]
    assert changed_keys() == {"scores": expected}


def test_the_adapters_templates_replace_all_of_the_bases():
    write_base("tokenizer.chat_template=old", "tokenizer.chat_template.tool_use=tools")
    edit_json(SETTINGS, chat_template=None)
    assert changed_keys() == {}
    edit_json(SETTINGS, chat_template="new")
    assert changed_keys() == {"chat_template": "new", "chat_template.tool_use": None, "chat_templates": None}


def test_the_bos_stays_unless_the_adapter_turns_it_off():
    write_base("tokenizer.ggml.add_bos_token=true", tokenizer="gpt-4o")
    edit_json(SETTINGS, add_bos_token=True)
    assert changed_keys() == {}
    edit_json(SETTINGS, add_bos_token=False)
    assert changed_keys() == {"add_bos_token": False}


def test_an_unknown_pre_tokenizer_stays():
    write_base("tokenizer.ggml.pre=falcon-h1")
    assert changed_keys() == {}
    add_token(JSON, 603, "<new>")
    changed = changed_keys()
    assert changed["tokens"][603] == "<new>"
    assert "pre" not in changed


def test_phi3_keeps_its_name():
    write_adapter(write_folder(tokenizer="llama.json"))
    for id, text in enumerate(["<|endoftext|>", "<|user|>", "<|end|>"], 600):
        add_token("hf/tokenizer.json", id, text, rstrip=id > 600)
    added = read_json("hf/tokenizer.json")["added_tokens"]
    edit_json("hf/tokenizer.json", added_tokens=[t | {"rstrip": True} if t["content"] == "</s>" else t for t in added])
    copy_tokenizer()
    convert("hf", BASE, "--metadata", "general.name=Phi-3-mini")
    add_token(JSON, 603, "<|new|>", rstrip=True)
    assert changed_keys()["tokens"][603] == "<|new|>"
    assert read_keys(OUT)["general.name"] == "Phi-3-mini"


@pytest.mark.parametrize("name", ["tekken.json", "tokenizer.model.v3"])
def test_mistrals_files_stay_while_the_tokens_do(name):
    write_base()
    ranks = vocabularies.ranks_of(vocabularies.byte_level("tekken"))
    Path("hf", name).write_text(json.dumps(vocabularies.tekken_file(ranks)))
    convert("hf", "same/", "--lora", "adapter")
    assert Path("same", name).read_bytes() == Path("hf", name).read_bytes()
    pre_tokenizer = read_keys(convert("hf", OUT, "--lora", "adapter"))["tokenizer.ggml.pre"]
    assert pre_tokenizer == ("tekken" if name == "tekken.json" else "llama-bpe")
    add_token(JSON, 603, "<new>")
    convert("hf", "other/", "--lora", "adapter")
    assert not Path("other", name).exists()
