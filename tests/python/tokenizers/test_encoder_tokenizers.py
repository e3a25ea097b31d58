"""WordPiece, Unigram and the encoders' BPE. A small Llama carries each tokenizer, since only its keys matter."""

import base64
import struct
from pathlib import Path

import gguf
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

import tensorferry as ferry
from judges import vocabularies
from judges.folders import edit_json, inexact_cause, read_json, write_folder
from judges.gguf_files import read_keys
from judges.programs import error_of, peak_memory, run
from judges.vocabularies import ENCODER_KINDS, TEXTS, unigram_pieces

OUT = Path("model.gguf")
JSON, SETTINGS, LINES = Path("hf/tokenizer.json"), "hf/tokenizer_config.json", Path("hf/vocab.txt")
GENERIC = "PreTrainedTokenizerFast"
NO_PIPELINE = {"tokenizer.tensorferry.pipeline": "{}"}
Type = gguf.TokenType
pytestmark = pytest.mark.filterwarnings(
    "error::tensorferry.ConversionWarning", "ignore:the tokenizer appends its EOS:tensorferry.ConversionWarning"
)


def write(kind, *, with_json=True, **settings):
    write_folder(tokenizer=kind, bos_token_id=None, eos_token_id=None)
    edit_json(SETTINGS, **settings)
    if not with_json:
        JSON.unlink()


def edit_model(**changes):
    edit_json(JSON, model=read_json(JSON)["model"] | changes)


def converted(**options):
    ferry.convert("hf", OUT, **options)
    return {key.removeprefix("tokenizer.").removeprefix("ggml."): value for key, value in read_keys(OUT).items()}


def refusal(*arguments):
    message = error_of("convert", *(arguments or ("hf", OUT)))
    assert "--allow-inexact" not in message
    return message


def sequence(*steps):
    return {"type": "Sequence", "normalizers": list(steps)}


@pytest.mark.parametrize("kind", ENCODER_KINDS)
@pytest.mark.parametrize("from_us", [True, False])
def test_the_way_back_gives_the_same_texts_and_pairs(kind, from_us):
    write(kind)
    pre = {"roberta": "roberta-bpe", "modernbert": "modern-bert"}.get(kind)
    converted(metadata={} if from_us else NO_PIPELINE | ({"tokenizer.ggml.pre": pre} if pre else {}))
    ferry.convert(OUT, "back/")
    original, back = Tokenizer.from_file(str(JSON)), Tokenizer.from_file("back/tokenizer.json")
    assert back.get_vocab() == original.get_vocab()
    words = st.sampled_from([*vocabularies.CORPUS[:200], *TEXTS, " <mask> [MASK] <extra_id_1>"]) | st.text(max_size=9)

    @given(words, st.none() | words)
    def check(first, second):
        ours, theirs = back.encode(first, second), original.encode(first, second)
        assert (ours.ids, ours.type_ids) == (theirs.ids, theirs.type_ids)
        assert back.decode(ours.ids) == original.decode(theirs.ids)

    check()


@pytest.mark.parametrize(
    ("kind", "model", "ids", "flags"),
    [
        ("wordpiece", "bert", {"bos": 2, "eos": 3, "seperator": 3, "unknown": 1, "padding": 0, "mask": 4}, "bos eos"),
        ("xlm-roberta", "t5", {"bos": 0, "eos": 2, "seperator": 2, "unknown": 3, "mask": 599}, "bos eos sep"),
        ("roberta", "gpt2", {"bos": 0, "eos": 2, "seperator": 2, "padding": 1, "mask": 599}, "bos eos sep"),
        ("t5", "t5", {"bos": None, "eos": 1, "unknown": 2, "padding": 0}, "eos"),
        ("modernbert", "gpt2", {"bos": 599, "eos": 600, "seperator": 600}, "bos eos"),
    ],
)
def test_the_special_tokens(kind, model, ids, flags):
    write(kind)
    keys = converted()
    assert keys["model"] == model
    assert {role: keys.get(f"{role}_token_id") for role in ids} == ids
    assert [role for role in ("bos", "eos", "sep") if keys[f"add_{role}_token"]] == flags.split()


