"""Tokenizers with the patterns, special tokens and settings that each family's publisher released.

Their vocabulary is trained without a pre-tokenizer. Its merges therefore cross every place at which a pattern may
split, and a wrong pattern gives other ids.
"""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from judges import vocabularies
from judges.folders import edit_json
from judges.vocabularies import pattern_of

LINES = [
    *vocabularies.TEXTS[:2],
    "Привет, мир! Γειά σου κόσμε. 你好，世界。我想在apple工作1314151天 こんにちは 안녕하세요 مرحبا",  # noqa: RUF001
    "🙂👍🏽 👨‍👩‍👧 naïve café Äpfel ½ ⅷ (normal) 3.3 3..3 1234567",
    "a    b\n\n\n        c \t\n \n x;\n/y it's I'M we've\n",
]
TEXT = " ".join(LINES)
# llama.cpp's versions of some patterns treat these differently from the originals.
CAMEL_CASE = " camelCase HTTPServer"
MARKS = " नमस्ते दुनिया"
SIZE = 1024

_SPACES = "\\s*[\r\n]+|\\s+(?!\\S)|\\s+"
_ENDINGS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
KIMI_PATTERN = "|".join(
    [
        r"[\p{Han}]+",
        rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_ENDINGS}?",
        rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_ENDINGS}?",
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ]
)
_DEEPSEEK_LETTERS = (
    "\\s?[A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373"
    "\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f"
    "\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77"
    "\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d"
    "\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4"
    "\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139"
    "\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d"
    "\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a"
    "\uff41-\uff5a\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2"
    "\U00010cc0-\U00010cf2\U000118a0-\U000118df\U0001e900-\U0001e943]+"
)
DIGITS, GPT2 = "Digits", "ByteLevel's own"
PATTERNS = {name: [pattern_of(name)] for name in ("llama-bpe", "qwen2", "tekken", "gpt-4o")} | {
    "gpt-2": [GPT2],
    "smollm": [DIGITS, GPT2],
    "kimi-k2": [KIMI_PATTERN],
    "qwen35": [_ENDINGS + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + _SPACES],
    "deepseek-llm": [
        "[\r\n]",
        _DEEPSEEK_LETTERS,
        "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+",
        r"\s+$",
        "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+",
        DIGITS,
    ],
    "deepseek-v3": [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
        "| ?[\\p{P}\\p{S}]+[\r\n]*|" + _SPACES,
    ],
}


@cache
def trained(splits_digits=False):
    """Returns a tokenizer.json that has only the vocabulary and the merges."""
    tokenizer = Tokenizer(models.BPE())
    steps = [pre_tokenizers.Digits(individual_digits=True)] if splits_digits else []
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(False, use_regex=False)])
    whole = TEXT + CAMEL_CASE + MARKS
    windows = [whole[start : start + 3] for start in range(len(whole))]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=SIZE - 32, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(windows, trainer)
    return tokenizer.to_str()


def byte_level(pattern, inverted=False):
    # llama.cpp's "deepseek-llm" keeps digits together, and relies on a vocabulary that never merges them.
    tokenizer = Tokenizer.from_str(trained(pattern == "deepseek-llm"))
    steps = [
        pre_tokenizers.Digits(individual_digits=True)
        if step == DIGITS
        else pre_tokenizers.Split(Regex(step), "removed" if inverted else "isolated", inverted)
        for step in PATTERNS[pattern]
        if step != GPT2
    ]
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=GPT2 in PATTERNS[pattern])
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence([*steps, last]), decoders.ByteLevel()
    return tokenizer


@dataclass
class Released:
    pattern: str  # A key of PATTERNS, or "llama" or "gemma" for SentencePiece's tokens.
    tokenizer_class: str
    stops: str  # The texts of generation_config.json's eos_token_id. The first is the tokenizer's eos_token.
    special: str = ""  # The other special tokens.
    plain: str = ""  # The added tokens that are not special.
    bos: str | None = None
    before: str = ""  # What the post-processor puts before a text.
    flags: dict[str, bool] = field(default_factory=dict)  # The flags of all special tokens but Phi's <|endoftext|>.
    nfc: bool = False
    ignore_merges: bool = False
    inverted: bool = False  # Whether the split removes what does not match, as a conversion from tiktoken may have it.

    def added(self):
        return list(dict.fromkeys(f"{self.bos or ''} {self.stops} {self.special} {self.plain}".split()))

    def tokenizer(self):
        if self.pattern in PATTERNS:
            tokenizer = byte_level(self.pattern, self.inverted)
        else:
            tokenizer = Tokenizer.from_str(vocabularies.pieces_as_json(self.pattern))
        if self.nfc:
            tokenizer.normalizer = normalizers.NFC()
        for text in self.added():
            flags = {} if text in ("<s>", "<|endoftext|>") else self.flags
            tokenizer.add_tokens([AddedToken(text, special=text not in self.plain.split(), normalized=False, **flags)])
        before = [(text, tokenizer.token_to_id(text)) for text in self.before.split()]
        tokenizer.post_processor = processors.TemplateProcessing([*self.before.split(), "$A"], None, before)
        tokenizer.model.ignore_merges = self.ignore_merges
        return tokenizer

    def write(self, folder=Path("hf")):
        tokenizer = self.tokenizer()
        tokenizer.save(str(folder / "tokenizer.json"))
        stops = self.stops.split()
        settings = {"tokenizer_class": self.tokenizer_class, "bos_token": self.bos, "eos_token": stops[0]}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": "{{ messages }}"}))
        ids = {"eos_token_id": list(map(tokenizer.token_to_id, stops)), "bos_token_id": None, "pad_token_id": None}
        for name in "config.json", "generation_config.json":
            edit_json(folder / name, **ids)
        return tokenizer


