"""The encoders' tokenizers: transformers, llama.cpp and the folder that comes back have to give the same ids."""

import json
import shutil
import unicodedata
from dataclasses import replace
from pathlib import Path

import pytest
import sentencepiece
from huggingface_hub import snapshot_download
from sentencepiece import sentencepiece_model_pb2
from tokenizers import processors
from transformers import AutoTokenizer

from judges import llama_vocabulary, vocabularies
from judges.folders import edit_json, read_json, write_folder
from judges.gguf_files import read_keys
from judges.programs import convert, run
from judges.released_tokenizers import RELEASED, SIZE
from judges.vocabularies import TEXTS, unigram_pieces

OUT = Path("model.gguf")
ACCENTS = "Crème brûlée, naïve Ångström, São Tomé, İstanbul, Straße"
SAMPLES = {
    "accents": ACCENTS + " Tiếng Việt",
    "combining accents": unicodedata.normalize("NFD", ACCENTS),
    "two combining accents": unicodedata.normalize("NFD", "Tiếng Việt"),
    "Greek and Cyrillic": "ΟΔΥΣΣΕΥΣ Γειά σου. Привет, йод ёж",  # noqa: RUF001
    "Chinese": "你好，世界。我想在apple工作𠀀",  # noqa: RUF001
    "Hangul": "안녕하세요 한국어",
    "kana": "こんにちは ガギグ パン",
    "halfwidth voiced kana": "ｶﾞ",
    "Arabic": "مرحبا بالعالم أحمد",
    "Arabic vowels": "مَرْحَبًا",
    "Hindi": "नमस्ते दुनिया",
    "Thai": "สวัสดีชาวโลก",
    "emoji": "I 🙂 it👍🏽 👨‍👩‍👧 🇫🇷 ❤️",
    "variation selector": "♥️",
    "symbols": "€5 ± ½ © ™ ﬁ ² $a+b^c|~ — “q” …",
    "controls": "a\0b\x01c\x7fd\u200be\u00adf\ufeff \ufffd \ue000",
    "form feed": "a\x0cb",
    "next line": "a\x85b",
    "whitespace": "  a \t\n b\r\nc\u00a0d\u3000e\u2028f  ",
    "nothing": "",
    "long word": "antidisestablishment" * 4,
    "very long word": "a" * 120,
    "space mark": "a▁b",
    "special tokens": "a [SEP] b</s>c <s> [MASK] [mask] <extra_id_0> [unused1] [PAD32100] ##ing",
    "mask": "the <mask> is",
    "code": "\n".join(vocabularies.CORPUS[:300]),
}
# The samples on which llama.cpp itself differs. docs/tokenizers.md describes each.
WORDPIECE_DIFFERS = {"combining accents", "two combining accents", "Hangul", "Arabic vowels", "Hindi"}
WORDPIECE_DIFFERS |= {"variation selector", "form feed", "next line", "very long word", "space mark"}
T5_DIFFERS = {"two combining accents", "next line"}
XLM_R_DIFFERS = T5_DIFFERS | {"halfwidth voiced kana"}
FILES = ["config.json", "tokenizer*.json", "special_tokens_map.json", "vocab.*", "merges.txt", "*.model"]


def carry(repository, *, with_json=True, tokenizer_class=None):
    """Puts a released tokenizer beside a small Llama in hf/, and returns it as transformers loads it."""
    source = Path(snapshot_download(repository, allow_patterns=FILES))
    config = read_json(source / "config.json")
    write_model("none", vocab_size=config["vocab_size"], hidden_size=4, head_dim=2, tie_word_embeddings=True)
    for path in (path for pattern in FILES[1:] for path in source.glob(pattern)):
        if with_json or path.name != "tokenizer.json":
            shutil.copy(path, "hf")
    if tokenizer_class:  # The folder leaves its class to the model's type.
        edit_json("hf/tokenizer_config.json", tokenizer_class=tokenizer_class)
    return AutoTokenizer.from_pretrained("hf")


def write_model(kind, family="llama", **config):
    return write_folder(family, tokenizer=kind, bos_token_id=None, eos_token_id=None, **config)