@pytest.mark.parametrize("kind", ["wordpiece", "xlm-roberta", "t5"])
@pytest.mark.parametrize("names_class", [True, False])
def test_the_older_files_give_the_same_keys(kind, names_class):
    write(kind)
    expected = converted()
    JSON.unlink()
    if not names_class:
        edit_json(SETTINGS, tokenizer_class=None)
    keys = converted()
    for either in keys, expected:
        del either["tensorferry.pipeline"]
        either["scores"] = either.get("scores", [])[:596]  # The tokens after these are added ones, which need no score.
    assert keys == expected


@pytest.mark.parametrize(("kind", "name"), [("xlm-roberta", "sentencepiece.bpe.model"), ("t5", "spiece.model")])
def test_sentencepieces_file_comes_back(kind, name):
    write(kind)
    converted()
    ferry.convert(OUT, "back/")
    original, back = (sentencepiece.SentencePieceProcessor(f"{folder}/{name}") for folder in ("hf", "back"))
    assert (len(back), back.encode([*TEXTS, " ﬁ  ½ "])) == (len(original), original.encode([*TEXTS, " ﬁ  ½ "]))


@pytest.mark.parametrize(("metadata", "longest"), [({}, 128), (NO_PIPELINE, 514)])
def test_the_longest_input_comes_back(metadata, longest):
    write("roberta", model_max_length=128)
    edit_json(max_position_embeddings=514)
    converted(metadata=metadata)
    ferry.convert(OUT, "back/")
    assert read_json("back/tokenizer_config.json")["model_max_length"] == longest


def test_the_pipeline_does_not_repeat_the_character_map():
    write("t5")
    keys = converted()
    assert bytes(keys["precompiled_charsmap"]) == vocabularies.character_map(unigram_pieces("t5"))
    assert len(keys["tensorferry.pipeline"]) < 2000
    ferry.convert(OUT, "back/")
    assert read_json("back/tokenizer.json")["normalizer"] == read_json(JSON)["normalizer"]


@pytest.mark.parametrize("rules", ["identity", "nfkc"])
def test_whitespace_is_added_to_a_character_map_that_lacks_it(rules):
    write("t5", with_json=False)
    Path("hf/spiece.model").write_bytes(unigram_pieces("t5", normalization_rule_name=rules))
    ferry.convert("hf", OUT)
    ferry.convert(OUT, "back/")
    original, back = (sentencepiece.SentencePieceProcessor(f"{folder}/spiece.model") for folder in ("hf", "back"))
    others = "".join(chr(c) for c in range(0x21, 0x3400) if not chr(c).isspace()) + "e\u0301"
    assert back.normalize(others) == original.normalize(others)
    assert back.normalize("a\tb\nc\x85d\u1680e\u2028f\u3000g") == "▁a▁b▁c▁d▁e▁f▁g"


def test_a_unigram_model_beside_a_decoder():
    write_folder(tokenizer="llama.model")
    edit_json(SETTINGS, tokenizer_class="LlamaTokenizer")
    Path("hf/tokenizer.model").write_bytes(unigram_pieces("llama", remove_extra_whitespaces=False))
    keys = converted()
    assert (keys["model"], keys["add_bos_token"], keys["add_eos_token"]) == ("t5", True, False)
    ferry.convert(OUT, "back/")
    texts = [TEXTS[0], *TEXTS[2:], " a"]  # SentencePiece's rounding breaks a tie in TEXTS[1] in its own way.
    assert vocabularies.token_ids(Path("back"), texts) == vocabularies.token_ids(Path("hf"), texts)
    assert read_json("back/tokenizer_config.json")["tokenizer_class"] == GENERIC  # Llama's class would build BPE.


def test_the_spelling_of_wordpieces():
    write("wordpiece", with_json=False, additional_special_tokens=["[unused0]"])
    odd = ["##", "###", "####", "▁", "##▁", "▁x", "##▁x", "[unused1]", "twice", "", "twice"]
    lines = [*vocabularies.wordpieces()[:500], *odd]
    LINES.write_text("\n".join(lines))
    keys = converted()
    spelled = ["▁##", "#", "##", "▁▁", "##▁", "▁▁x", "##▁x", "▁[unused1]", "[PAD508]", "[PAD509]", "▁twice", "[PAD511]"]
    assert keys["tokens"][500:512] == spelled
    assert (keys["tokens"][4:6], keys["token_type"][4:6]) == (["[MASK]", "[unused0]"], [Type.CONTROL] * 2)
    ferry.convert(OUT, "back/")
    assert Path("back/vocab.txt").read_text().splitlines() == [*lines[:508], "[PAD508]", "[PAD509]", "twice"]


