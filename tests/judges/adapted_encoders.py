"""Runs an encoder's GGUF with an adapter in llama.cpp. The library has a process of its own, since ggml may abort."""

import json
import subprocess
import sys
from ctypes import POINTER, byref, c_bool, c_float, c_int, c_size_t
from pathlib import Path

import numpy as np


def last_outputs(model, adapter, tokens):
    """Returns the last token's hidden state, or for a model with a decoder, the logits of the answer's first token."""
    command = [sys.executable, "-P", __file__, model, adapter, json.dumps(tokens)]
    ran = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert ran.returncode == 0, ran.stderr[-3000:]
    return np.load("outputs.npy")


def _main(path, adapter_path, tokens):
    sys.path.append(str(Path(__file__).parents[1]))
    from judges.encoders import _Batch, _Llama

    llama = _Llama(path, pooling=0)
    adapter = llama.call("adapter_lora_init", llama.model, adapter_path.encode())
    assert llama.call("set_adapters_lora", llama.context, byref(adapter), c_size_t(1), byref(c_float(1)), to=c_int) == 0

    def evaluate(step, ids):
        array = (c_int * len(ids))(*ids)
        assert llama.call(step, llama.context, llama.call("batch_get_one", array, len(ids), to=_Batch), to=c_int) == 0

    evaluate("encode", tokens)
    outputs = llama.floats("get_embeddings_ith", len(tokens) - 1, "model_n_embd")
    if all(llama.call(f"model_has_{part}", llama.model, to=c_bool) for part in ["encoder", "decoder"]):
        evaluate("decode", [llama.call("model_decoder_start_token", llama.model, to=c_int)])
        size = llama.call("vocab_n_tokens", llama.vocabulary, to=c_int)
        outputs = llama.call("get_logits_ith", llama.context, -1, to=POINTER(c_float))[:size]
    np.save("outputs.npy", outputs)


if __name__ == "__main__":
    _main(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]))
