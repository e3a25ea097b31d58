"""The metadata options that `edit`, `convert` and `save` share, and the changes to a model that they refuse."""

import json
import shutil
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pytest

import tensorferry as ferry
from judges.folders import edit_json, read_json, write_folder, write_multimodal
from judges.gguf_files import read_keys
from judges.models import random_importance, write_imatrix, write_model
from judges.safetensors_files import read_metadata

MODEL, OUT, TEMPLATE = Path("model.gguf"), Path("out.gguf"), Path("t.jinja")
JINJA = "[INST] {% for m in messages %}é {{ m.content }}\r\n{% endfor %}\n"
NAMED = [{"name": "default", "template": JINJA}, {"name": "tool_use", "template": "{{ tools }}"}]
KEY = "tokenizer.chat_template"


@pytest.fixture(params=["edit", "gguf", "folder"])
def change(request):
    """Returns a function that gives options to a route that ends in a GGUF model, and returns the result's keys."""
    write_folder()
    old = [{"name": "default", "template": "old"}, {"name": "rag", "template": "old rag"}]
    edit_json("hf/tokenizer_config.json", chat_template=old)
    ferry.convert("hf", MODEL)

    def run(**options):
        if request.param == "edit":
            ferry.edit(shutil.copy(MODEL, OUT), **options)
        else:
            ferry.convert(MODEL if request.param == "gguf" else "hf", OUT, **options)
        return read_keys(OUT)

    return run


def written(name, contents):
    Path(name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return Path(name)


def templates_in(keys):
    return {name.removeprefix(KEY): value for name, value in keys.items() if name.startswith(KEY)}


def test_a_key_that_is_set_is_not_removed(change):
    keys = change(remove_metadata=["general.n*", "tokenizer.chat_template*"], metadata={"general.note": "x"})
    assert keys == {
        name: value for name, value in read_keys(MODEL).items() if name != "general.name" and not name.startswith(KEY)
    } | {"general.note": "x"}
    with pytest.warns(ferry.ConversionWarning, match='"general.nmae" matches no key'):
        assert change(remove_metadata="general.nmae") == read_keys(MODEL)


def test_values_from_files(change):
    files = {
        "general.description": written("a", "\ufeff two\r\nlines\n"),
        "general.author": written("b", "Zoë\n".encode("utf-16")),
        "llama.context_length": written("c", "\ufeff4096\r\n"),
        "general.tags": written("d", '[\n "a",\n "b"\n]\n'),
        "my:key:f32[]": written("e", "[0.5]"),
        "tokenizer.ggml.eos_token_id": written("f", "<|begin|>\n"),
        "empty": written("g", ""),
    }
    keys = change(metadata_file=files)
    expected = [" two\r\nlines\n", "Zoë\n", 4096, ["a", "b"], [0.5], keys["tokenizer.ggml.bos_token_id"], ""]
    assert [keys[name.removesuffix(":f32[]")] for name in files] == expected


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (JINJA, {"": JINJA}),
        ("\ufeff" + JINJA, {"": JINJA}),
        (json.dumps(JINJA), {"": JINJA}),
        (json.dumps({"bos_token": "<s>", "chat_template": JINJA}), {"": JINJA}),
        (json.dumps({"chat_template": NAMED}), {"": JINJA, ".tool_use": "{{ tools }}", "s": ["tool_use"]}),
        (json.dumps({"default": JINJA, "rag": "new"}), {"": JINJA, ".rag": "new", "s": ["rag"]}),
        (json.dumps(NAMED[1:]), {".tool_use": "{{ tools }}", "s": ["tool_use"]}),
    ],
)
def test_a_chat_template_replaces_all_the_old_ones(change, contents, expected):
    assert templates_in(change(chat_template=written(TEMPLATE, contents))) == expected


def test_a_chat_template_from_another_model(change, web):
    Path("other/additional_chat_templates").mkdir(parents=True)
    written("other/chat_template.jinja", JINJA)
    written("other/additional_chat_templates/tool_use.jinja", "{{ tools }}")
    expected = {"": JINJA, ".tool_use": "{{ tools }}", "s": ["tool_use"]}
    assert templates_in(change(chat_template="other")) == expected
    assert templates_in(change(chat_template=OUT.rename("other.gguf"))) == expected
    assert templates_in(change(chat_template=f"{web.url}/other/chat_template.jinja")) == {"": JINJA}