def test_berts_gguf_from_an_older_converter():
    """It has a key for [CLS], no flags, a stale BOS and EOS, and no mark before a token in brackets."""
    write("wordpiece")
    tokens = [text.replace("▁[unused", "[unused") for text in converted()["tokens"]]
    edits = {"tokens": tokens, "bos_token_id": 0, "eos_token_id": 0, "cls_token_id": 2}
    ferry.convert("hf", OUT, metadata=NO_PIPELINE | {f"tokenizer.ggml.{key}": value for key, value in edits.items()})
    OUT.write_bytes(OUT.read_bytes().replace(b"ggml.add_", b"ggml.not_").replace(b"ggml.norm", b"ggml.none"))
    ferry.convert(OUT, "back/")
    assert Path("back/vocab.txt").read_text() == LINES.read_text()
    ours, theirs = (Tokenizer.from_file(f"{folder}/tokenizer.json").encode(*TEXTS[:2]) for folder in ("back", "hf"))
    assert (ours.ids, ours.type_ids) == (theirs.ids, theirs.type_ids)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", " \t\n").encode(),
        lambda text: (text + "\n" * 50).encode(),
        lambda text: text.rstrip().encode(),
    ],
)
def test_vocab_txt_as_editors_save_it(save):
    write("wordpiece", with_json=False)
    expected = converted()
    LINES.write_bytes(save(LINES.read_text()))
    assert converted() == expected


@pytest.mark.parametrize(
    ("save", "words"),
    [
        (lambda lines: b"", "vocab.txt: the vocabulary is empty"),
        (lambda lines: lines + b"caf\xe9\n", "line 601 is not UTF-8"),
        (lambda lines: lines.replace(b"\n", b"\r"), "line 1 has a carriage return"),
        (lambda lines: lines + b"x\n" * 9, "609 tokens, and the embedding only 608 rows"),
        (lambda lines: lines.replace(b"[UNK]", b"[unk]"), "lacks its unk_token"),
        (lambda lines: lines.replace(b"[CLS]", b"[cls]"), 'lacks its cls_token, "[CLS]"'),
        (lambda lines: lines.replace(b"[SEP]", b"[sep]"), '"[SEP]"'),
    ],
)
def test_a_damaged_vocab_txt(save, words):
    write("wordpiece", with_json=False)
    LINES.write_bytes(save(LINES.read_bytes()))
    assert words in refusal()


def test_a_short_vocab_txt_gets_a_warning():
    write("wordpiece", with_json=False)
    LINES.write_text("\n".join(vocabularies.wordpieces()[:200]))
    assert "ends after 200 of the model's 608 tokens" in run("convert", "hf", OUT).stderr


@pytest.mark.parametrize("with_json", [True, False])
@pytest.mark.parametrize("setting", ["do_lower_case", "strip_accents", "tokenize_chinese_chars"])
def test_berts_settings_that_llama_cpp_lacks(with_json, setting):
    write("wordpiece", with_json=with_json, **{setting: False})
    assert setting in inexact_cause("hf", OUT)
    keys = read_keys(OUT)
    assert keys["tokenizer.ggml.normalizer.lowercase"] == (setting != "do_lower_case")
    assert keys["tokenizer.ggml.normalizer.strip_accents"] == (setting == "tokenize_chinese_chars")
    ferry.convert(OUT, "back/")
    assert read_json("back/tokenizer_config.json")[setting] is False


def test_berts_class_overrides_tokenizer_json():
    write("wordpiece", do_basic_tokenize=False, never_split=["a-b"])
    edit_json(JSON, normalizer=read_json(JSON)["normalizer"] | {"lowercase": False}, post_processor=None)
    assert converted()["normalizer.lowercase"]
    OUT.unlink()
    edit_json(SETTINGS, tokenizer_class=GENERIC)
    assert "cls_token" in inexact_cause("hf", OUT)


