"""Whole models: the tokenizer. Its own library has to give the same ids after the way back."""

import json
from pathlib import Path

import gguf
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, processors

import tensorferry as ferry
from judges import vocabularies
from judges.folders import edit_json, inexact_cause, read_json, write_folder
from judges.gguf_files import read_keys
from judges.programs import convert, error_of, peak_memory, run
from judges.vocabularies import DECODER_KINDS, SPLITTERS, TEMPLATE, TEXTS, token_ids

OUT = Path("model.gguf")
JSON, SETTINGS = "hf/tokenizer.json", "hf/tokenizer_config.json"
Type = gguf.TokenType
pytestmark = pytest.mark.filterwarnings("error::tensorferry.ConversionWarning")


def converted(**options):
    ferry.convert("hf", OUT, **options)
    return {key.removeprefix("tokenizer.").removeprefix("ggml."): value for key, value in read_keys(OUT).items()}


def added(token_id, content, special=False, **flags):
    return {"id": token_id, "content": content, "special": special, **flags}


@pytest.mark.parametrize("kind", DECODER_KINDS)
@pytest.mark.parametrize("from_us", [True, False])
def test_the_way_back_gives_the_same_ids(kind, from_us):
    write_folder("gemma2" if "gemma" in kind else "llama", tokenizer=kind)
    keys = converted(metadata={} if from_us else {"tokenizer.tensorferry.pipeline": "{}"})
    assert (keys["model"], keys["pre"]) == (("gpt2", kind) if kind in SPLITTERS else ("llama", "default"))
    assert (keys["tokens"][600:602], keys["token_type"][600]) == (["[PAD600]", "[PAD601]"], Type.UNUSED)
    assert keys["add_bos_token"] == (kind in ("llama-bpe", "tekken") or "." in kind)
    ferry.convert(OUT, "back/")
    assert read_json("back/tokenizer_config.json")["chat_template"] == TEMPLATE

    @given(
        st.lists(st.sampled_from(vocabularies.CORPUS) | st.text(max_size=9) | st.text(" \n1a", max_size=9), max_size=4)
    )
    def check(parts):
        assert token_ids(Path("back"), ["".join(parts)]) == token_ids(Path("hf"), ["".join(parts)])

    check()
    back = Tokenizer.from_file("back/tokenizer.json")
    assert back.get_vocab_size() == 600
    assert back.decode(back.encode(TEXTS[2]).ids).strip() == TEXTS[2]
    if "." in kind:
        pieces = sentencepiece.SentencePieceProcessor("back/tokenizer.model")
        assert pieces.encode(TEXTS, add_bos=True) == token_ids(Path("hf"), TEXTS)


def test_pieces_keep_their_scores_and_types():
    write_folder("gemma2")
    edit_json("hf/added_tokens.json", **{"new word": 600, "<|stop|>": 602, "<image>": 608})
    edit_json(SETTINGS, added_tokens_decoder={"4": added(4, "<start_of_turn>", True), "5": added(5, "<renamed>")})
    with pytest.warns(ferry.ConversionWarning, match='no row for these tokens, so they are left out: "<image>"'):
        keys = converted()
    model = sentencepiece.SentencePieceProcessor("hf/tokenizer.model")
    assert keys["scores"][8:600] == [model.get_score(i) for i in range(8, 600)]
    assert keys["tokens"][:9] == [
        "<pad>",
        "<eos>",
        "<bos>",
        "<unk>",
        "<start_of_turn>",
        "<renamed>",
        "  ",
        "\n",
        "<0x00>",
    ]
    assert keys["token_type"][:9] + keys["token_type"][600:603] == [3, 3, 3, 2, 3, 4, 4, 4, 6, 4, 5, 3]
    assert [keys[f"{role}_token_id"] for role in ("padding", "eos", "bos", "unknown")] == [0, 1, 2, 3]
    assert keys["add_space_prefix"] is False
    ferry.convert(OUT, "back/")
    back = Tokenizer.from_file("back/tokenizer.json")
    assert [back.token_to_id(text) for text in ("▁▁", "new word", "<|stop|>")] == [6, 600, 602]


