"""The text that calibration reads from files or samples from a model."""

import collections
import functools
import itertools
import json
import os
import random
import re
import tempfile
import threading
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import tensorferry as ferry
from judges import llama_cpp, tiny_models, vocabularies
from judges.programs import convert
from tensorferry._calibration import openings, sampling, text_files
from tensorferry._calibration.text import read_sequences, text_of

CPU = torch.device("cpu")


@functools.cache
def tokenizer_of(kind="gpt-2", template=vocabularies.TEMPLATE):
    with tempfile.TemporaryDirectory() as folder:
        vocabularies.write_tokenizer(Path(folder), kind)
        return transformers.AutoTokenizer.from_pretrained(folder, chat_template=template)


def lines(count, mark="a"):
    """Returns lines that tell their file and their number, and do not repeat."""
    rng = random.Random(mark)
    words = re.findall("[a-z]+", " ".join(vocabularies.CORPUS[:500]))
    return [f"@{mark}{number}; é你 {' '.join(rng.choices(words, k=8))}" for number in range(count)]


def write(name, texts):
    """Writes the texts as lines or as records, as the name's suffix says."""
    records = [{"text": text} for text in texts]
    forms = {
        ".txt": lambda: "\n".join(texts),
        ".jsonl": lambda: "\n".join(json.dumps(record, ensure_ascii=False) for record in records),
        ".json": lambda: json.dumps(records, indent=1, ensure_ascii=False),
    }
    Path(name).write_text(forms[Path(name).suffix](), "utf-8")
    return name


def read(*paths, tokenizer=None, tokens=4096, context=128, seed=0):
    return read_sequences(paths, tokenizer or tokenizer_of(), tokens=tokens, least=2048, context=context, seed=seed)