def test_added_wordpieces():
    write("wordpiece")
    tokenizer = Tokenizer.from_file(str(JSON))
    tokenizer.add_tokens(["[E1]", "新冠", "🦀"])
    tokenizer.save(str(JSON))
    assert converted()["tokens"][600:603] == ["[E1]", "新冠", "🦀"]
    OUT.unlink()
    tokenizer.add_tokens(["covid"])
    tokenizer.save(str(JSON))
    assert 'inside other words: "covid"' in inexact_cause("hf", OUT)
    assert read_keys(OUT)["tokenizer.ggml.tokens"][603] == "▁covid"
    ferry.convert(OUT, "back/")
    assert vocabularies.token_ids(Path("back"), ["aCOVID [e1]"]) == vocabularies.token_ids(Path("hf"), ["aCOVID [e1]"])


BERT_NORMALIZER = {"type": "BertNormalizer", "lowercase": True}
METASPACE = {"type": "Metaspace", "replacement": "▁"}
SQUEEZE = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}


@pytest.mark.parametrize(
    ("kind", "stages", "word"),
    [
        ("wordpiece", {"normalizer": BERT_NORMALIZER | {"lowercase": False}}, "do_lower_case"),
        ("wordpiece", {"normalizer": BERT_NORMALIZER | {"clean_text": False}}, "clean_text"),
        ("wordpiece", {"normalizer": sequence({"type": "NFKC"}, BERT_NORMALIZER)}, "nfkc"),
        ("wordpiece", {"pre_tokenizer": {"type": "Whitespace"}}, "whitespace"),
        ("wordpiece", {"pre_tokenizer": None}, "no pre_tokenizer"),
        ("t5", {"normalizer": {"type": "NFKC"}}, "nfkc"),
        ("t5", {"normalizer": {"type": "Lowercase"}}, "lowercase"),
        ("t5", {"normalizer": {"type": "Strip"}, "pre_tokenizer": METASPACE}, "strip"),
        ("t5", {"normalizer": SQUEEZE, "pre_tokenizer": METASPACE | {"prepend_scheme": "never"}}, "add_prefix_space"),
        ("t5", {"pre_tokenizer": None}, "no Metaspace"),
        ("roberta", {"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": True}}, "add_prefix_space"),
    ],
)
def test_stages_that_llama_cpp_lacks(kind, stages, word):
    write(kind, tokenizer_class=GENERIC)
    edit_json(JSON, **stages)
    assert word in inexact_cause("hf", OUT)


@pytest.mark.parametrize(
    ("normalizer", "squeezes"),
    [
        (None, False),
        (SQUEEZE, True),
        (sequence({"type": "Strip", "strip_right": True}, SQUEEZE | {"content": "▁"}), True),
        ({"type": "Precompiled", "precompiled_charsmap": None}, False),
    ],
)
def test_unigrams_spaces_follow_its_stages(normalizer, squeezes):
    write("t5", tokenizer_class=GENERIC)
    edit_json(JSON, normalizer=normalizer, pre_tokenizer=METASPACE)
    keys = converted()
    assert (keys["add_space_prefix"], keys["remove_extra_whitespaces"]) == (True, squeezes)
    assert "precompiled_charsmap" not in keys


@pytest.mark.parametrize(
    ("kind", "settings", "word"),
    [
        ("wordpiece", {"tokenizer_class": "BertJapaneseTokenizer"}, "BertJapaneseTokenizer"),
        ("t5", {"tokenizer_class": "AlbertTokenizer"}, "AlbertTokenizer"),
        ("xlm-roberta", {"tokenizer_class": "CamembertTokenizer"}, "CamembertTokenizer"),
        ("xlm-roberta", {"add_prefix_space": False}, "add_prefix_space"),
        ("roberta", {"add_prefix_space": True}, "add_prefix_space"),
    ],
)
def test_classes_and_settings_that_llama_cpp_lacks(kind, settings, word):
    write(kind, with_json=False, **settings)
    assert word in inexact_cause("hf", OUT)


