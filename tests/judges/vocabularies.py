"""Small tokenizers of each kind, trained by their own libraries, and the texts to try them on."""

import argparse
import base64
import inspect
import io
import json
import re
import tempfile
import unicodedata
from collections import Counter
from functools import cache
from pathlib import Path

import sentencepiece
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

TEXTS = [
    "The quick brown fox doesn't jump; it's 12345.678 o'clock, and WE'LL wait.",
    "def f(x):\n    return {'a': x[0] ** 2}  # 100%\n\n\tprint(f(1_000_000))\r\n",
    "Привет, мир! Γειά σου κόσμε. 你好，世界。こんにちは 안녕하세요 مرحبا नमस्ते",  # noqa: RUF001
    "🙂👍🏽 👨‍👩‍👧 naïve café ½ ⅷ",
    "a    b\n\n\n        c   ",
]
CORPUS = inspect.getsource(argparse).splitlines() + TEXTS * 20
SIZE = 600
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASES = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+ENDING|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*ENDING"
    r"|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n/]*"
)
_PATTERNS = {
    "llama-bpe": _WORDS.replace("DIGITS", r"\p{N}{1,3}"),
    "qwen2": _WORDS.replace("DIGITS", r"\p{N}"),
    "tekken": _CASES.replace("ENDING", "").replace("DIGITS", r"\p{N}"),
    "gpt-4o": _CASES.replace("ENDING", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?").replace("DIGITS", r"\p{N}{1,3}"),
}
SPLITTERS = [*_PATTERNS, "smollm", "gpt-2"]
DECODER_KINDS = [*SPLITTERS, "llama.model", "llama.json", "gemma.model", "gemma.json"]
ENCODER_KINDS = ["wordpiece", "xlm-roberta", "t5", "roberta", "modernbert"]
KINDS = [*DECODER_KINDS, *ENCODER_KINDS]
BERT_TOKENS = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
EXTRA_IDS = 4


def pre_tokenizer(splitter):
    steps = [pre_tokenizers.Digits(individual_digits=True)] if splitter == "smollm" else []
    if splitter in _PATTERNS:
        steps = [pre_tokenizers.Split(Regex(pattern_of(splitter)), "isolated")]
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=splitter not in _PATTERNS)
    return pre_tokenizers.Sequence([*steps, last]) if steps else last


@cache
def byte_level(splitter):
    """Returns the tokenizer.json of a byte-level BPE tokenizer. Its last five tokens are added tokens."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=splitter in ("llama-bpe", "tekken")))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizer(splitter), decoders.ByteLevel()
    if splitter == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=SIZE - 5, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_special_tokens(["<|begin|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["<tool>", "two words"])
    if splitter in ("llama-bpe", "tekken"):
        tokenizer.post_processor = processors.TemplateProcessing("<|begin|> $A", None, [("<|begin|>", SIZE - 5)])
    return tokenizer.to_str(pretty=True)


@cache
def pieces(family, **options):
    """Trains a SentencePiece model, and returns the bytes of its tokenizer.model."""
    model = io.BytesIO()
    if family == "gemma":
        options |= {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3, "bos_piece": "<bos>", "eos_piece": "<eos>"}
        options |= {"add_dummy_prefix": False, "user_defined_symbols": ["<start_of_turn>", "<end_of_turn>", "▁▁", "\n"]}
    usual = {"model_type": "bpe", "byte_fallback": True, "split_digits": True, "character_coverage": 0.998}
    usual |= {
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "minloglevel": 2,
        "vocab_size": SIZE,
    }
    train = sentencepiece.SentencePieceTrainer.train
    train(sentence_iterator=iter(CORPUS), model_writer=model, **usual | options)
    return model.getvalue()


def pieces_as_json(family):
    """Returns `pieces(family)` as tokenizer.json, with merges for scores. Ids are shuffled to hide the merge order."""
    model = sentencepiece.SentencePieceProcessor(model_proto=pieces(family))
    texts = [model.id_to_piece(i) for i in range(len(model))]
    known = set(texts)
    merges = [(t[:i], t[i:]) for t in texts for i in range(1, len(t)) if t[:i] in known and t[i:] in known]
    texts[300:] = sorted(texts[300:])
    vocabulary = {text: i for i, text in enumerate(texts)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    steps = [normalizers.Prepend("▁")] if family == "llama" else []
    tokenizer.normalizer = normalizers.Sequence([*steps, normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(texts[: 3 if family == "llama" else 6])
    bos = model.bos_id()
    tokenizer.post_processor = processors.TemplateProcessing(f"{texts[bos]} $A", None, [(texts[bos], bos)])
    return tokenizer.to_str()


@cache
def wordpieces():
    """Returns the lines of an uncased vocab.txt: every character, and then the corpus's commonest words and endings."""
    text = normalizers.BertNormalizer().normalize_str(" ".join(CORPUS))
    letters = sorted(set(text) - {" "})
    words = Counter(re.findall("[a-z]{2,}", text))
    endings = Counter("##" + word[-size:] for word in words for size in (2, 3) if len(word) > size)
    tokens = [*BERT_TOKENS.values(), "[unused0]", *letters, *("##" + letter for letter in letters if letter.isalnum())]
    tokens += [ending for ending, _ in endings.most_common(60)] + [word for word, _ in words.most_common()]
    return tuple(tokens[:SIZE])


