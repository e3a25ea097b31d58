"""Tokenizes many texts with llama.cpp's library, in a process of its own, since the library may abort.

llama-tokenize takes one text, and appends no EOS unless the model also has a BOS. This does what the other programs do.
"""

import ctypes
import json
import subprocess
import sys
from ctypes import c_bool, c_char_p, c_int32, c_void_p


def token_ids(model, texts):
    from judges.programs import PEERS

    command = [sys.executable, "-I", __file__, PEERS / "lib/libllama.so", model]
    result = subprocess.run(command, input=json.dumps(texts), capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-2000:]
    return json.loads(result.stdout)


class _ModelParams(ctypes.Structure):
    """The struct llama_model_params."""

    _fields_ = (("before", c_void_p * 8), ("vocab_only", c_bool), ("after", c_bool * 7))


def _tokenize(library_path, model_path, texts):
    library = ctypes.CDLL(library_path)
    library.llama_model_default_params.restype = _ModelParams
    library.llama_model_load_from_file.restype = library.llama_model_get_vocab.restype = c_void_p
    library.llama_tokenize.argtypes = [c_void_p, c_char_p, c_int32, c_void_p, c_int32, c_bool, c_bool]
    params = library.llama_model_default_params()
    params.vocab_only = True
    model = library.llama_model_load_from_file(model_path.encode(), params)
    assert model
    vocabulary = library.llama_model_get_vocab(c_void_p(model))
    for text in (text.encode() for text in texts):
        ids = (c_int32 * (8 * len(text) + 8))()
        yield ids[: library.llama_tokenize(vocabulary, text, len(text), ids, len(ids), True, True)]


if __name__ == "__main__":
    json.dump(list(_tokenize(*sys.argv[1:], json.load(sys.stdin))), sys.stdout)
