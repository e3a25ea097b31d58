"""Runs an encoder's GGUF with an adapter in llama.cpp."""

import os
from ctypes import byref, c_bool, c_float, c_int, c_size_t

from judges.libllama import Llama, isolated


@isolated
def last_outputs(model, adapter_path, tokens):
    """Returns the last token's hidden state, or for a model with a decoder, the logits of the answer's first token."""
    llama = Llama(model, embeddings=True, pooling=0)
    adapter = llama.call("llama_adapter_lora_init", llama.model, os.fsencode(adapter_path))
    scale = c_float(1)
    assert (
        llama.call("llama_set_adapters_lora", llama.context, byref(adapter), c_size_t(1), byref(scale), to=c_int) == 0
    )
    llama.evaluate(tokens, "llama_encode")
    if not all(llama.call(f"llama_model_has_{part}", llama.model, to=c_bool) for part in ["encoder", "decoder"]):
        return llama.states(len(tokens))[-1]
    llama.evaluate([llama.call("llama_model_decoder_start_token", llama.model, to=c_int)])
    return llama.last_logits()
