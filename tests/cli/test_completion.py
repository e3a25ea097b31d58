"""Completion, in the shells themselves."""

import os
import pty
import select
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from judges.arrays import gaussian
from judges.programs import PROGRAM, error_of, run
from judges.safetensors_files import write_arrays

SHELLS = {
    "bash": (["--norc", "-i"], 'eval "$(tensorferry completions bash)"'),
    "zsh": (["-f", "-i"], "autoload compinit; compinit -u -D; source <(tensorferry completions zsh)"),
    "fish": (["--no-config", "-i"], "tensorferry completions fish | source"),
}
ODD_NAME = "odd $(touch pwned) `name`"
KEYS_AND_NAMES = [
    ("sh\t--js\tmode\tod\t", ODD_NAME),
    ("show --json 'a copy' kernel:\t", "kernel:0"),
    ("show --json a\\ copy q@k\t", "q@k=1"),
    ('show --json "a copy" q@k=\t', "q@k=1"),
    ("convert model.safetensors half.npz --dtype=f1\t&& tensorferry show --json half.npz blk.0 ", "blk.0"),
    ("show --json ~/model.safetensors 'two \t", "two words"),
]


@pytest.fixture(autouse=True)
def model(here):
    names = ["blk.0", "blk.1", ODD_NAME, "bell\a", "kernel:0", "q@k=1", "two words"]
    write_arrays(Path("model.safetensors"), dict.fromkeys(names, gaussian(2)))
    shutil.copy("model.safetensors", "a copy")


def offered(*words):
    return run("__complete", *words).stdout.splitlines()


def test_what_is_offered():
    assert offered("") == ["inspect", "convert", "quantize", "edit", "diff", "verify", "show", "bench", "completions"]
    assert offered("diff", "a", "--r") == ["--rtol", "--rename", "--rename-regex", "--raw"]
    assert offered("convert", "--dtype", "b") == ["bf16"]
    assert offered("convert", "--dtype=b") == ["--dtype=bf16"]
    assert offered("show", "--threads", "2", "model.safetensors", "b") == ["blk.0", "blk.1"]
    assert offered("bench", "") == ["handoff"]
    assert offered("convert", "mod") == offered("show", "absent", "") == offered("show", "--png", "") == []
    assert "bash, zsh or fish" in error_of("completions", "csh", status=2)


def test_quantize_offers_types_where_one_may_stand():
    assert offered("quantize", "in.gguf", "Q4_K") == ["Q4_K_S", "Q4_K", "Q4_K_M"]
    assert offered("quantize", "--imatrix", "i.dat", "in.gguf", "out.gguf", "CO") == ["COPY"]
    assert offered("quantize", "--ov") == ["--override-kv"]
    assert offered("quantize", "") == offered("quantize", "in.gguf", "") == offered("quantize", "in", "Q4_0", "") == []
    for name in offered("quantize", "in.gguf", "out.gguf", ""):
        assert "No such file" in error_of("quantize", "absent", name)


@pytest.mark.parametrize("flag", ["--dtype", "--quantize", "--to", "--compression", "--resampling"])
def test_each_value_that_is_offered_is_taken(flag):
    endings = ["gguf", "safetensors", "sbs", "tif", "npz"]
    for value in offered("convert", flag, ""):
        commands = ([PROGRAM, "convert", "absent", f"out.{ending}", flag, value] for ending in endings)
        assert any(subprocess.run(command, capture_output=True).returncode == 1 for command in commands), value


@pytest.mark.parametrize("shell", SHELLS)
def test_pressing_tab(shell):
    if not shutil.which(shell):
        pytest.skip(f"there is no {shell}")
    flags, setup = SHELLS[shell]
    environment = {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}", "HOME": os.getcwd(), "TERM": "vt100"}
    lines = [(setup + "; echo ready > ready", "ready")]
    lines += [(f"tensorferry {keys}> shown{index}", f"shown{index}") for index, (keys, _) in enumerate(KEYS_AND_NAMES)]
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    with subprocess.Popen(["setsid", "-cw", shell, *flags], env=environment, **streams) as process:
        os.close(terminal)
        try:
            for line, file in lines:
                os.write(keyboard, line.encode() + b"\n")
                deadline = time.monotonic() + 30
                while not (Path(file).exists() and Path(file).read_text()):
                    assert time.monotonic() < deadline
                    if select.select([keyboard], [], [], 0.05)[0]:
                        os.read(keyboard, 1 << 16)
        finally:
            process.kill()
            os.close(keyboard)
    for index, (_, name) in enumerate(KEYS_AND_NAMES):
        assert f'"name": "{name}"' in Path(f"shown{index}").read_text()
    assert not Path("pwned").exists()
