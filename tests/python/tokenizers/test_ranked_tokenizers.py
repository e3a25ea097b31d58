"""tekken.json and tiktoken's files, which rank their tokens and list no merges."""

import itertools
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer

import tensorferry as ferry
from judges import vocabularies
from judges.folders import edit_json, inexact_cause, write_folder
from judges.gguf_files import read_keys
from judges.programs import error_of, peak_memory
from judges.vocabularies import tekken_file, tiktoken_file

OUT = Path("model.gguf")
RANKS = vocabularies.ranks_of(vocabularies.byte_level("tekken"))
LINES = tiktoken_file(RANKS).splitlines()
META, TEKKEN = Path("hf/tokenizer.model"), Path("hf/tekken.json")
pytestmark = pytest.mark.filterwarnings("error::tensorferry.ConversionWarning")


def converted(**options):
    ferry.convert("hf", OUT, **options)
    return {key.removeprefix("tokenizer.").removeprefix("ggml."): value for key, value in read_keys(OUT).items()}


def write_meta(ranks=RANKS, family="llama", **changes):
    write_folder(family, tokenizer="none", **{"vocab_size": len(ranks) + 256} | changes)
    META.write_text(tiktoken_file(ranks))


def write_tekken(**changes):
    write_folder(tokenizer="none")
    TEKKEN.write_text(json.dumps(tekken_file(RANKS) | changes, indent=1))


def by_ranks(word, ranks):
    """tiktoken's algorithm: take a whole word, or else keep joining the leftmost pair that has the lowest rank."""
    parts = [word] if word in ranks else [bytes([byte]) for byte in word]
    while pairs := [(ranks.index(a + b), i) for i, (a, b) in enumerate(itertools.pairwise(parts)) if a + b in ranks]:
        i = min(pairs)[1]
        parts[i : i + 2] = [parts[i] + parts[i + 1]]
    return [ranks.index(part) for part in parts]


def test_the_merges_give_tiktokens_result_for_any_ranks():
    write_meta(RANKS[:286])

    @given(st.lists(st.text("ab", min_size=2, max_size=5), min_size=30, max_size=30, unique=True), st.data())
    def check(tokens, data):
        ranks = RANKS[:256] + [token.encode() for token in tokens]
        META.write_text(tiktoken_file(ranks))
        shutil.rmtree("back", ignore_errors=True)
        ferry.convert("hf", OUT)
        ferry.convert(OUT, "back/")
        back = Tokenizer.from_file("back/tokenizer.json")
        for word in data.draw(st.lists(st.text("ab", min_size=1, max_size=14), min_size=10, max_size=10)):
            assert back.encode(word, add_special_tokens=False).ids == by_ranks(word.encode(), ranks)

    check()


@pytest.mark.parametrize("path", [META, TEKKEN])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"\n{text}\n\n".encode(),
        lambda text: text.strip().replace(" ", "\t").encode() if text[0] != "{" else text.encode(),
    ],
    ids=["crlf", "bom", "utf-16", "empty lines", "tabs"],
)
def test_a_file_that_an_editor_saved(path, change):
    write_meta() if path == META else write_tekken()
    expected = converted()
    path.write_bytes(change(path.read_text()))
    assert converted() == expected


