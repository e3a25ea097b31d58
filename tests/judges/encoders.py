"""Runs an encoder's GGUF in llama.cpp, with f32 attention, to get embeddings, hidden states and a classifier's scores.

It does what llama-embedding does, through ctypes, since that program may exit before it has printed all of its output.
The library runs in a process of its own, since ggml may abort.
"""

import ctypes
import json
import subprocess
import sys
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_void_p
from pathlib import Path

import numpy as np

_POOLINGS = {None: -1, "none": 0, "mean": 1, "cls": 2, "last": 3, "rank": 4}
_MOST_TOKENS = 512


def _rows(model, inputs, pooling):
    command = [sys.executable, "-P", __file__, str(model), str(_POOLINGS[pooling])]
    ran = subprocess.run(command, input=json.dumps(inputs), capture_output=True, text=True, errors="replace")
    assert ran.returncode == 0, ran.stderr[-2000:]
    return np.load("rows.npy")


def embeddings(model, texts, pooling=None):
    """Returns a row for each text, not normalized. `pooling` overrides the GGUF's, as the option --pooling does."""
    rows = _rows(model, list(texts), pooling)
    assert len(rows) == len(texts), "the model does not pool"
    return rows


def token_states(model, text):
    """Returns the last hidden state of each of the text's tokens, the special ones included."""
    return _rows(model, [text], "none")


def scores(model, inputs, pooling=None):
    """Returns a row of a classifier's scores for each input, which is a text or a (query, document) pair."""
    return embeddings(model, inputs, pooling)


def cosines(a, b):
    """Returns the cosine between each row of `a` and the same row of `b`."""
    a, b = np.asarray(a, "f8"), np.asarray(b, "f8")
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def _struct(*fields):
    """Returns a type for a struct that starts with these fields. The rest of it is padding, which is only copied."""
    return type("Struct", (ctypes.Structure,), {"_fields_": [*fields, ("rest", c_void_p * 32)]})


_ModelParams = _struct()
_ContextParams = _struct(
    *[(name, c_int) for name in ["context", "batch", "ubatch", "sequences", "states", "threads", "batch_threads"]],
    *[(name, c_int) for name in ["kind", "rope", "pooling", "attention", "flash_attention"]],
    ("yarn", c_float * 8),
    ("callback", c_void_p * 2),
    *[("type_k", c_int), ("type_v", c_int), ("abort", c_void_p * 2), ("embeddings", c_bool)],
)
_Batch = _struct()


class _Llama:
    def __init__(self, path, pooling):
        self.library = ctypes.CDLL(str(Path(sys.prefix, "lib/libllama.so")))
        self.model = self.call(
            "model_load_from_file", path.encode(), self.call("model_default_params", to=_ModelParams)
        )
        self.vocabulary = self.call("model_get_vocab", self.model)
        parameters = self.call("context_default_params", to=_ContextParams)
        parameters.context = parameters.batch = parameters.ubatch = _MOST_TOKENS
        parameters.threads = parameters.batch_threads = 1
        parameters.flash_attention = parameters.type_k = parameters.type_v = 0
        parameters.pooling, parameters.embeddings = pooling, True
        self.context = self.call("init_from_model", self.model, parameters)

    def call(self, name, *arguments, to=c_void_p):
        function = getattr(self.library, f"llama_{name}")
        function.restype = to
        result = function(*arguments)
        assert result or to is not c_void_p, name
        return c_void_p(result) if to is c_void_p else result

    def joined(self, query, document):
        if template := self.call("model_chat_template", self.model, b"rerank", to=c_char_p):
            return template.decode().replace("{query}", query).replace("{document}", document)
        roles = [role for role in ("eos", "sep") if self.call(f"vocab_get_add_{role}", self.vocabulary, to=c_bool)]
        ids = [self.call(f"vocab_{role}", self.vocabulary, to=c_int) for role in roles]
        between = b"".join(self.call("vocab_get_text", self.vocabulary, token, to=c_char_p) for token in ids)
        return query + between.decode() + document

    def floats(self, name, index, size_name):
        values = self.call(name, self.context, index, to=POINTER(c_float))
        return np.array(values[: self.call(size_name, self.model, to=c_int)], "f4")

    def rows(self, one):
        text, tokens = (one if isinstance(one, str) else self.joined(*one)).encode(), (c_int * _MOST_TOKENS)()
        count = self.call("tokenize", self.vocabulary, text, len(text), tokens, len(tokens), True, True, to=c_int)
        assert count > 0, "the text is too long"
        self.call("memory_clear", self.call("get_memory", self.context, to=POINTER(c_int)), True, to=None)
        assert self.call("decode", self.context, self.call("batch_get_one", tokens, count, to=_Batch), to=c_int) == 0
        pooling = self.call("pooling_type", self.context, to=c_int)
        if pooling == _POOLINGS["none"]:
            return [self.floats("get_embeddings_ith", i, "model_n_embd_out") for i in range(count)]
        size_name = "model_n_cls_out" if pooling == _POOLINGS["rank"] else "model_n_embd_out"
        return [self.floats("get_embeddings_seq", 0, size_name)]


if __name__ == "__main__":
    llama = _Llama(sys.argv[1], int(sys.argv[2]))
    np.save("rows.npy", [row for one in json.load(sys.stdin) for row in llama.rows(one)])
