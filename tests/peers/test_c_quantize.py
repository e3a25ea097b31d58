"""The C API's quantizers against ggml's."""

import numpy as np
import pytest

from judges import ggml
from judges.arrays import assert_same_floats, gaussian
from judges.c_api import call
from judges.gguf_files import ENCODERS, WEIGHTED

CASES = [(encoding, False) for encoding in ENCODERS] + [(encoding, True) for encoding in WEIGHTED]


@pytest.mark.parametrize(("encoding", "weighted"), CASES)
def test_buffers_are_quantized_and_dequantized_as_by_ggml(encoding, weighted):
    values = gaussian(6, 512)
    importance = np.exp(gaussian(512, seed=1)) if weighted else None
    blocks = np.empty(call("encoding_nbytes", encoding, values.size), "u1")
    call("quantize", "f32", values, *values.shape, importance, encoding, blocks, blocks.size, None)
    assert blocks.tobytes() == ggml.quantize(encoding, values, importance).tobytes()
    decoded = np.empty(values.size, "f4")
    call("dequantize", encoding, blocks, blocks.size, decoded.size, "f32", decoded, decoded.nbytes, None)
    assert_same_floats(decoded, ggml.dequantize(encoding, blocks))