def test_lines_may_be_in_any_order():
    write_meta()
    expected = converted()
    META.write_text("\n".join(LINES[::-1]))
    assert converted() == expected


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([], "not a SentencePiece model or a tiktoken file"),
        (["version https://git-lfs.github.com/spec/v1", "oid sha256:" + "0" * 64, "size 9"], "LFS"),
        ([*LINES[:300], "YW"], "line 301 is not a token"),
        ([*LINES[:300], "Y?== 300"], "line 301"),
        ([*LINES[:300], "==== 300"], "line 301"),
        ([*LINES[:300], "YWJj -1"], "line 301"),
        ([*LINES[:300], "YWJj 99999999999999999999"], "line 301"),
        ([*LINES[:300], "YWJj 4294967295"], "has the rank 4294967295"),
        ([*LINES[:300], "YWJj 7"], "two tokens have the rank 7"),
        ([*LINES[:300], "YQ== 300"], 'the token "a" has two ranks'),
        ([*LINES[:300], "YWFh" * 1000 + " 300"], "longer than"),
        (LINES[:255], "no token for the byte 0xff"),
        (LINES[:300], "is this the model's own tokenizer?"),
    ],
)
def test_a_damaged_tiktoken_file(lines, cause):
    write_meta()
    META.write_text("\n".join(lines))
    assert cause in error_of("convert", "hf", OUT)


@pytest.mark.parametrize("size", [len(RANKS) - 1, len(RANKS) + 9])
def test_an_embedding_without_rows_for_the_ranks_or_the_stops(size):
    write_meta(vocab_size=size)
    assert "is this the model's own tokenizer?" in error_of("convert", "hf", OUT, "--allow-inexact")


def test_tokenizer_config_renames_metas_tokens():
    write_meta()
    added = {len(RANKS) + 2: {"content": "<|im_end|>", "special": True}}
    edit_json("hf/tokenizer_config.json", added_tokens_decoder=added, eos_token="<|im_end|>", chat_template="mine")
    keys = converted()
    assert keys["tokens"][len(RANKS) :][:3] == ["<|begin_of_text|>", "<|end_of_text|>", "<|im_end|>"]
    assert (keys["eos_token_id"], keys["chat_template"]) == (len(RANKS) + 2, "mine")


def test_an_unknown_publishers_pattern_has_to_be_named():
    write_meta(family="qwen2")
    META.rename("hf/tiktoken.model")
    edit_json("hf/added_tokens.json", **{"<|im_end|>": len(RANKS)})
    edit_json("hf/tokenizer_config.json", eos_token="<|im_end|>")
    assert "--metadata tokenizer.ggml.pre=NAME" in error_of("convert", "hf", OUT)
    assert converted(metadata={"tokenizer.ggml.pre": "qwen2"})["eos_token_id"] == len(RANKS)
    edit_json("hf/tokenizer_config.json", auto_map={"AutoTokenizer": ["mine.TikTokenTokenizer", None]})
    assert "own code" in inexact_cause("hf", "other.gguf", "--metadata", "tokenizer.ggml.pre=qwen2")


def test_llama_cpp_may_miss_only_a_few_of_kimis_tokens():
    unreachable = [bytes([1, 2, byte]) for byte in range(30)]
    write_meta(RANKS + unreachable[:2])
    edit_json("hf/tokenizer_config.json", tokenizer_class="TikTokenTokenizer")
    edit_json("hf/added_tokens.json", **{"[BOS]": len(RANKS) + 40, "[EOS]": len(RANKS) + 41})
    assert converted()["pre"] == "kimi-k2"
    META.write_text(tiktoken_file(RANKS + unreachable))
    assert "ignore_merges" in inexact_cause("hf", "other.gguf")


@pytest.mark.parametrize(("lost", "key"), [(1, "added_tokens_decoder"), (100, "unused")])
def test_kimis_file_is_cut_short(lost, key):
    write_meta(RANKS[:-lost], vocab_size=len(RANKS) + 256)
    added = {len(RANKS): {"content": "[BOS]"}, len(RANKS) + 1: {"content": "[EOS]"}}
    edit_json("hf/tokenizer_config.json", tokenizer_class="TikTokenTokenizer", **{key: added})
    assert "is the file whole?" in inexact_cause("hf", OUT)


