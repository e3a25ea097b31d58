"""Runs llama.cpp's encoder and decoder on tokens."""

from ctypes import c_int

import numpy as np

from judges.libllama import Llama, isolated


@isolated
def translate(model, prompt, answer):
    """Returns what llama.cpp computes, with f32 attention, when the decoder is made to give the tokens of `answer`.

    "states" has the encoder's row for each token of `prompt`. "logits" has a row for the decoder's start token, and for
    each token of `answer`.
    """
    llama = Llama(model, embeddings=True, pooling=0)
    llama.evaluate(prompt, "llama_encode")
    states, logits = llama.states(len(prompt)), []
    for token in [llama.call("llama_model_decoder_start_token", llama.model, to=c_int), *answer]:
        llama.evaluate([token])
        logits.append(llama.last_logits())
    return {"states": np.array(states), "logits": np.array(logits)}