def test_with_both_files_the_pieces_count_only_if_they_agree():
    write_folder(tokenizer="llama.model")
    expected = converted()
    ferry.convert(OUT, "back/")
    Path("back/tokenizer.json").rename(JSON)
    assert converted()["scores"] == expected["scores"]
    model = read_json(JSON)["model"]
    edit_json(JSON, model=model | {"merges": model["merges"][::-1]})
    assert converted()["scores"] != expected["scores"]
    ferry.convert(OUT, "reversed/")
    assert token_ids(Path("reversed"), TEXTS) == token_ids(Path("hf"), TEXTS)

    Path(JSON).write_text(vocabularies.pieces_as_json("llama"))
    assert converted()["tokens"][:600] == list(read_json(JSON)["model"]["vocab"])

    Path(JSON).write_text(vocabularies.byte_level("llama-bpe"))
    Path("hf/tokenizer.model").write_text("IQ== 0\n")  # As Llama 3's is.
    edit_json(SETTINGS, bos_token="<|begin|>", eos_token="<|im_end|>")
    assert converted()["pre"] == "llama-bpe"


def test_the_older_spellings_of_merges():
    write_folder("qwen2", tokenizer="qwen2")
    expected, model = converted(), read_json(JSON)["model"]
    merges = [" ".join(pair) for pair in model["merges"]]
    assert expected["merges"] == merges
    edit_json(JSON, model=model | {"merges": merges})
    assert converted() == expected

    edit_json(
        SETTINGS,
        tokenizer_class="Qwen2Tokenizer",
        added_tokens_decoder={t["id"]: t for t in read_json(JSON)["added_tokens"]},
    )
    Path(JSON).unlink()
    edit_json("hf/vocab.json", **model["vocab"])
    Path("hf/merges.txt").write_text("\r\n".join(["#version: 0.2", *merges, ""]))
    keys = converted()
    assert all(keys[key] == expected[key] for key in ("tokens", "token_type", "merges", "pre", "eos_token_id"))


@pytest.mark.parametrize(
    "pre_tokenizer",
    [
        None,
        {"type": "Whitespace"},
        {
            "type": "Sequence",
            "pretokenizers": [{"type": "Punctuation"}, {"type": "ByteLevel", "add_prefix_space": False}],
        },
    ],
)
def test_an_unknown_pre_tokenizer_has_to_be_named(pre_tokenizer):
    write_folder()
    edit_json(JSON, pre_tokenizer=pre_tokenizer)
    assert "--metadata tokenizer.ggml.pre=NAME" in error_of("convert", "hf", OUT)
    assert not OUT.exists()
    assert converted(metadata={"tokenizer.ggml.pre": "falcon"})["pre"] == "falcon"
    ferry.convert(OUT, "back/")
    assert read_json("back/tokenizer.json")["pre_tokenizer"] == pre_tokenizer
    assert "--metadata tokenizer.ggml.pre=" in error_of("convert", OUT, "other/", "--metadata", "tokenizer.ggml.pre=x")


def test_special_ids():
    write_folder(eos_token_id=[596, 597, 598], pad_token_id=-1, bos_token_id=7)
    edit_json("hf/special_tokens_map.json", unk_token="<tool>", eos_token="<tool>")
    keys = converted()
    assert [keys.get(f"{role}_token_id") for role in ("bos", "eos", "eot", "eom", "unknown", "padding")] == [
        595,
        597,
        596,
        598,
        598,
        None,
    ]
    ferry.convert(OUT, "back/")
    assert read_json("back/generation_config.json")["eos_token_id"] == [597, 596, 598]
    edit_json(SETTINGS, add_bos_token=False, add_eos_token=True, eos_token=None)
    keys = converted()
    ferry.convert(OUT, "other/")
    assert token_ids(Path("other"), TEXTS) == token_ids(Path("hf"), TEXTS)
    assert (keys["add_bos_token"], keys["add_eos_token"], keys["eos_token_id"]) == (True, False, 596)


@pytest.mark.parametrize("use", ["chat", "completion", "embedding"])
def test_a_tokenizer_that_appends_a_token(use):
    write_folder(architectures=["LlamaModel" if use == "embedding" else "LlamaForCausalLM"])
    tokenizer = Tokenizer.from_file(JSON)
    tokenizer.post_processor = processors.TemplateProcessing("$A <|im_start|>", None, [("<|im_start|>", 596)])
    tokenizer.save(JSON)
    if use == "completion":
        edit_json(SETTINGS, chat_template=None)
    assert ("llama-completion" in run("convert", "hf", OUT).stderr) == (use == "completion")
    keys = read_keys(OUT)
    assert (keys["tokenizer.ggml.add_eos_token"], keys["tokenizer.ggml.eos_token_id"]) == (use != "chat", 596)
    ferry.convert(OUT, "back/")
    assert token_ids(Path("back"), TEXTS) == token_ids(Path("hf"), TEXTS)
    assert 597 in read_json("back/generation_config.json")["eos_token_id"]


