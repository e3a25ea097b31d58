"""A GGUF takes its name, licence, base model, tags and languages from the folder's README.md."""

from pathlib import Path

import gguf
import pytest

import tensorferry as ferry
from judges.folders import edit_json, inexact_cause, write_folder
from judges.programs import convert, error_of, run

CARD = """---
library_name: transformers
license: other
license_name: tiny-licence
license_link: https://example.org/LICENSE
base_model:
- some-org/Base-1B
tags: [generated_from_trainer, "sft", sft]
pipeline_tag: text-generation
language:
  - en
  - no  # Norwegian
model-index:
- name: outputs/Tiny-Chat
  results: []
---

# A title
"""


def described(card, name="checkpoint-500", **config):
    folder = write_folder(folder=Path(name), **config)
    if card is not None:
        (folder / "README.md").write_bytes(card if isinstance(card, bytes) else card.encode())
    assert run("convert", folder, "model.gguf", "-q").stderr == ""
    return general("model.gguf")


def general(path):
    fields = ferry.open(path).metadata
    structural = ("architecture", "type", "file_type", "quantization_version")
    return {key[8:]: fields[key] for key in fields if key.startswith("general.") and key[8:] not in structural}


@pytest.mark.parametrize(
    "card",
    [
        CARD,
        CARD.replace("\n", "\r\n"),
        CARD.replace("\n", "\r"),
        CARD.encode("utf-8-sig"),
        CARD.encode("utf-16"),
        "\n" + CARD.replace("  - ", "\t- ").replace("---\n", "--- \n"),
        CARD.encode() + b"caf\xe9",
    ],
    ids=["plain", "crlf", "cr", "bom", "utf-16", "tabs and spaces", "latin-1 below"],
)
def test_the_fields_of_a_card(card):
    assert described(card) == {
        "name": "Tiny-Chat",
        "license": "other",
        "license.name": "tiny-licence",
        "license.link": "https://example.org/LICENSE",
        "base_model.count": 1,
        "base_model.0.name": "Base-1B",
        "base_model.0.organization": "some-org",
        "base_model.0.repo_url": "https://huggingface.co/some-org/Base-1B",
        "tags": ["generated_from_trainer", "sft", "text-generation"],
        "languages": ["en", "no"],
    }
    assert gguf.GGUFReader("model.gguf").fields["general.base_model.count"].types == [gguf.GGUFValueType.UINT32]


@pytest.mark.parametrize(
    ("folder", "card", "config", "name"),
    [
        ("Tiny-1B", None, {}, "Tiny-1B"),
        ("Tiny-1B", "# Introduction\n", {}, "Tiny-1B"),
        ("out", "---\nmodel_name: Mine\n---\n", {}, "Mine"),
        ("checkpoint-500", "# Model Card for Mine\n", {}, "Mine"),
        ("checkpoint-500", "---\nbase_model: org/Base\n---\n# Model Card for Model ID\n", {}, "Base"),
        ("Tiny-1B", "---\nmodel-index:\n- name: checkpoint-9000\n---\n", {}, "Tiny-1B"),
        ("global_step20", None, {"_name_or_path": "org/Base"}, "Base"),
        ("checkpoint-500", None, {"_name_or_path": "/home/someone/run"}, "llama"),
        ("checkpoint-500", "Run this:\n```sh\n# hub_token: secret\n```\n", {}, "llama"),
        ("checkpointer", "---\n---\n", {}, "checkpointer"),
    ],
)
def test_the_name(folder, card, config, name):
    assert described(card, folder, **config)["name"] == name


@pytest.mark.parametrize(("card", "name"), [(CARD, "Tiny-Chat"), ("---\nmodel_name: Another project\n---\n", "llama")])
def test_a_checkpoint_takes_the_card_that_the_trainer_wrote_above_it(card, name):
    Path("run").mkdir()
    Path("run/README.md").write_text(card)
    assert described(None, "run/checkpoint-500")["name"] == name
    assert 'such as "checkpoint-500"' in error_of("convert", "run", "run.gguf")


def test_a_local_path_stays_out():
    card = "---\nbase_model: /home/someone/base\ntags: ['base_model:adapter:/home/someone/base', lora,"
    card += " /home/someone, 'dataset:~/x.jsonl', 'C:\\data']\nlicense_link: /home/someone/LICENSE\n---\n"
    assert described(card, "tuned") == {"name": "tuned", "tags": ["lora"]}


@pytest.mark.parametrize(
    "card", ["- a\n- b", "just text", "license: {a: b}\ntags: [[a], {b: c}, ~]", "a: &x [1]\ntags: *x"]
)
def test_fields_of_other_types_are_passed_over(card):
    assert described(f"---\n{card}\n---\n", "hf") == {"name": "hf"}


@pytest.mark.parametrize("card", ["tags: [a", "a: b: c", "a: " + "[" * 1_000_000], ids=["open", "colons", "deep"])
def test_a_damaged_card_costs_only_its_fields(card):
    (write_folder() / "README.md").write_text(f"---\nlicense: mit\n{card}\n---\n")
    assert "README.md" in run("convert", "hf", "model.gguf").stderr
    assert general("model.gguf") == {"name": "hf"}


def test_the_description_survives_a_folder_and_yields_to_the_user():
    first = described(CARD)
    convert("model.gguf", "back/")
    assert run("convert", "back", "again.gguf", "-q").stderr == ""
    assert general("again.gguf") == first
    edit_json("back/config.json", _name_or_path="org/Other")
    assert general(convert("back", "mine.gguf", "--metadata", "general.license=mit")) == first | {"license": "mit"}


def test_a_new_card_replaces_what_the_folder_has_from_its_gguf():
    described(CARD)
    run("convert", "model.gguf", "back/")
    Path("back/README.md").write_text("---\nlicense: mit\nmodel_name: New\nbase_model: gpt2\n---\n")
    assert run("convert", "back", "again.gguf", "-q").stderr == ""
    kept = {"tags": ["generated_from_trainer", "sft", "text-generation"], "languages": ["en", "no"]}
    new = {"name": "New", "license": "mit", "base_model.count": 1, "base_model.0.name": "gpt2"}
    assert general("again.gguf") == kept | new


def test_a_name_that_would_change_the_tokenizer():
    assert described(None, "my-phi3")["name"] == "my-phi 3"
    assert "Phi 3 tuned" in inexact_cause("my-phi3", "named.gguf", "--metadata", "general.name=Phi-3 tuned")