def test_an_unusual_pair_comes_back():
    write("wordpiece", tokenizer_class=GENERIC)
    template = read_json(JSON)["post_processor"]
    edit_json(JSON, post_processor=template | {"pair": template["pair"][:2] + template["pair"][3:]})
    converted()
    ferry.convert(OUT, "back/")
    assert read_json("back/tokenizer.json")["post_processor"] == read_json(JSON)["post_processor"]


@pytest.mark.parametrize(
    ("kind", "model", "words"),
    [
        ("t5", {"vocab": {"a": 0}}, "a list of texts and scores"),
        ("t5", {"vocab": []}, "empty"),
        ("t5", {"vocab": [["a", 0], ["b"]]}, "token 1 is not"),
        ("t5", {"vocab": [["a", 0, 0, 0, 0]]}, "token 0 is not"),
        ("t5", {"vocab": [[0, "a"]]}, "token 0 is not"),
        ("t5", {"vocab": [["a", 1e300]]}, "token 0 is not"),
        ("t5", {"vocab": [[f"t{i}", -1] for i in range(700)]}, "only 608 rows"),
        ("t5", {"unk_id": 4_000_000_000}, "unk_id"),
        ("t5", {"unk_id": "x"}, "unk_id"),
        ("wordpiece", {"vocab": [["a", 0]]}, "vocab"),
        ("wordpiece", {"continuing_subword_prefix": "@@"}, "continuing_subword_prefix"),
        ("wordpiece", {"max_input_chars_per_word": -1}, "max_input_chars_per_word"),
        ("wordpiece", {"type": "WordLevel"}, "WordLevel"),
    ],
)
def test_a_damaged_model(kind, model, words):
    write(kind)
    edit_model(**model)
    assert words in refusal()


def trie(*units, size=1024, replacements=b"a\0"):
    return struct.pack("<257I", size, *units, *[0] * (256 - len(units))) + replacements


@pytest.mark.parametrize(
    "damaged",
    [
        b"\0",
        trie(size=0),
        trie(size=0xFFFF_FC00),
        trie(size=1000),
        trie(replacements=b"a"),
        trie(replacements=b"\xff\0"),
        trie(256 << 10),  # The root's children are outside.
        trie(0, 1 | 0x100 | 3 << 10, 1 << 31 | 2),  # A replacement is outside.
    ],
)
def test_a_damaged_character_map(damaged):
    write("t5")
    edit_json(JSON, normalizer={"type": "Precompiled", "precompiled_charsmap": base64.b64encode(trie()).decode()})
    converted()
    edit = f"tokenizer.ggml.precompiled_charsmap:u8[]={list(damaged)}"
    assert "precompiled_charsmap" in refusal(OUT, "back/", "--metadata", edit)
    edit_json(JSON, normalizer={"type": "Precompiled", "precompiled_charsmap": base64.b64encode(damaged).decode()})
    assert "precompiled_charsmap is damaged" in refusal()


@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.999])
def test_a_spiece_model_that_is_cut_short(share):
    write("t5", with_json=False)
    whole = unigram_pieces("t5")
    Path("hf/spiece.model").write_bytes(whole[: int(share * len(whole))])
    assert "spiece.model" in refusal()


def test_pieces_that_do_not_fit_the_embedding():
    write("t5", with_json=False, extra_ids=4_000_000_000)
    assert "extra_ids" in refusal()
    Path("hf/sentencepiece.bpe.model").write_bytes(unigram_pieces("xlm-roberta", vocab_size=608))
    edit_json(SETTINGS, tokenizer_class="XLMRobertaTokenizer")
    assert "609 tokens, and the embedding only 608 rows" in refusal()


def test_a_large_unigram_vocabulary_stays_small():
    write_folder(tokenizer="xlm-roberta", vocab_size=250_002, hidden_size=2, head_dim=2, tie_word_embeddings=True)
    vocabulary = read_json(JSON)["model"]["vocab"]
    edit_model(vocab=vocabulary + [[f"▁слово{i}", -9 - i / 77_777] for i in range(250_002 - len(vocabulary))])
    assert peak_memory("convert", "hf", OUT) < 96 << 20
    assert peak_memory("convert", OUT, "back/") < 96 << 20