def test_a_model_that_names_no_eos():
    write_folder(eos_token_id=None)
    edit_json(SETTINGS, eos_token=None)
    assert "no eos_token" in inexact_cause("hf", OUT)
    assert converted(metadata={"tokenizer.ggml.eos_token_id": 597})["eos_token_id"] == 597


def test_pixtral_is_tekkens_pattern():
    convert(write_folder(tokenizer="tekken"), OUT, "--metadata", "tokenizer.tensorferry.pipeline={}")
    ferry.convert(OUT, "back/", metadata={"tokenizer.ggml.pre": "pixtral"})
    assert token_ids(Path("back"), TEXTS) == token_ids(Path("hf"), TEXTS)


def test_where_chat_templates_come_from():
    write_folder()
    named = [{"name": "default", "template": "usual"}, {"name": "tool_use", "template": "tools"}]
    edit_json("hf/chat_template.json", chat_template="processor's")
    assert converted()["chat_template"] == TEMPLATE
    edit_json(SETTINGS, chat_template=None)
    assert converted()["chat_template"] == "processor's"
    edit_json(SETTINGS, chat_template=named)
    keys = converted()
    assert [keys[f"chat_template{end}"] for end in ("", ".tool_use", "s")] == ["usual", "tools", ["tool_use"]]
    ferry.convert(OUT, "back/")
    assert read_json("back/tokenizer_config.json")["chat_template"] == named

    Path("hf/chat_template.jinja").write_text("jinja é\n")
    Path("hf/additional_chat_templates").mkdir()
    Path("hf/additional_chat_templates/rag.jinja").write_text("documents")
    keys = converted()
    assert [keys[f"chat_template{end}"] for end in ("", ".rag", "s")] == ["jinja é\n", "documents", ["rag"]]


def test_two_tokens_never_have_one_text():
    write_folder(tokenizer="llama.model")
    edit_json("hf/added_tokens.json", **{"▁the": 601, "[PAD600]": 602, "self": 603, "a": 604})
    with pytest.warns(ferry.ConversionWarning, match="several ids"):
        tokens = converted(allow_inexact=True)["tokens"]
    assert len(set(tokens)) == 608
    assert tokens[601:605] == [" the", "[PAD600]", "self", "a"]


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"model_type": "unigram"}, "byte_fallback"),
        ({"normalization_rule_name": "nmt_nfkc"}, "normalizes"),
        ({"remove_extra_whitespaces": True}, "extra spaces"),
        ({"byte_fallback": False}, "tokens for bytes"),
    ],
)
def test_pieces_that_llama_cpp_runs_differently(options, word):
    write_folder(tokenizer="llama.model")
    Path("hf/tokenizer.model").write_bytes(vocabularies.pieces("llama", **options))
    assert word in inexact_cause("hf", OUT)