def test_an_unknown_version_of_tekken_has_no_chat_template():
    special = [{"rank": i, "token_str": text} for i, text in enumerate(["<unk>", "<s>", "</s>", "[INST]"])]
    write_tekken(**tekken_file(RANKS, version="v15"), special_tokens=special)
    with pytest.warns(ferry.ConversionWarning, match='"v15" is unknown, so there is no chat template'):
        assert "chat_template" not in converted()
    Path("hf/chat_template.jinja").write_text("mine")
    assert converted()["chat_template"] == "mine"


def test_a_long_name_that_repeats_phi3():
    write_tekken()
    Path("hf/README.md").write_text(f"---\nmodel_name: {'phi3Phi-3' * 20_000}\n---\n")
    assert converted()["general.name"] == "phi 3Phi 3" * 20_000


def test_tekkens_ids():
    write_tekken()
    keys = converted()
    assert keys["tokens"][:4] + keys["tokens"][19:21] == ["<unk>", "<s>", "</s>", "[INST]", "[TOOL_CONTENT]", "Ā"]
    assert (keys["token_type"][19:21], keys["tokens"][600]) == ([3, 1], "[PAD600]")
    assert [keys[f"{role}_token_id"] for role in ("unknown", "bos", "eos", "padding")] == [0, 1, 2, 11]
    assert (keys["pre"], keys["add_bos_token"]) == ("tekken", True)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"default_vocab_size": None}, "default_vocab_size"),
        ({"default_vocab_size": "many"}, "default_vocab_size"),
        ({"default_vocab_size": 2_000_000_000}, '"config" asks for'),
        ({"default_vocab_size": 610}, "is this the model's own tokenizer?"),
        ({"default_vocab_size": 20}, "no token for the byte"),
        ({"default_num_special_tokens": 601}, "default_num_special_tokens"),
        ({"default_num_special_tokens": -1}, "default_num_special_tokens"),
        ({"default_vocab_size": 2_000_000_300, "default_num_special_tokens": 2_000_000_000}, "own tokenizer?"),
        ({"default_vocab_size": 500, "default_num_special_tokens": 0}, '"</s>", is not in the vocabulary'),
        ({"pattern": r"\w+"}, "--metadata tokenizer.ggml.pre=NAME"),
        ({"version": "v11"}, "special_tokens"),
    ],
)
def test_a_bad_tekken_config(changes, cause):
    write_tekken(config=tekken_file(RANKS)["config"] | changes)
    assert cause in error_of("convert", "hf", OUT)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"config": None}, "default_vocab_size"),
        ({"vocab": 3}, '"config" asks for'),
        ({"vocab": [3]}, "entry 0"),
        ({"vocab": [{"rank": 0, "token_bytes": "!"}]}, "entry 0"),
        ({"special_tokens": [{"rank": 20, "token_str": "<x>"}]}, "rank"),
        ({"special_tokens": [{"rank": 0}]}, "token_str"),
        ({"special_tokens": ["<s>"]}, "rank"),
    ],
)
def test_a_bad_tekken_file(changes, cause):
    write_tekken(**changes)
    assert cause in error_of("convert", "hf", OUT)


@pytest.mark.parametrize("sign", ["tekken.json", "fix_mistral_regex"])
def test_mistrals_wrong_pattern_in_tokenizer_json(sign):
    write_folder("mistral", sliding_window=None)
    edit_json(TEKKEN) if sign == "tekken.json" else edit_json("hf/tokenizer_config.json", fix_mistral_regex=True)
    assert converted()["pre"] == "tekken"
    ferry.convert(OUT, "back/")
    words = Tokenizer.from_file("back/tokenizer.json").pre_tokenizer.pre_tokenize_str("camelCase12")
    assert [word for word, _ in words] == ["camel", "Case", "1", "2"]


def test_a_large_file_of_ranks_stays_small():
    words = (bytes(letters) for size in range(2, 6) for letters in itertools.product(b"etaoinshrdlu", repeat=size))
    write_meta([*RANKS[:256], *itertools.islice(words, 200_000)], hidden_size=32)
    assert peak_memory("convert", "hf", OUT) < 128 << 20