_FAST, _GPT2 = "PreTrainedTokenizerFast", "GPT2Tokenizer"
_CHATML = "<|im_end|> <|endoftext|>", "<|im_start|>", "<think> </think> <tool_call>"
_DEEPSEEK_BOS, _DEEPSEEK_EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"  # noqa: RUF001
_GLM = "<|endoftext|> <|user|> <|observation|>", "[gMASK] <sop> <|assistant|>"
_GRANITE = "<|end_of_text|>", "<|start_of_role|> <|end_of_role|>", "<tool_call>", "<|end_of_text|>"
_GEMMA4 = '<|turn> <|channel> <channel|> <|tool_call> <tool_call|> <tool_response|> <|"|> <|think|>'
_LLAMA4_BOS = "<|begin_of_text|>"
RELEASED = {
    "Qwen3": Released("qwen2", "Qwen2Tokenizer", *_CHATML, nfc=True),
    "Qwen3.5": Released("qwen35", "Qwen2Tokenizer", *_CHATML, nfc=True),
    "Gemma 4": Released("gemma", "GemmaTokenizer", "<eos> <turn|> <|tool_response>", _GEMMA4, "", "<bos>", "<bos>"),
    "gpt-oss": Released(
        "gpt-4o",
        _FAST,
        "<|return|> <|endoftext|> <|call|>",
        "<|start|> <|channel|> <|message|> <|end|>",
        bos="<|startoftext|>",
        ignore_merges=True,
    ),
    "DeepSeek V2": Released("deepseek-llm", "LlamaTokenizerFast", _DEEPSEEK_EOS, bos=_DEEPSEEK_BOS),
    "DeepSeek V3": Released("deepseek-v3", "LlamaTokenizerFast", _DEEPSEEK_EOS, "", "<｜User｜>", _DEEPSEEK_BOS),  # noqa: RUF001
    "GLM-4": Released("llama-bpe", _FAST, *_GLM, "<think>", ignore_merges=True),
    "MiniMax-M2": Released("gpt-4o", _GPT2, "[e~[", "]~b]", "<think>", "]~!b[", nfc=True, inverted=True),
    "Ministral 3": Released(
        "tekken", "TokenizersBackend", "</s>", "[INST] [/INST]", "", "<s>", "<s>", ignore_merges=True
    ),
    "Llama 4": Released(
        "gpt-4o", _FAST, "<|eot|> <|end_of_text|> <|eom|>", bos=_LLAMA4_BOS, before=_LLAMA4_BOS, ignore_merges=True
    ),
    "Phi-3": Released(
        "llama",
        "LlamaTokenizer",
        "<|endoftext|> <|assistant|> <|end|>",
        "<|user|>",
        "</s>",
        "<s>",
        flags={"rstrip": True},
    ),
    "Phi-4": Released(
        "llama-bpe",
        _GPT2,
        "<|im_end|> <|endoftext|>",
        "<|im_start|> <|im_sep|>",
        bos="<|endoftext|>",
        flags={"lstrip": True, "rstrip": True},
        inverted=True,
    ),
    "Phi-4-mini": Released(
        "gpt-4o", _GPT2, "<|endoftext|> <|end|>", "<|user|>", bos="<|endoftext|>", flags={"rstrip": True}, inverted=True
    ),
    "Granite 3": Released("smollm", _GPT2, *_GRANITE),
    "Granite 4": Released("llama-bpe", _GPT2, *_GRANITE, inverted=True),
    "LFM2": Released("llama-bpe", _FAST, "<|im_end|>", "<|im_start|>", "Mathias", "<|startoftext|>", "<|startoftext|>"),
    "Nemotron-H": Released("tekken", _FAST, "<SPECIAL_12> </s> <SPECIAL_11>", bos="<s>", ignore_merges=True),
    "OLMo 2": Released("llama-bpe", _GPT2, "<|endoftext|>", "<|pad|>", "|||PHONE_NUMBER|||", inverted=True),
    "SmolLM3": Released("llama-bpe", _FAST, "<|im_end|>", "<|im_start|>", "<think>", ignore_merges=True),
}