def test_the_list_of_named_templates_follows_their_keys(change):
    assert change(metadata={f"{KEY}.tool_use": "x"})[KEY + "s"] == ["rag", "tool_use"]
    assert templates_in(change(remove_metadata=f"{KEY}.rag")) == {"": "old"}


def test_a_rerankers_template_outlasts_a_new_chat_template():
    ferry.convert(write_folder(), MODEL, metadata={f"{KEY}.rerank": "{query}{document}"})
    ferry.edit(MODEL, chat_template=written(TEMPLATE, JINJA))
    assert templates_in(read_keys(MODEL)) == {"": JINJA, ".rerank": "{query}{document}", "s": ["rerank"]}


@pytest.mark.parametrize(
    ("name", "contents", "words"),
    [
        ("t.jinja", " \n", "no chat template"),
        ("t.jinja", b"caf\xe9", "not UTF-8"),
        ("t.jinja", "{{ x }}".encode("utf-16-le"), "not UTF-8"),
        ("t.jinja", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "LFS"),
        ("template", "{{ if .System }}{{ .System }}{{ end }}{{ .Prompt }}", "Go templates"),
        ("c.json", '{"bos_token": "<s>"}', r"chat_template\.jinja"),
        ("c.json", '{"chat_template": "cut', r"c\.json"),
        ("c.txt", '{"chat_template": "cut', r"c\.txt"),
        ("c.json", '{"chat_template": 5}', "chat_template"),
        ("c.json", '{"chat_template": {"default": 5}}', "chat_template"),
        ("c.json", '[{"name": "../x", "template": "y"}]', "only letters"),
        ("c.json", json.dumps(NAMED * 2), "two templates"),
    ],
)
def test_a_file_that_is_no_chat_template(name, contents, words):
    with pytest.raises(ferry.Error, match=words):
        ferry.save(OUT, {}, chat_template=written(name, contents))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metadata": {KEY: "a"}, "chat_template": TEMPLATE}, "both set"),
        ({"metadata": {"a": "a"}, "metadata_file": {"a:str": TEMPLATE}}, "both set"),
        ({"metadata_file": {"": TEMPLATE}}, "needs a key"),
        ({"metadata_file": {"a": ""}}, "needs a file"),
        ({"metadata_file": {"a:u32": TEMPLATE}}, "not a value of type u32"),
        ({"chat_template": TEMPLATE, "to": "npz"}, "no place for a chat template"),
    ],
)
def test_wrong_usage(options, words):
    written(TEMPLATE, JINJA)
    with pytest.raises(ValueError, match=words):
        ferry.save(OUT, {}, **options)


@pytest.mark.parametrize("option", [{"chat_template": TEMPLATE}, {"metadata_file": {"a": TEMPLATE}}])
def test_the_output_never_replaces_a_file_that_an_option_names(option):
    with pytest.raises(ferry.Error, match="will not be overwritten"):
        ferry.save(written(TEMPLATE, JINJA), {"w": np.ones(1, "f4")}, to="gguf", **option)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"remove_metadata": "general.*"}, "without general.architecture"),
        ({"remove_metadata": "llama.attention.*_length"}, "key_length"),
        ({"remove_metadata": "tokenizer.ggml.*_token_id"}, "eos_token_id"),
        ({"remove_metadata": "tokenizer.ggml.merges"}, "merges"),
        ({"metadata": {"general.architecture": "qwen2"}}, 'not with "qwen2."'),
        ({"metadata": {"general.name": "Better than Phi-3"}}, "tokenizes as Phi-3"),
        ({"metadata": {"llama.block_count": 3}}, "not load"),
        ({"metadata": {"llama.attention.head_count": 2}}, "head_count"),
        ({"metadata": {"llama.expert_used_count": 2}}, "2 of 0 experts"),
        ({"metadata": {"llama.rope.scaling.type": "yran"}}, 'nearest is "yarn"'),
        ({"metadata": {"tokenizer.ggml.eos_token_id": 608}}, "has 608 tokens"),
        ({"metadata": {"tokenizer.ggml.token_type": [1]}}, "1 item"),
        ({"metadata": {"tokenizer.ggml.tokens": ["a"] * 608}}, "repeated token"),
        ({"metadata": {"nested": [[1], [2]]}}, "array of arrays"),
        ({"metadata_file": {"llama.context_length:u64": "number"}}, "as u32"),
    ],
)
def test_a_change_that_breaks_the_model_is_refused(change, options, words):
    written("number", "5")
    with pytest.raises(ferry.InexactError, match=words):
        change(**options)
    assert not OUT.exists() or OUT.read_bytes() == MODEL.read_bytes()


