"""Runs llama.cpp's mtmd library on a picture, through ctypes. It runs as a process of its own, since ggml may abort."""

import ctypes
import subprocess
import sys
from ctypes import POINTER, byref, c_bool, c_char_p, c_float, c_int, c_size_t, c_void_p
from pathlib import Path

import numpy as np

MARKER = "<__media__>"


def see(model, mmproj, picture, prompt=MARKER):
    """Returns what llama.cpp computes, in f32, for a prompt with a MARKER in place of an RGB picture of uint8.

    "embeddings" has a row for each of the picture's tokens, "tokens" has the prompt's ids with -1 for those, and
    "logits" follow the last token. There are logits only if the prompt ends with text. A vector of f32 samples in place
    of the picture is a sound.
    """
    np.save("picture.npy", picture)
    ran = subprocess.run([sys.executable, "-P", __file__, model, mmproj, prompt], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr[-3000:]
    with np.load("seen.npz") as seen:
        return dict(seen)


def _struct(*fields):
    """Returns a type for a struct that starts with these fields. The rest of it is padding, which is only copied."""
    return type("Struct", (ctypes.Structure,), {"_fields_": [*fields, ("rest", c_void_p * 32)]})


_ModelParams = _struct()
_ContextParams = _struct(
    *[(name, c_int) for name in ["context", "batch", "ubatch", "sequences", "states", "threads", "batch_threads"]],
    *[(name, c_int) for name in ["kind", "rope", "pooling", "attention", "flash_attention"]],
    *[(name, c_float) for name in ["base", "scale", "ext", "attn", "fast", "slow"]],
    ("original_context", c_int),
    ("defrag", c_float),
    ("callback", c_void_p * 2),
    ("type_k", c_int),
    ("type_v", c_int),
)
_TowerParams = _struct(
    *[("gpu", c_bool), ("timings", c_bool), ("threads", c_int), ("markers", c_char_p * 2), ("flash_attention", c_int)],
    *[("warmup", c_bool), ("min_tokens", c_int), ("max_tokens", c_int)],
)
_Text = _struct(("text", c_char_p), ("add_special", c_bool), ("parse_special", c_bool))


def _main(model_path, mmproj_path, prompt):
    library = ctypes.CDLL(str(Path(sys.prefix, "lib/libmtmd.so")))

    def call(name, *arguments, returns=c_void_p):
        function = getattr(library, name)
        function.restype = returns
        result = function(*arguments)
        assert result or returns is not c_void_p, name
        return c_void_p(result) if returns is c_void_p else result

    parameters = call("llama_model_default_params", returns=_ModelParams)
    model = call("llama_model_load_from_file", model_path.encode(), parameters)
    parameters = call("llama_context_default_params", returns=_ContextParams)
    parameters.context = parameters.batch = parameters.ubatch = 1024
    parameters.threads = parameters.batch_threads = 1
    parameters.flash_attention = parameters.type_k = parameters.type_v = 0
    context = call("llama_init_from_model", model, parameters)
    parameters = call("mtmd_context_params_default", returns=_TowerParams)
    parameters.threads, parameters.flash_attention, parameters.warmup = 1, 0, False
    tower = call("mtmd_init_from_file", mmproj_path.encode(), model, parameters)

    picture = np.load("picture.npy")
    if picture.ndim == 1:
        bitmap = call("mtmd_bitmap_init_from_audio", c_size_t(len(picture)), picture.tobytes())
    else:
        bitmap = call("mtmd_bitmap_init", picture.shape[1], picture.shape[0], picture.tobytes())
    chunks = call("mtmd_input_chunks_init")
    text = _Text(prompt.encode(), True, True)
    assert call("mtmd_tokenize", tower, chunks, byref(text), byref(bitmap), c_size_t(1), returns=c_int) == 0
    seen = {"tokens": []}
    for index in range(call("mtmd_input_chunks_size", chunks, returns=c_size_t)):
        chunk = call("mtmd_input_chunks_get", chunks, c_size_t(index))
        count = call("mtmd_input_chunk_get_n_tokens", chunk, returns=c_size_t)
        if call("mtmd_input_chunk_get_type", chunk, returns=c_int) == 0:
            ids = call("mtmd_input_chunk_get_tokens_text", chunk, byref(c_size_t()), returns=POINTER(c_int))
            seen["tokens"] += ids[:count]
            continue
        assert call("mtmd_encode_chunk", tower, chunk, returns=c_int) == 0
        shape = (count, call("llama_model_n_embd_inp", model, returns=c_int))
        values = call("mtmd_get_output_embd", tower, returns=POINTER(c_float))
        seen["embeddings"] = np.ctypeslib.as_array(values, shape).copy()
        seen["tokens"] += [-1] * count
    if not prompt.endswith(MARKER):
        assert (
            call("mtmd_helper_eval_chunks", tower, context, chunks, 0, 0, 1024, 1, byref(c_int()), returns=c_int) == 0
        )
        size = call("llama_vocab_n_tokens", call("llama_model_get_vocab", model), returns=c_int)
        seen["logits"] = np.ctypeslib.as_array(
            call("llama_get_logits_ith", context, -1, returns=POINTER(c_float)), [size]
        )
    np.savez("seen.npz", **seen)


if __name__ == "__main__":
    _main(*sys.argv[1:])
