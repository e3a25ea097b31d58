"""llama.cpp's library through ctypes, for what its programs do not print."""

import ctypes
import functools
import os
import pickle
import subprocess
import sys
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_void_p
from pathlib import Path

import numpy as np

from judges.programs import PEERS

MOST_TOKENS = 1024
_CHILD = "import pickle, sys; f, a = pickle.load(sys.stdin.buffer); pickle.dump(f.__wrapped__(*a), sys.stdout.buffer)"


def isolated(function):
    """Makes a module's function run in a process of its own, since ggml aborts on a bad file."""

    @functools.wraps(function)
    def call(*arguments):
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
        job = pickle.dumps((call, arguments))
        ran = subprocess.run([sys.executable, "-c", _CHILD], input=job, capture_output=True, env=environment)
        assert ran.returncode == 0, ran.stderr[-3000:].decode(errors="replace")
        return pickle.loads(ran.stdout)

    return call


def struct(*fields):
    """Returns a type for a struct that starts with these fields. The rest of it is padding, which is only copied."""
    return type("Struct", (ctypes.Structure,), {"_fields_": [*fields, ("rest", c_void_p * 32)]})


_ModelParams = struct(("before", c_void_p * 8), ("vocab_only", c_bool))
_ContextParams = struct(
    *[(name, c_int) for name in ["context", "batch", "ubatch", "sequences", "states", "threads", "batch_threads"]],
    *[(name, c_int) for name in ["kind", "rope", "pooling", "attention", "flash_attention"]],
    *[("yarn", c_float * 8), ("callback", c_void_p * 2)],
    *[("type_k", c_int), ("type_v", c_int), ("abort", c_void_p * 2), ("embeddings", c_bool)],
)
_Batch = struct()


class Llama:
    """A loaded model. Its context runs on one thread, with attention in f32."""

    def __init__(self, path, *, vocab_only=False, embeddings=False, pooling=-1):
        self.library = ctypes.CDLL(str(PEERS / "lib/libmtmd.so"))  # It loads libllama.
        parameters = self.call("llama_model_default_params", to=_ModelParams)
        parameters.vocab_only = vocab_only
        self.model = self.call("llama_model_load_from_file", os.fsencode(path), parameters)
        self.vocabulary = self.call("llama_model_get_vocab", self.model)
        if vocab_only:
            return
        parameters = self.call("llama_context_default_params", to=_ContextParams)
        parameters.context = parameters.batch = parameters.ubatch = MOST_TOKENS
        parameters.threads = parameters.batch_threads = 1
        parameters.flash_attention = parameters.type_k = parameters.type_v = 0
        parameters.pooling, parameters.embeddings = pooling, embeddings
        self.context = self.call("llama_init_from_model", self.model, parameters)

    def call(self, name, *arguments, to=c_void_p):
        """Calls a function whose result has the type `to`. A plain pointer must not be null."""
        function = getattr(self.library, name)
        function.restype = to
        result = function(*arguments)
        assert result or to is not c_void_p, name
        return c_void_p(result) if to is c_void_p else result

    def tokenize(self, text):
        data = text.encode()
        ids = (c_int * (8 * len(data) + 8))()
        return ids[: self.call("llama_tokenize", self.vocabulary, data, len(data), ids, len(ids), True, True, to=c_int)]

    def evaluate(self, tokens, step="llama_decode"):
        array = (c_int * len(tokens))(*tokens)
        batch = self.call("llama_batch_get_one", array, len(tokens), to=_Batch)
        assert self.call(step, self.context, batch, to=c_int) == 0

    def size(self, name):
        return self.call(f"llama_model_n_{name}", self.model, to=c_int)

    def floats(self, name, index, count):
        return np.array(self.call(name, self.context, index, to=POINTER(c_float))[:count], "f4")

    def states(self, count):
        return [self.floats("llama_get_embeddings_ith", i, self.size("embd_out")) for i in range(count)]

    def last_logits(self):
        return self.floats("llama_get_logits_ith", -1, self.call("llama_vocab_n_tokens", self.vocabulary, to=c_int))

    def template(self, name):
        return self.call("llama_model_chat_template", self.model, name.encode(), to=c_char_p)
