"""Runs an encoder's GGUF in llama.cpp, with f32 attention, to get embeddings, hidden states and a classifier's scores.

It does what llama-embedding does, through the library, since that program may exit before it has printed everything.
"""

from ctypes import POINTER, c_bool, c_char_p, c_int

import numpy as np

from judges.libllama import Llama, isolated

_POOLINGS = {None: -1, "none": 0, "mean": 1, "cls": 2, "last": 3, "rank": 4}


def _joined(llama, query, document):
    if template := llama.template("rerank"):
        return template.decode().replace("{query}", query).replace("{document}", document)
    vocabulary = llama.vocabulary
    roles = [role for role in ("eos", "sep") if llama.call(f"llama_vocab_get_add_{role}", vocabulary, to=c_bool)]
    ids = [llama.call(f"llama_vocab_{role}", vocabulary, to=c_int) for role in roles]
    between = b"".join(llama.call("llama_vocab_get_text", vocabulary, token, to=c_char_p) for token in ids)
    return query + between.decode() + document


@isolated
def _rows(model, inputs, pooling):
    llama, rows = Llama(model, embeddings=True, pooling=_POOLINGS[pooling]), []
    pooling = llama.call("llama_pooling_type", llama.context, to=c_int)
    size = llama.size("cls_out" if pooling == _POOLINGS["rank"] else "embd_out")
    for one in inputs:
        tokens = llama.tokenize(one if isinstance(one, str) else _joined(llama, *one))
        memory = llama.call("llama_get_memory", llama.context, to=POINTER(c_int))  # An encoder has none.
        llama.call("llama_memory_clear", memory, True, to=None)
        llama.evaluate(tokens)
        pools = pooling != _POOLINGS["none"]
        rows += [llama.floats("llama_get_embeddings_seq", 0, size)] if pools else llama.states(len(tokens))
    return np.array(rows)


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
