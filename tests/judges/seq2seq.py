"""Runs llama.cpp's encoder and decoder on tokens. The library has a process of its own, since ggml may abort."""

import json
import subprocess
import sys
from ctypes import POINTER, c_float, c_int
from pathlib import Path

import numpy as np


def translate(model, prompt, answer):
    """Returns what llama.cpp computes, with f32 attention, when the decoder is made to give the tokens of `answer`.

    "states" has the encoder's row for each token of `prompt`. "logits" has a row for the decoder's start token, and for
    each token of `answer`.
    """
    command = [sys.executable, "-P", __file__, model, json.dumps(prompt), json.dumps(answer)]
    ran = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert ran.returncode == 0, ran.stderr[-3000:]
    with np.load("translated.npz") as translated:
        return dict(translated)


def _main(path, prompt, answer):
    sys.path.append(str(Path(__file__).parents[1]))
    from judges.encoders import _Batch, _Llama

    llama = _Llama(path, pooling=0)

    def evaluate(step, tokens):
        array = (c_int * len(tokens))(*tokens)
        batch = llama.call("batch_get_one", array, len(tokens), to=_Batch)
        assert llama.call(step, llama.context, batch, to=c_int) == 0

    evaluate("encode", prompt)
    states = [llama.floats("get_embeddings_ith", i, "model_n_embd") for i in range(len(prompt))]
    size, logits = llama.call("vocab_n_tokens", llama.vocabulary, to=c_int), []
    for token in [llama.call("model_decoder_start_token", llama.model, to=c_int), *answer]:
        evaluate("decode", [token])
        logits.append(llama.call("get_logits_ith", llama.context, -1, to=POINTER(c_float))[:size])
    np.savez("translated.npz", states=states, logits=logits)


if __name__ == "__main__":
    _main(sys.argv[1], *map(json.loads, sys.argv[2:]))
