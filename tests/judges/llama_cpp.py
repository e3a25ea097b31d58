"""Runs llama.cpp on a GGUF, to get its tokens and logits."""

import json
import subprocess
from pathlib import Path

import numpy as np

from judges.programs import PEERS, run_peer


def token_ids(model, text):
    command = [PEERS / "bin/llama-tokenize", "-m", model, "--ids", "--stdin", "--no-escape", "--log-disable"]
    return json.loads(subprocess.check_output(command, input=text.encode()))


def last_logits(model, text):
    """Returns the text's tokens and the logits that follow the last one, with all arithmetic in f32."""
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "--no-escape", "--no-warmup"]
    run_peer("llama-debug", "-m", model, "-p", text, "--save-logits", "--logits-output-dir", "logits", *exact)
    stem = f"logits/llamacpp-{Path(model).stem}"
    return np.fromfile(f"{stem}-tokens.bin", "i4").tolist(), np.fromfile(f"{stem}.bin", "f4")
