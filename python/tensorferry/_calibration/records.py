"""Gives the text of one record of a data set, in the forms that fine-tuning tools use."""

import json
from typing import Any

from tensorferry._calibration.prompts import Message, plain_chat, templated_chat

_CHAT_KEYS = ("messages", "conversations", "conversation")
_TEXT_KEYS = ("text", "content")
_PROMPT_KEYS = ("instruction", "prompt", "question", "input")
_REPLY_KEYS = ("output", "completion", "response", "answer", "chosen")
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant", "developer": "system"}


def _content(value: Any) -> str:
    """Returns a message's text, without its pictures and sounds."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list):
        return "\n".join(filter(None, (_content(p.get("text") if isinstance(p, dict) else p) for p in value)))
    return json.dumps(value, ensure_ascii=False)


def _message(turn: Any) -> Message:
    role = turn.get("role", turn.get("from")) if isinstance(turn, dict) else None
    if not isinstance(role, str) or not turn.keys() & {"content", "value", "tool_calls"}:
        raise ValueError('each message of a chat needs "role" and "content", or "from" and "value"')
    extras = {key: value for key, value in turn.items() if value is not None and key not in ("from", "value")}
    content = _content(turn.get("content", turn.get("value")))
    return extras | {"role": _ROLES.get(role.lower(), role.lower()), "content": content}


def _turns(role: str, value: Any) -> list[Message]:
    """Returns the messages in a field that holds either a list of them or the text of one."""
    if isinstance(value, list):
        return [_message(turn) for turn in value]
    return [{"role": role, "content": _content(value)}] if value not in (None, "") else []


def _present(record: dict[str, Any], keys: tuple[str, ...]) -> list[Any]:
    return [record[key] for key in keys if record.get(key) is not None]


def _exchange(record: dict[str, Any]) -> list[Message] | None:
    """Returns the chat in a record that has a prompt, and perhaps a reply."""
    prompts, replies = _present(record, _PROMPT_KEYS), _present(record, _REPLY_KEYS)
    if not prompts:
        return None
    prompt = prompts[0]
    if isinstance(record.get("instruction"), str):
        prompt = "\n\n".join(_content(part) for part in _present(record, ("instruction", "input", "context")) if part)
    reply = _turns("assistant", replies[0] if replies else None)
    # Sets of preferences often give the whole chat as the reply.
    return reply if reply and reply[0]["role"] in ("system", "user") else _turns("user", prompt) + reply


def _chat_text(messages: list[Message], record: dict[str, Any], tokenizer: Any) -> str:
    if not messages:
        return ""
    if messages[0]["role"] != "system":
        messages = _turns("system", record.get("system")) + messages
    tools = record["tools"] if isinstance(record.get("tools"), list) else None
    return templated_chat(messages, tokenizer, tools=tools) or plain_chat(messages)


def record_text(record: Any, tokenizer: Any) -> str:
    """Returns a record's text, ended so that another can follow. Raises ValueError if it has no known form.

    A chat goes through the template of `tokenizer`, which may be None.
    """
    if isinstance(record, str):
        record = {"text": record}
    elif isinstance(record, list):
        record = {"messages": record}
    elif not isinstance(record, dict):
        raise ValueError("a record must be an object, a list of messages or a string")
    for chat in _present(record, _CHAT_KEYS):
        if not isinstance(chat, list):
            raise ValueError("a chat must be a list of messages")
        return _chat_text(_turns("user", chat), record, tokenizer)
    exchange, texts = _exchange(record), _present(record, _TEXT_KEYS)
    if exchange is not None and (not texts or _present(record, _REPLY_KEYS)):
        return _chat_text(exchange, record, tokenizer)
    if not record.keys() & {*_CHAT_KEYS, *_TEXT_KEYS, *_PROMPT_KEYS}:
        raise ValueError(
            'a record needs "text", "messages", "conversations", "prompt" or "instruction", '
            f"but this one has {json.dumps(list(record))[:200]}"
        )
    if texts and not isinstance(texts[0], str):
        raise ValueError("a record's text must be a string")
    return f"{texts[0]}\n\n" if texts and texts[0] else ""