def _template(tokenizer, single, pair):
    special = [(text, tokenizer.token_to_id(text)) for text in single.split() if text != "$A"]
    return processors.TemplateProcessing(single, pair, special)


def wordpiece_tokenizer():
    tokenizer = Tokenizer(models.WordPiece({text: i for i, text in enumerate(wordpieces())}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(list(BERT_TOKENS.values()))
    tokenizer.post_processor = _template(tokenizer, "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1")
    return tokenizer


@cache
def _normalization_rules():
    """Returns a file with the rules of NFKC that the tests' texts need, and with rules for whitespace.

    SentencePiece's usual rules take 238 kB, which gguf-py needs seconds to read.
    """

    def normalize(letter):
        return " " if letter.isspace() or letter == "\u200b" else unicodedata.normalize("NFKC", letter)

    letters = {*"".join(TEXTS), *map(chr, [*range(1, 0x100), *range(0x2000, 0x2030), 0x3000, 0xFB01])}
    rules = tempfile.NamedTemporaryFile("w", suffix=".tsv")  # noqa: SIM115
    for letter in sorted(letter for letter in letters if normalize(letter) != letter):
        rules.write(f"{ord(letter):X}\t{' '.join(f'{ord(c):X}' for c in normalize(letter))}\n")
    rules.flush()
    return rules


def unigram_pieces(kind, **options):
    """Returns the SentencePiece model of "t5" or "xlm-roberta". It leaves room for the tokens that the class adds."""
    usual = {"model_type": "unigram", "byte_fallback": False, "remove_extra_whitespaces": True}
    usual |= {"vocab_size": SIZE - 2, "num_threads": 1}
    if "normalization_rule_name" not in options:
        usual["normalization_rule_tsv"] = _normalization_rules().name
    if kind == "t5":
        usual |= {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "vocab_size": SIZE - EXTRA_IDS}
    return pieces(kind, **usual | options)


def character_map(model):
    """Returns the precompiled rules in the bytes of a SentencePiece model that has `_normalization_rules`."""
    field = model[model.rindex(b"user_defined\x12") + 13 :]  # The rules follow their name and their two-byte size.
    return field[2 : 2 + (field[0] & 0x7F) + (field[1] << 7)]


def unigram_tokenizer(kind):
    model = sentencepiece.SentencePieceProcessor(model_proto=unigram_pieces(kind))
    scored = [(model.id_to_piece(i), model.get_score(i)) for i in range(3, len(model))]
    if kind == "t5":
        first, last = ["<pad>", "</s>", "<unk>"], [f"<extra_id_{i}>" for i in reversed(range(EXTRA_IDS))]
        templates = "$A </s>", "$A </s> $B </s>"
    else:
        first, last = ["<s>", "<pad>", "</s>", "<unk>"], ["<mask>"]
        templates = "<s> $A </s>", "<s> $A </s> </s> $B </s>"
    vocabulary = [*((text, 0) for text in first), *scored, *((text, 0) for text in last)]
    tokenizer = Tokenizer(models.Unigram(vocabulary, len(first) - 1))
    tokenizer.normalizer = normalizers.Precompiled(character_map(unigram_pieces(kind)))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens(first + last)
    tokenizer.post_processor = _template(tokenizer, *templates)
    return tokenizer


def byte_level_encoder(kind):
    """Returns RoBERTa's tokenizer, whose special tokens come first, or ModernBERT's, which has runs of spaces."""
    model = json.loads(byte_level("gpt-2"))["model"]
    first = ["<s>", "<pad>", "</s>", "<unk>"] if kind == "roberta" else ["    ", "   ", "  "]
    vocabulary = {text: i for i, text in enumerate([*first, *model["vocab"]])}
    tokenizer = Tokenizer(models.BPE(vocabulary, list(map(tuple, model["merges"]))))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizer("gpt-2"), decoders.ByteLevel()
    if kind == "roberta":
        tokenizer.add_special_tokens([*first, AddedToken("<mask>", lstrip=True)])
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
        return tokenizer
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_tokens(first)
    tokenizer.add_special_tokens(["[UNK]", "[CLS]", "[SEP]", "[PAD]", AddedToken("[MASK]", lstrip=True)])
    tokenizer.post_processor = _template(tokenizer, "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]")
    return tokenizer


def write_encoder_tokenizer(folder: Path, kind: str) -> None:
    """Writes the files that the kind's publisher has. Without tokenizer.json, the others give the same tokenizer."""
    if kind == "wordpiece":
        tokenizer, settings = wordpiece_tokenizer(), {"tokenizer_class": "BertTokenizer", "do_lower_case": True}
        (folder / "vocab.txt").write_text("".join(f"{text}\n" for text in wordpieces()))
    elif kind == "t5":
        tokenizer, settings = unigram_tokenizer(kind), {"tokenizer_class": "T5Tokenizer", "extra_ids": EXTRA_IDS}
        (folder / "spiece.model").write_bytes(unigram_pieces(kind))
    elif kind == "xlm-roberta":
        tokenizer, settings = unigram_tokenizer(kind), {"tokenizer_class": "XLMRobertaTokenizer"}
        (folder / "sentencepiece.bpe.model").write_bytes(unigram_pieces(kind))
    elif kind == "roberta":
        tokenizer, settings = byte_level_encoder(kind), {"tokenizer_class": "RobertaTokenizer"}
        tokenizer.model.save(str(folder))
    else:
        tokenizer, settings = byte_level_encoder(kind), {"tokenizer_class": "PreTrainedTokenizerFast", **BERT_TOKENS}
        settings["model_input_names"] = ["input_ids", "attention_mask"]
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"model_max_length": 512}))