def numbers_in(sequences, mark="a"):
    return [
        int(number) for row in tokenizer_of().batch_decode(sequences) for number in re.findall(f"@{mark}(\\d+);", row)
    ]


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.json"])
def test_excerpts_cover_a_long_file_without_overlap(name):
    sequences = read(write(name, lines(8000)))
    assert (sequences.shape, sequences.dtype) == ((32, 128), torch.int64)
    numbers = numbers_in(sequences)
    assert len(set(numbers)) == len(numbers)
    assert {number // 500 for number in numbers} == set(range(16))
    assert torch.equal(read(name), sequences)
    assert not torch.equal(read(name, seed=1), sequences)


def test_excerpts_cover_a_record_that_is_a_whole_book():
    numbers = numbers_in(read(write("a.jsonl", ["\n".join(lines(8000))])))
    assert {number // 500 for number in numbers} == set(range(16))


def test_only_the_excerpts_are_tokenized(monkeypatch):
    lengths, tokenize = [], type(tokenizer_of()).__call__

    def counted(self, text, **options):
        lengths.append(len(text))
        return tokenize(self, text, **options)

    monkeypatch.setattr(type(tokenizer_of()), "__call__", counted)
    read(write("a.txt", lines(30000)))
    assert 4096 < sum(lengths) < 10 * 4096


def test_files_get_equal_shares_and_a_short_one_is_used_whole():
    sequences = read(write("a.txt", lines(9000)), write("b.jsonl", lines(300, "b")), write("c.txt", lines(10, "c")))
    assert len(sequences) == 32
    rows = [sum(bool(numbers_in(row[None], mark)) for row in sequences) for mark in "ab"]
    assert min(rows) >= 13
    assert len(set(numbers_in(sequences.reshape(1, -1), "c"))) >= 9  # A seam may cut one number.


def test_many_tiny_files_add_up():
    assert len(read(*(write(f"{index}.txt", [line]) for index, line in enumerate(lines(400))))) == 32


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.json"])
def test_a_file_with_fewer_tokens_than_wanted_is_used_whole(name):
    sequences = read(write(name, lines(100)), tokens=100_000)
    gap = "\n" if name == "a.txt" else "\n\n"
    assert text_of(sequences, tokenizer_of()).startswith(gap.join(lines(100)))
    assert sequences.numel() < len(tokenizer_of()(gap.join(lines(100)) + gap).input_ids) + 128


@given(st.lists(st.text("ab é你🙂\n", max_size=400), max_size=5), st.lists(st.floats(0, 1), max_size=9))
@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.json"])
def test_the_texts_of_adjoining_ranges_adjoin(name, texts, places):
    file = text_files.open_text(write(name, texts), None, Path())
    edges = [0, *sorted(int(place * file.size) for place in places), file.size]
    expected = "\n".join(texts) if name == "a.txt" else "".join(f"{text}\n\n" for text in texts if text)
    assert "".join(file.text(*pair) for pair in itertools.pairwise(edges)) == expected


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.json"])
def test_files_from_windows_read_alike(name):
    expected = read(write(name, lines(100)), tokens=100_000)
    Path(name).write_text(Path(name).read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert torch.equal(read(name, tokens=100_000), expected)


def test_a_list_of_records_may_be_named_jsonl():
    expected = read(write("a.json", lines(500)))
    assert torch.equal(read(Path("a.json").rename("a.jsonl")), expected)


def test_records_are_recognized_in_a_pipe():
    data = Path(write("a.jsonl", lines(500))).read_bytes()
    os.mkfifo("pipe")
    writer = threading.Thread(target=Path("pipe").write_bytes, args=[data])
    writer.start()
    assert torch.equal(read("pipe"), read("a.jsonl"))
    writer.join()


USER, REPLY = {"role": "user", "content": "Q\n\nI"}, {"role": "assistant", "content": "A"}
CHATS = [
    {"messages": [USER, REPLY]},
    [USER, REPLY],
    {"messages": [USER | {"content": [{"type": "image"}, {"type": "text", "text": "Q\n\nI"}]}, REPLY], "text": None},
    {"conversations": [{"from": "human", "value": "Q\n\nI"}, {"from": "gpt", "value": "A"}]},
    {"prompt": "Q\n\nI", "completion": "A"},
    {"prompt": [USER], "completion": [REPLY]},
    {"prompt": "Q\n\nI", "chosen": [USER, REPLY]},
    {"instruction": "Q", "input": "I", "output": "A", "text": "The same in Alpaca's own template."},
    {"instruction": "Q\n\nI", "input": "", "output": "A"},
]


@pytest.mark.parametrize("record", CHATS)
def test_chats_go_through_the_template_or_else_become_transcripts(record):
    Path("a.jsonl").write_text(json.dumps(record))

    def text(template):
        file = text_files.open_text("a.jsonl", tokenizer_of("llama-bpe", template), Path())
        return file.text(0, file.size)

    templated = "<|im_start|>user\nQ\n\nI<|im_end|>\n<|im_start|>assistant\nA<|im_end|>\n"
    assert text(vocabularies.TEMPLATE) == text("{{ bos_token }}" + vocabularies.TEMPLATE) == templated
    assert text("") == text("{{ raise_exception('no') }}") == "User: Q\n\nI\n\nAssistant: A\n\n"


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.txt", b"one\ntwo\ncaf\xe9\n", "line 3: this is not UTF-8"),
        ("a.txt", b"\xef\xbb\xbfone\n\xff", "line 2: this is not UTF-8"),
        ("a.txt", "one".encode("utf-16-le"), "line 1: a zero byte shows that this is not UTF-8"),
        ("a.jsonl", b'{"text": "a"}\n\n{"text": "b\n', "line 3: this is not JSON"),
        ("a.jsonl", b'{"text": "a"}\n{"body": "b"}\n', 'line 2: a record needs "text".*has \\["body"\\]'),
        ("a.jsonl", b'{"text": 5}\n', "line 1: a record's text must be a string"),
        ("a.jsonl", b'{"messages": [{"who": "me"}]}\n', "line 1: each message of a chat needs"),
        ("a.jsonl", b"7\n", "line 1: a record must be"),
        ("a.json", b'[\n"a",\n{"text" "b"}]', "line 3: this is not JSON"),
        ("a.json", b'[\n"a",\n"b"', "line 3: the file ends inside its list"),
        pytest.param("a.json", b"[" * 100_000, "line 1", id="nested"),
        pytest.param("a.json", b"[" + b'"abc",\n' * 30_000 + b"oops" + b" " * 99_999, "line 30001: this", id="late"),
    ],
)
def test_bad_input_is_refused_with_its_file_and_line(name, data, message):
    Path(name).write_bytes(data)
    with pytest.raises(ferry.FormatError, match=f"^{name}: {message}"):
        read(write("good.txt", lines(500)), name)


@pytest.mark.parametrize(
    ("texts", "message"),
    [([], "holds 0 tokens"), (lines(20), r"holds \d+ tokens.*needs 2,048"), (lines(3) * 3000, "over and over")],
)
def test_too_little_text_is_refused(texts, message):
    with pytest.raises(ferry.Error, match=f"too little text: a.txt.*{message}.*leave out --text"):
        read(write("a.txt", texts))


@pytest.mark.parametrize("kind", ["gpt-2", "llama-bpe", "llama.model", "gemma.json"])
def test_llama_cpp_finds_the_same_sequences_in_the_saved_text(kind):
    tiny_models.write_model("Llama", kind, {})
    tokenizer = transformers.AutoTokenizer.from_pretrained("hf")
    sequences = read(write("a.txt", lines(2000)), tokenizer=tokenizer, tokens=1024)
    theirs = llama_cpp.token_ids(convert("hf", Path("model.gguf")), text_of(sequences, tokenizer))
    bos = tokenizer.bos_token_id
    assert (sequences == bos).sum() == (sequences[:, 0] == bos).sum() == theirs.count(bos)
    lost = collections.Counter(sequences.flatten().tolist()) - collections.Counter(theirs)
    assert lost.total() < 30
    assert abs(len(theirs) - 1024) < 30


# Sampling

FAMILIES = {
    "Llama": {},
    "Mistral": {"sliding_window": 8},
    "Gemma2": {"sliding_window": 100, "head_dim": 16},
    "Mamba": {},
    "Lfm2": {"layer_types": ["conv", "full_attention"]},
    "Qwen3Next": {"layer_types": ["linear_attention", "full_attention"], "mlp_only_layers": [0, 1], "head_dim": 16}
    | {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2},
    "DeepseekV3": {"num_key_value_heads": 4, "q_lora_rank": 16, "kv_lora_rank": 16},
}


def model_of(family="Llama"):
    return tiny_models.random_model(f"{family}ForCausalLM", tiny_models.SIZES | FAMILIES[family])


def sample(model, kind="gpt-2", tokens=512, context=64, seed=0, on_progress=lambda done, total: None):
    options = {"tokens": tokens, "context": context, "seed": seed, "device": CPU, "on_progress": on_progress}
    return sampling.sample_sequences(model, tokenizer_of(kind), **options)


def with_logits(model, logits):
    model.lm_head.register_forward_hook(lambda _, __, output: logits.expand_as(output))
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_decoding_step_by_step_gives_the_logits_of_a_whole_pass(family):
    model = model_of(family)
    tokens = torch.randint(600, (3, 20))
    decoder = sampling._Decoder(model, CPU, 20)
    stepped = torch.stack([decoder.logits(column.tolist()) for column in tokens.T], 1)
    torch.testing.assert_close(stepped, model(tokens).logits, atol=2e-3, rtol=0)
    assert sample(model, tokens=64, context=16).shape == (4, 16)


def test_sampling_depends_on_the_seed_and_not_on_the_batches(monkeypatch):
    model = model_of().double()
    sequences = sample(model)
    assert not torch.equal(sample(model, seed=1), sequences)
    rows = []
    model.lm_head.register_forward_hook(lambda _, __, output: rows.append(len(output)))
    monkeypatch.setattr(sampling, "_LEAST_CACHE_BUDGET", 5 * 64 * (2 * 2 * 32 * 8))  # This holds five rows.
    assert torch.equal(sample(model), sequences)
    assert max(rows) == 4  # The eight pieces make two equal batches.


def test_the_budget_also_bounds_a_cache_that_is_not_reserved(monkeypatch):
    monkeypatch.setattr(sampling, "_LEAST_CACHE_BUDGET", 1 << 20)
    model = tiny_models.random_model("MistralForCausalLM", tiny_models.SIZES | {"sliding_window": 256})
    assert sampling._most_rows(model, CPU, 256) in (7, 8)  # A row takes 128 KiB.


@pytest.mark.parametrize(("kind", "has_bos"), [("gpt-2", False), ("llama-bpe", True)])
def test_sequences_are_joined_from_pieces_and_progress_reaches_its_total(kind, has_bos):
    progress = []
    sequences = sample(model_of(), kind, tokens=1000, context=301, on_progress=lambda *pair: progress.append(pair))
    assert (sequences.shape, sequences.dtype) == ((3, 301), torch.int64)
    assert sequences.max() < vocabularies.SIZE  # The model has more rows than the tokenizer has tokens.
    assert (sequences[:, 0] == tokenizer_of(kind).bos_token_id).tolist() == [has_bos] * 3
    assert progress == sorted(progress)
    assert progress[-1] == (903, 903)
    text = text_of(sequences, tokenizer_of(kind))
    assert "<|im_start|>user\n" in text
    assert sum(opening[:25] in text for each in openings.OPENINGS.values() for opening in each) >= 6


def test_tokens_are_drawn_with_the_models_probabilities():
    chances = {3: 0.5, 255: 0.2, 256: 0.2, 599: 0.1}
    logits = torch.full((600,), -20.0)
    logits[list(chances)] = torch.tensor(list(chances.values())).log()
    counts = collections.Counter(
        sampling._draw(logits.expand(4000, -1), [sampling._Piece([], None, seed) for seed in range(4000)])
    )
    assert {token: count / 4000 for token, count in counts.items()} == pytest.approx(chances, abs=0.025)


def test_a_tokenizer_may_lack_letters():
    digits = tokenizers.Tokenizer(tokenizers.models.BPE({str(digit): digit for digit in range(10)}, []))
    Path("a.txt").write_text("".join(random.Random(0).choices("0123456789", k=5000)))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=digits, bos_token="<s>")
    assert read("a.txt", tokenizer=tokenizer).shape == (32, 128)


def test_a_model_that_loops_is_made_to_go_on():
    sequences = sample(with_logits(model_of(), -100.0 * torch.arange(-300, 308).abs()), context=128)
    assert max(len(list(run)) for row in sequences.tolist() for _, run in itertools.groupby(row)) < 12


def test_another_opening_follows_the_end_of_a_text():
    logits = torch.zeros(608)
    logits[tokenizer_of().eos_token_id] = 100
    texts = (
        tokenizer_of().decode(sample(with_logits(model_of(), logits), tokens=256, context=256)[0]).split("<|im_end|>")
    )
    assert len(texts) > 3
    assert all(any(opening.startswith(text) for opening in openings.OPENINGS[openings.Kind.CODE]) for text in texts)


def test_a_model_that_predicts_nan_is_refused():
    with pytest.raises(ferry.Error, match="not finite"):
        sample(with_logits(model_of(), torch.full((608,), torch.nan)))


def test_every_prefix_of_the_kinds_is_balanced():
    kinds = list(itertools.islice(openings.balanced_kinds(), 200))
    for count, (kind, percent) in itertools.product(range(200), openings._PERCENT.items()):
        assert abs(kinds[:count].count(kind) - count * percent / 100) < 1
