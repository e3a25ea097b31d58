"""Turns text and chats into a model's tokens, in the same way for text that is read and text that is sampled."""

import datetime
from pathlib import Path
from typing import Any

Message = dict[str, Any]

# Some templates print the date, which would make each day's calibration differ.
_FIXED_DAY = datetime.datetime(2025, 1, 15, 12)


def encode(text: str, tokenizer: Any) -> list[int]:
    """Returns the tokens of `text` alone. The names of special tokens in it become those tokens."""
    return list(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def _is_bare_model(tokenizer: Any) -> bool:
    """Tells whether only a tokenizer.model says how texts start. Its GGUF then adds a BOS, but transformers may not."""
    file = Path(tokenizer.init_kwargs.get("vocab_file") or "")
    is_alone = file.suffix == ".model" and not file.with_name("tokenizer.json").exists()
    return is_alone and "add_bos_token" not in tokenizer.init_kwargs


def start_tokens(tokenizer: Any) -> list[int]:
    """Returns the BOS token if llama.cpp starts each text with it, or else nothing."""
    bos = tokenizer.bos_token_id
    return [bos] if tokenizer("a")["input_ids"][:1] == [bos] or (bos is not None and _is_bare_model(tokenizer)) else []


def plain_chat(messages: list[Message], *, awaits_reply: bool = False) -> str:
    """Writes a chat as a transcript, for a model that has no template."""
    turns = [f"{turn['role'].capitalize()}: {turn['content']}\n\n" for turn in messages if turn["content"]]
    return "".join(turns) + ("Assistant:" if awaits_reply else "")


def templated_chat(
    messages: list[Message], tokenizer: Any, *, awaits_reply: bool = False, tools: list[Any] | None = None
) -> str | None:
    """Writes a chat with the tokenizer's template, less the BOS that `start_tokens` gives.

    Returns None if there is no template, or if it rejects this chat, as many do unless the roles alternate.
    """
    if not getattr(tokenizer, "chat_template", None):
        return None
    try:
        text: str = tokenizer.apply_chat_template(
            messages,
            tools=tools,
            tokenize=False,
            add_generation_prompt=awaits_reply,
            strftime_now=_FIXED_DAY.strftime,
        )
    except Exception:  # A template is a program, and can raise anything.
        return None
    return text.removeprefix(tokenizer.bos_token) if start_tokens(tokenizer) else text