def write_tokenizer(folder: Path, kind: str) -> None:
    if kind in ENCODER_KINDS:
        write_encoder_tokenizer(folder, kind)
        return
    family, _, form = kind.partition(".")
    if form == "model":
        (folder / "tokenizer.model").write_bytes(pieces(family))
    else:
        (folder / "tokenizer.json").write_text(pieces_as_json(family) if form else byte_level(kind))
    bos, eos = {"llama": ("<s>", "</s>"), "gemma": ("<bos>", "<eos>")}.get(family, ("<|begin|>", "<|im_end|>"))
    settings = {"bos_token": bos, "eos_token": {"content": eos, "__type": "AddedToken"}, "chat_template": TEMPLATE}
    if form != "model":
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def pattern_of(splitter):
    return _PATTERNS[splitter] + r"|\s*[\r\n]+|\s+(?!\S)|\s+"


def ranks_of(tokenizer_json):
    """Returns the bytes of a byte-level tokenizer's ordinary tokens as tiktoken ranks them, with single bytes first."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in visible]
    byte_of = {chr(byte): byte for byte in visible} | {chr(256 + i): byte for i, byte in enumerate(others)}
    vocabulary = json.loads(tokenizer_json)["model"]["vocab"]
    tokens = [bytes(map(byte_of.get, text)) for text in sorted(vocabulary, key=vocabulary.get)]
    return [bytes([byte]) for byte in range(256)] + [token for token in tokens if len(token) > 1]


def tiktoken_file(ranks):
    return "".join(f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(ranks))


def tekken_file(ranks, size=SIZE, special=20, version="v7"):
    """Returns the contents of a tekken.json whose first `special` ids are special tokens, of `size` ids in all."""
    config = {"pattern": pattern_of("tekken"), "num_vocab_tokens": len(ranks), "default_vocab_size": size}
    entries = [
        {"rank": rank, "token_bytes": base64.b64encode(token).decode(), "token_str": None}
        for rank, token in enumerate(ranks)
    ]
    return {"config": config | {"default_num_special_tokens": special, "version": version}, "vocab": entries}


def token_ids(folder: Path, texts: list[str]) -> list[list[int]]:
    """Tokenizes the texts with tokenizers if the folder has a tokenizer.json, or else with SentencePiece."""
    if (folder / "tokenizer.json").exists():
        return [encoding.ids for encoding in Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(texts)]
    return sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).encode(texts, add_bos=True)


def write_large_tokenizer(folder: Path, size: int) -> None:
    """Writes a byte-level tokenizer with about two merges for each token, as the largest real ones have."""
    letters = "ĠĊабвгдежзиклмнопрст"
    tokens = list(letters)
    for token in tokens:
        if len(tokens) >= size:
            break
        tokens += [token + letter for letter in letters]
    tokens = ["".join(letter * 2 for letter in token) for token in tokens[:size]]
    merges = [[token[:cut], token[cut:]] for token in tokens if len(token) > 2 for cut in {2, len(token) - 2}]
    tokenizer = json.loads(byte_level("qwen2"))
    tokenizer["model"] |= {"vocab": {token: i for i, token in enumerate(tokens)}, "merges": merges}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer | {"added_tokens": []}, indent=2, ensure_ascii=False))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": tokens[-1]}))