def comes_back(*options):
    shutil.rmtree("back", ignore_errors=True)
    run("convert", OUT, "back/", *options)
    return AutoTokenizer.from_pretrained("back")


def as_upstream(**keys):
    """Returns the options that make our GGUF look like one of llama.cpp's converter."""
    edits = ["tensorferry.pipeline={}", *(f"ggml.{name}={value}" for name, value in keys.items())]
    return [part for edit in edits for part in ("--metadata", f"tokenizer.{edit}")]


def assert_same_encodings(back, original):
    texts = list(SAMPLES.values())
    assert dict(back(texts)) == dict(original(texts))
    assert dict(back(texts, texts[::-1])) == dict(original(texts, texts[::-1]))


@pytest.mark.parametrize(
    ("repository", "options", "differs", "upstream"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", {}, WORDPIECE_DIFFERS, {}),
        ("intfloat/e5-small-v2", {"with_json": False}, WORDPIECE_DIFFERS, {}),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", {}, XLM_R_DIFFERS, None),
        ("FacebookAI/roberta-base", {"tokenizer_class": "RobertaTokenizer"}, {"mask"}, {"pre": "roberta-bpe"}),
        ("google/flan-t5-small", {}, T5_DIFFERS, {}),
        ("google-t5/t5-small", {"with_json": False}, T5_DIFFERS, {}),
    ],
)
def test_a_released_tokenizer(repository, options, differs, upstream):
    original = carry(repository, **options)
    ids = llama_vocabulary.token_ids(convert("hf", OUT), list(SAMPLES.values()))
    assert {
        name for name, ours in zip(SAMPLES, ids, strict=True) if ours != original(SAMPLES[name]).input_ids
    } == differs
    back = comes_back()
    assert_same_encodings(back, original)
    assert type(back) is type(original)
    assert (len(back), back.special_tokens_map) == (len(original), original.special_tokens_map)
    assert back.model_max_length == original.model_max_length
    if upstream is not None:
        assert_same_encodings(comes_back(*as_upstream(**upstream)), original)


def test_a_cased_vocabulary_comes_back_cased_from_a_gguf_that_does_not_say_so():
    original = carry("google-bert/bert-base-cased", tokenizer_class="BertTokenizer")
    convert("hf", OUT, "--allow-inexact")
    assert llama_vocabulary.token_ids(OUT, ["Paris"]) == [original("paris").input_ids] != [original("Paris").input_ids]
    assert_same_encodings(comes_back(), original)
    OUT.write_bytes(OUT.read_bytes().replace(b"ggml.normalizer.", b"ggml.not_stated."))
    assert_same_encodings(comes_back(*as_upstream()), original)


def test_the_pre_tokenizer_that_strips_the_space_before_robertas_mask():
    write_model("roberta")
    convert("hf", OUT, "--metadata", "tokenizer.ggml.pre=jina-v2-code")
    assert llama_vocabulary.token_ids(OUT, [SAMPLES["mask"]]) == vocabularies.token_ids(Path("hf"), [SAMPLES["mask"]])


@pytest.mark.parametrize(("kind", "first", "shift"), [("t5", 508, 0), ("xlm-roberta", 599, 1)])
def test_the_tokens_that_llama_cpps_converter_leaves_out(kind, first, shift):
    write_model(kind)
    Path("hf/tokenizer.json").unlink()
    if kind == "t5":
        Path("hf/spiece.model").write_bytes(unigram_pieces(kind, vocab_size=first))
        edit_json("hf/tokenizer_config.json", extra_ids=100)
    keys = read_keys(convert("hf", OUT))
    tokens = keys["tokenizer.ggml.tokens"][:first] + [f"[PAD{i - shift}]" for i in range(first, 608)]
    types = keys["tokenizer.ggml.token_type"][:first] + [5] * (608 - first)
    back = comes_back(*as_upstream(tokens=json.dumps(tokens), token_type=types))
    assert_same_encodings(back, AutoTokenizer.from_pretrained("hf"))


def test_modernberts_runs_of_spaces():
    write_model("modernbert")
    texts = [*TEXTS, "a" + " " * 11 + "b [SEP]  c"]
    assert llama_vocabulary.token_ids(convert("hf", OUT), texts) == vocabularies.token_ids(Path("hf"), texts)


