"""Runs llama.cpp's mtmd library on a picture or a sound."""

import os
from ctypes import POINTER, byref, c_bool, c_char_p, c_float, c_int, c_size_t

import numpy as np

from judges.libllama import MOST_TOKENS, Llama, isolated, struct

MARKER = "<__media__>"

_TowerParams = struct(
    *[("gpu", c_bool), ("timings", c_bool), ("threads", c_int), ("markers", c_char_p * 2), ("flash_attention", c_int)],
    ("warmup", c_bool),
)
_Text = struct(("text", c_char_p), ("add_special", c_bool), ("parse_special", c_bool))


@isolated
def _run(model, mmproj, picture, prompt):
    llama = Llama(model)
    call = llama.call
    parameters = call("mtmd_context_params_default", to=_TowerParams)
    parameters.threads, parameters.flash_attention, parameters.warmup = 1, 0, False
    tower = call("mtmd_init_from_file", os.fsencode(mmproj), llama.model, parameters)
    if picture.ndim == 1:
        bitmap = call("mtmd_bitmap_init_from_audio", c_size_t(len(picture)), picture.tobytes())
    else:
        bitmap = call("mtmd_bitmap_init", picture.shape[1], picture.shape[0], picture.tobytes())
    chunks, text = call("mtmd_input_chunks_init"), _Text(prompt.encode(), True, True)
    assert call("mtmd_tokenize", tower, chunks, byref(text), byref(bitmap), c_size_t(1), to=c_int) == 0
    seen = {"tokens": []}
    for index in range(call("mtmd_input_chunks_size", chunks, to=c_size_t)):
        chunk = call("mtmd_input_chunks_get", chunks, c_size_t(index))
        count = call("mtmd_input_chunk_get_n_tokens", chunk, to=c_size_t)
        if call("mtmd_input_chunk_get_type", chunk, to=c_int) == 0:
            ids = call("mtmd_input_chunk_get_tokens_text", chunk, byref(c_size_t()), to=POINTER(c_int))
            seen["tokens"] += ids[:count]
            continue
        assert call("mtmd_encode_chunk", tower, chunk, to=c_int) == 0
        values = call("mtmd_get_output_embd", tower, to=POINTER(c_float))
        seen["embeddings"] = np.ctypeslib.as_array(values, (count, llama.size("embd_inp"))).copy()
        seen["tokens"] += [-1] * count
    if not prompt.endswith(MARKER):
        where = [0, 0, MOST_TOKENS, True, byref(c_int())]
        assert call("mtmd_helper_eval_chunks", tower, llama.context, chunks, *where, to=c_int) == 0
        seen["logits"] = llama.last_logits()
    return {name: np.array(value) for name, value in seen.items()}


def see(model, mmproj, picture, prompt=MARKER):
    """Returns what llama.cpp computes, in f32, for a prompt with a MARKER in place of an RGB picture of uint8.

    "embeddings" has a row for each of the picture's tokens, "tokens" has the prompt's ids with -1 for those, and
    "logits" follow the last token. There are logits only if the prompt ends with text. A vector of f32 samples in place
    of the picture is a sound. The result is also saved as seen.npz.
    """
    seen = _run(model, mmproj, picture, prompt)
    np.savez("seen.npz", **seen)
    return seen