@pytest.mark.parametrize(
    ("kind", "steps", "word"),
    [
        ("llama-bpe", {"normalizer": {"type": "Lowercase"}}, "lowercase"),
        ("qwen2", {"normalizer": {"type": "NFKC"}}, "nfkc"),
        ("llama.json", {"normalizer": {"type": "Strip"}}, "strip"),
        ("gemma.json", {"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "split": True}}, "metaspace"),
        ("gpt-2", {"post_processor": {"type": "RobertaProcessing", "cls": ["<tool>", 598]}}, "<tool>"),
    ],
)
def test_steps_that_llama_cpp_leaves_out(kind, steps, word):
    write_folder(tokenizer=kind)
    edit_json(JSON, **steps)
    assert word in inexact_cause("hf", OUT)


def test_the_flags_of_a_token_count_if_it_can_be_in_a_text():
    write_folder()
    edit_json(JSON, added_tokens=[*read_json(JSON)["added_tokens"], added(600, "<fill>", lstrip=True)])
    assert "lstrip" in inexact_cause("hf", OUT)
    edit_json(SETTINGS, pad_token="<fill>")
    assert converted()["padding_token_id"] == 600


def test_llama_2s_normalized_special_tokens_pass():
    write_folder(tokenizer="llama.json")
    edit_json(JSON, added_tokens=[token | {"normalized": True} for token in read_json(JSON)["added_tokens"]])
    edit_json(SETTINGS, tokenizer_class="LlamaTokenizer")
    assert converted()["bos_token_id"] == 1


def test_merges_of_unknown_tokens_do_not_come_back():
    write_folder()
    model = read_json(JSON)["model"]
    edit_json(JSON, model=model | {"merges": [["q", " "], *model["merges"]]})
    assert '"q Ġ"' in inexact_cause("hf", OUT)
    assert read_keys(OUT)["tokenizer.ggml.merges"][0] == "q Ġ"
    assert '"q Ġ"' in inexact_cause(OUT, "back/")
    assert len(json.loads(Tokenizer.from_file("back/tokenizer.json").to_str())["model"]["merges"]) == len(
        model["merges"]
    )


def test_pieces_with_no_settings_after_them():
    write_folder(tokenizer="llama.model")
    expected, data = converted(), Path("hf/tokenizer.model").read_bytes()
    ends = [0]
    while data[ends[-1]] == 0x0A:
        ends.append(ends[-1] + 2 + data[ends[-1] + 1])
    Path("hf/tokenizer.model").write_bytes(data[: ends[-1]])
    with pytest.warns(ferry.ConversionWarning, match="cut short"):
        assert converted(allow_inexact=True) == expected
    Path("hf/tokenizer.model").write_bytes(data[: ends[280]])
    assert "cut short" in error_of("convert", "hf", OUT)


def test_a_model_with_no_tokenizer():
    write_folder(tokenizer="none")
    assert "tokenizer.ggml.model=none" in error_of("convert", "hf", OUT)
    convert("hf", OUT, "--metadata", "tokenizer.ggml.model=none")
    assert "no tokenizer" in run("convert", OUT, "back/").stderr
    assert json.loads(Path("back/config.json").read_text())["vocab_size"] == 608


def test_a_large_vocabulary_stays_small():
    vocabularies.write_large_tokenizer(write_folder(tokenizer="none", vocab_size=256_000, hidden_size=32), 256_000)
    assert peak_memory("convert", "hf", OUT, "--quantize", "Q8_0") < 256 << 20
    assert peak_memory("convert", OUT, "back/") < 256 << 20


def test_added_tokens_and_settings_come_back_as_they_were():
    write_folder(tokenizer="llama.json")
    tokenizer = Tokenizer.from_file(JSON)
    tokenizer.add_tokens(["foobar", "<|plain|>", AddedToken("▁x▁", normalized=False), AddedToken("<m>", lstrip=True)])
    tokenizer.save(JSON)
    settings = {"padding_side": "right", "legacy": True, "tokenizer_class": "LlamaTokenizerFast"}
    edit_json(SETTINGS, **settings, auto_map={"AutoTokenizer": ["mine.Mine", None]})
    with pytest.warns(ferry.ConversionWarning, match='normalized flag of the tokens "<m>"'):
        converted(allow_inexact=True)
    ferry.convert(OUT, "back/")
    assert read_json("back/tokenizer.json")["added_tokens"] == read_json(JSON)["added_tokens"]
    assert read_json("back/tokenizer_config.json").items() >= settings.items()
    assert "mine" not in Path("back/tokenizer_config.json").read_text()


def test_an_added_token_that_a_merge_makes_stays_in_the_vocabulary():
    write_folder()
    last = list(read_json(JSON)["model"]["vocab"])[-1]
    edit_json(JSON, added_tokens=[added(594, last), *read_json(JSON)["added_tokens"]])
    converted()
    ferry.convert(OUT, "back/")
    assert Tokenizer.from_file("back/tokenizer.json").token_to_id(last) == 594


def test_ignore_merges_counts_where_it_changes_the_ids():
    write_folder()
    model = read_json(JSON)["model"]
    edit_json(JSON, model=model | {"ignore_merges": False})
    assert converted()["pre"] == "llama-bpe"
    edit_json(JSON, model=model | {"ignore_merges": False, "merges": model["merges"][:150]})
    assert converted()["pre"] == "dbrx"
    edit_json(JSON, pre_tokenizer=json.loads(vocabularies.byte_level("qwen2"))["pre_tokenizer"])
    assert converted()["pre"] == "qwen2"
    edit_json(JSON, model=model | {"merges": model["merges"][:150]})
    assert "ignore_merges" in inexact_cause("hf", "other.gguf")


def test_pieces_that_no_merge_makes():
    write_folder(tokenizer="llama.json")
    model = read_json(JSON)["model"]
    edit_json(JSON, model=model | {"merges": model["merges"][:150]})
    assert "no merge" in inexact_cause("hf", OUT)


@pytest.mark.parametrize("role", ["bos_token", "eos_token"])
def test_a_bos_or_eos_that_the_vocabulary_lacks(role):
    write_folder(tokenizer="llama.model")
    edit_json(SETTINGS, **{role: "<absent>"})
    assert f'{role}, "<absent>", is not in the vocabulary' in inexact_cause("hf", OUT)


@pytest.mark.parametrize(
    ("name", "kind", "other"),
    [
        ("Qwen2Tokenizer", "qwen2", None),
        ("Qwen2TokenizerFast", "gpt-4o", "qwen2"),
        ("GPT2Tokenizer", "gpt-4o", "gpt-2"),
        ("GPT2Tokenizer", "smollm", None),  # As SmolLM has it.
        ("GPT2Tokenizer", "llama-bpe", None),  # As HyperCLOVA X has it.
        ("LlamaTokenizerFast", "llama-bpe", None),  # As DeepSeek-R1-Distill-Llama has it.
    ],
)
def test_a_class_with_another_pattern_than_the_files(name, kind, other):
    write_folder(tokenizer=kind)
    edit_json(SETTINGS, tokenizer_class=name)
    if other is None:
        assert converted()["pre"] == kind
        return
    assert f"the pre-tokenizer {other};" in inexact_cause("hf", OUT)
    for chosen in kind, other:
        assert converted(metadata={"tokenizer.ggml.pre": chosen})["pre"] == chosen


def test_an_absent_bos_matters_only_if_it_is_used():
    write_folder(tokenizer="qwen2")
    edit_json(SETTINGS, bos_token="<absent>", chat_template="{{ bos_token }}{{ messages }}")
    assert "texts would start with another" in inexact_cause("hf", OUT)
    edit_json(SETTINGS, chat_template="{{ messages }}")
    assert '"<absent>", is not in the vocabulary' in run("convert", "hf", "unused.gguf").stderr


def test_stops_that_llama_cpp_knows_give_up_their_keys():
    write_folder(eos_token_id=[597, 600, 601, 602, 603])
    texts = ["[EOT]", "<stop>", "</s>", "<halt>"]
    edit_json("hf/added_tokens.json", **{text: 600 + i for i, text in enumerate(texts)})
    keys = converted()
    assert (keys["eot_token_id"], keys["eom_token_id"]) == (601, 603)
    ferry.convert(OUT, "back/")
    assert sorted(read_json("back/generation_config.json")["eos_token_id"]) == [597, 600, 601, 602, 603]
    edit_json(eos_token_id=[597, 598, 601, 603])
    assert '"<halt>"' in inexact_cause("hf", "other.gguf")


def test_phi_3s_rstrip_needs_all_tokens_alike():
    write_folder(tokenizer="llama.json")
    texts = ["<|user|>", "<|end|>", "<|assistant|>"]
    tokens = [added(2, "</s>", rstrip=True), added(600, "<|endoftext|>", True)]
    tokens += [added(601 + i, text, True, rstrip=True) for i, text in enumerate(texts)]
    edit_json(JSON, added_tokens=[*read_json(JSON)["added_tokens"][:2], *tokens])
    assert converted()["general.name"] == "hf (Phi-3)"
    edit_json("hf/added_tokens.json", **{"<new>": 604})
    assert 'have no rstrip flag: "<new>"' in inexact_cause("hf", "other.gguf")


def test_tiktokens_spelling_of_llama_3s_pattern():
    write_folder()
    steps = read_json(JSON)["pre_tokenizer"]
    words = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]++[\r\n]*"
    steps["pretokenizers"][0]["pattern"]["Regex"] = words + r"|\s*[\r\n]|\s+(?!\S)|\s+"
    expected = token_ids(Path("hf"), TEXTS + vocabularies.CORPUS)
    edit_json(JSON, pre_tokenizer=steps)
    assert token_ids(Path("hf"), TEXTS + vocabularies.CORPUS) == expected
    assert converted()["pre"] == "llama-bpe"