def test_unigram_without_a_character_map_splits_at_all_whitespace():
    write_model("t5")
    edit_json("hf/tokenizer.json", normalizer=None)
    texts = [*TEXTS, SAMPLES["whitespace"], SAMPLES["next line"]]
    assert llama_vocabulary.token_ids(convert("hf", OUT), texts) == AutoTokenizer.from_pretrained("hf")(texts).input_ids


def test_a_unigram_token_never_spans_two_words():
    write_model("t5")
    model = read_json("hf/tokenizer.json")["model"]
    model["vocab"][595] = ["▁of▁the", -1.0]
    edit_json("hf/tokenizer.json", model=model)
    original = AutoTokenizer.from_pretrained("hf")
    assert llama_vocabulary.token_ids(convert("hf", OUT), ["of the"]) == [original("of the").input_ids]
    assert comes_back().get_vocab() == original.get_vocab()


@pytest.mark.parametrize("options", [{}, {"remove_extra_whitespaces": False, "normalization_rule_name": "identity"}])
def test_a_unigram_model_beside_a_decoder(options):
    write_model("llama.model")
    Path("hf/tokenizer.model").write_bytes(unigram_pieces("llama", split_by_whitespace=False, **options))
    texts = [*TEXTS, SAMPLES["whitespace"], SAMPLES["symbols"]]
    expected = vocabularies.token_ids(Path("hf"), texts)
    assert llama_vocabulary.token_ids(convert("hf", OUT), texts) == expected
    assert comes_back()(texts).input_ids == expected


@pytest.mark.parametrize("with_json", [True, False])
def test_the_keys_rebuild_a_sentencepiece_model_with_byte_fallback(with_json):
    """ComfyUI-GGUF makes UMT5's tokenizer from these keys."""
    write_model("t5")
    Path("hf/tokenizer.json").unlink()
    pieces = unigram_pieces("t5", byte_fallback=True, normalization_rule_name="identity")
    Path("hf/spiece.model").write_bytes(pieces)
    if with_json:
        AutoTokenizer.from_pretrained("hf").save_pretrained("hf")
    keys = {key.removeprefix("tokenizer.ggml."): value for key, value in read_keys(convert("hf", OUT)).items()}
    model = sentencepiece_model_pb2.ModelProto(trainer_spec={"byte_fallback": True})
    model.normalizer_spec.add_dummy_prefix = keys["add_space_prefix"]
    model.normalizer_spec.remove_extra_whitespaces = keys["remove_extra_whitespaces"]
    for text, score, kind in zip(keys["tokens"], keys["scores"], keys["token_type"], strict=True):
        model.pieces.add(piece=text, score=score, type=kind)
    ours, theirs = (sentencepiece.SentencePieceProcessor(model_proto=x) for x in (model.SerializeToString(), pieces))
    assert ours.encode([*TEXTS, "🦀"]) == theirs.encode([*TEXTS, "🦀"])


@pytest.mark.parametrize(
    ("family", "name", "template"), [("qwen3", "Qwen3", "$A <|endoftext|>"), ("gemma3", "Gemma 4", "<bos> $A <eos>")]
)
def test_an_embedder_keeps_the_eos_that_it_appends(family, name, template):
    """Both have a chat template, and Qwen's eos_token is not the token that it appends."""
    folder = write_model("none", family, vocab_size=SIZE)
    original = replace(RELEASED[name], before="").write(folder)
    special = [(text, original.token_to_id(text)) for text in template.split() if text != "$A"]
    original.post_processor = processors.TemplateProcessing(template, None, special)
    original.save("hf/tokenizer.json")
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    listed = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules]
    Path("hf/modules.json").write_text(json.dumps(listed))
    Path("hf/1_Pooling").mkdir()
    edit_json("hf/1_Pooling/config.json", word_embedding_dimension=64, pooling_mode="lasttoken")
    expected = [original.encode(text).ids for text in TEXTS[:2]]
    assert llama_vocabulary.token_ids(convert("hf", OUT), TEXTS[:2]) == expected
    assert comes_back()(TEXTS[:2]).input_ids == expected