def test_optional_keys_are_removed(change):
    globs = ["tokenizer.ggml.add_*", "*.tensorferry.*", "llama.rope.*", "llama.vocab_size"]
    kept = {name for name in read_keys(MODEL) if not any(fnmatch(name, glob) for glob in globs)}
    assert set(change(remove_metadata=globs)) == kept


def test_a_key_that_was_added_can_be_removed():
    ferry.convert(write_folder(), MODEL)
    original = MODEL.read_bytes()
    added = {"llama.mine": 1, "llama.rope.scaling.type": "linear", "llama.rope.scaling.factor": 2}
    added |= {"tokenizer.ggml.eot_token_id": 3, "tokenizer.ggml.mine": True}
    ferry.edit(MODEL, added)
    ferry.edit(MODEL, remove_metadata=list(added))
    assert MODEL.read_bytes() == original


@pytest.mark.parametrize(
    "options",
    [
        {"remove_metadata": "*"},
        {"remove_metadata": ["llama.context_length", "tokenizer.*"]},
        {"metadata": {"general.architecture": "mine", "general.name": "phi3", "nested": [[1]]}},
        {"metadata": {"llama.embedding_length": 2, "tokenizer.ggml.model": "mine", "tokenizer.ggml.eos_token_id": 9}},
    ],
)
def test_any_key_of_a_gguf_that_is_no_model_may_change(options):
    keys = {"general.architecture": "llama", "llama.block_count": 1, "llama.context_length": 8}
    keys |= {"llama.embedding_length": 4, "tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": ["a", "b"]}
    ferry.save(MODEL, {name: np.ones((2, 4), "f4") for name in ("token_embd.weight", "blk.0.attn_q.weight")}, keys)
    ferry.convert(MODEL, OUT, **options)
    assert ferry.edit(MODEL, **options).changes
    assert read_keys(MODEL) == read_keys(OUT)


def test_a_broken_model_can_be_made_on_purpose_and_repaired():
    ferry.convert(write_folder(), MODEL)
    original = MODEL.read_bytes()
    faults = {"llama.block_count": 5, "llama.attention.head_count": 2, "tokenizer.ggml.pre": "lama"}
    for name, wrong in (faults | {"general.name": "Delphi-3"}).items():
        with pytest.warns(ferry.ConversionWarning, match="load|Phi-3"):
            before = ferry.edit(MODEL, {name: wrong}, allow_inexact=True).changes[name].before
        ferry.edit(MODEL, {name: before})
        assert MODEL.read_bytes() == original


def test_an_unknown_architectures_shapes_are_kept_too():
    write_model(MODEL, "falcon")
    ferry.edit(MODEL, {"falcon.context_length": 99})
    with pytest.raises(ferry.InexactError, match="feed_forward_length"):
        ferry.edit(MODEL, {"falcon.feed_forward_length": 99})


def test_keys_that_give_tensors_their_meaning():
    shape, record = "comfy.gguf.orig_shape.w", "general.tensorferry.rope_interleave"
    ferry.save(MODEL, {"w": np.ones((2, 256), "f4")}, {shape: [8, 64], record: True})
    for name, value in {shape: [8, 63], record: False}.items():
        for options in ({"metadata": {name: value}}, {"remove_metadata": name}):
            with pytest.raises(ferry.InexactError, match=name):
                ferry.edit(MODEL, **options)


def test_a_token_is_named_by_its_text(change):
    keys = change(metadata={"tokenizer.ggml.eot_token_id": "<|im_end|>"})
    assert keys["tokenizer.ggml.tokens"][keys["tokenizer.ggml.eot_token_id"]] == "<|im_end|>"
    with pytest.raises(ValueError, match="neither an id nor a token"):
        change(metadata={"tokenizer.ggml.eot_token_id": "<|absent|>"})


def test_keys_that_quantizing_adds_are_removed():
    options = {"quantize": "Q4_K_M", "imatrix": write_imatrix(Path("i.gguf"), random_importance(write_model(MODEL)))}
    ferry.convert(MODEL, "all.gguf", **options)
    removed = ["quantize.imatrix.*", "general.file_type", "general.quantization_version"]
    ferry.convert(MODEL, OUT, remove_metadata=removed, **options)
    assert len(ferry.edit("all.gguf", remove_metadata=removed).changes) == 6
    assert OUT.read_bytes() == Path("all.gguf").read_bytes()


def test_an_mmproj_loses_keys_and_takes_no_template():
    options = {"remove_metadata": "general.name", "chat_template": written(TEMPLATE, JINJA)}
    ferry.convert(write_multimodal(), OUT, mmproj="mmproj.gguf", **options)
    assert [("general.name" in keys, KEY in keys) for keys in map(read_keys, [OUT, "mmproj.gguf"])] == [
        (False, True),
        (False, False),
    ]
    for options in ({"remove_metadata": "clip.projector_type"}, {"metadata": {"clip.vision.block_count": 2}}):
        with pytest.raises(ferry.InexactError, match=r"clip\."):
            ferry.edit("mmproj.gguf", **options)


def test_a_folder_keeps_no_old_template():
    write_folder()
    Path("hf/additional_chat_templates").mkdir()
    written("hf/additional_chat_templates/rag.jinja", "old")
    written("hf/chat_template.jinja", "old")
    for name in ("chat_template.json", "processor_config.json"):
        edit_json(f"hf/{name}", chat_template="old")
    ferry.convert("hf", "out/", chat_template=written(TEMPLATE, JINJA), remove_metadata="*")
    assert Path("out/chat_template.jinja").read_bytes().decode() == JINJA
    assert not Path("out/additional_chat_templates").exists()
    for name in ("chat_template.json", "processor_config.json", "tokenizer_config.json"):
        assert read_json(f"out/{name}")["chat_template"] == JINJA
    assert read_metadata("out/model.safetensors") == {"format": "pt"}


def test_on_the_way_to_a_folder_the_options_name_the_ggufs_keys():
    keys = {"general.license": "mit", "general.url": "x", "llama.rope.freq_base": 500_000}
    ferry.convert(write_folder(), MODEL, metadata=keys)
    ferry.convert(MODEL, "out/", remove_metadata=["general.url", KEY], metadata_file={"a": written("a", "b")})
    assert {"general.license", "a"} == {"general.license", "general.url", "a"} & set(ferry.open("out").metadata)
    assert "chat_template" not in read_json("out/tokenizer_config.json")
    with pytest.raises(ferry.InexactError, match="freq_base"):
        ferry.convert(MODEL, "other/", remove_metadata="*.freq_base")


def test_an_sbs_file_keeps_its_config():
    with pytest.raises(ferry.InexactError, match="config"):
        ferry.convert(write_folder("gemma2"), "m.sbs", remove_metadata="sbs.num_layers")


def test_save_takes_the_options():
    options = {"metadata_file": {"a": written("a", "b\n")}, "chat_template": written(TEMPLATE, JINJA)}
    ferry.save("m.safetensors", {"w": np.ones(1, "f4")}, **options)
    assert read_metadata("m.safetensors") == {"a": "b\n", KEY: JINJA}
    ferry.convert("m.safetensors", "n.safetensors", remove_metadata="tokenizer.*")
    assert read_metadata("n.safetensors") == {"a": "b\n"}
