"""Text from a file stays text, in all that every command prints."""

import json
import re
import struct
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

from judges import gguf_files, rasters, sbs_files, torch_files
from judges.programs import PROGRAM
from judges.safetensors_files import write_arrays
from judges.samples import written

NAME = '\x1b]0;x\x07\r\n\x7f\x9b\u202e"\\'
RAW = NAME.encode() + b"\xff\xc0"
VALUES = np.float32([[np.nan, np.inf, 1, 2]])
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def gguf():
    keys = [gguf_files.key(RAW, 8, gguf_files.string(RAW)), gguf_files.key("nan", 6, struct.pack("<f", np.nan))]
    return written("in.gguf", gguf_files.handmade([(RAW, (1, 4), 0, VALUES.tobytes())], keys))


def damaged_npz():
    np.savez("in.npz", **{NAME: np.ones(9000), NAME + "s": ["text"]})
    with zipfile.ZipFile("in.npz", "a") as archive:
        archive.writestr(NAME + ".txt", "text")
    return written("in.npz", Path("in.npz").read_bytes().replace(np.ones(1).tobytes(), bytes(8), 1))


def folder():
    (path := Path(NAME)).mkdir()
    write_arrays(path / "model.safetensors", {NAME: VALUES})
    (path / "config.json").write_text(json.dumps({"architectures": [NAME], "model_type": NAME}))
    (path / f"{NAME}.json").write_text("{}")
    (path / f"{NAME}.bak").touch()
    return path


def raster():
    text = "<GDALMetadata><Item name='&#27;[2J'>&#27;[2J&#x202e;</Item></GDALMetadata>"
    return written("in.tif", rasters.one_strip(1, 4, bytes(4), {270: NAME, 42112: text}))


def pytorch():
    root = {NAME: torch_files.tensor(VALUES), "note": NAME, "other": torch_files.Call("\x1b[2J", "\x07")}
    return written("in.pt", torch_files.checkpoint(root))


MAKERS = {
    "safetensors": lambda: write_arrays(Path("in.safetensors"), {NAME: VALUES}, {NAME: NAME}),
    "gguf": gguf,
    "npz": damaged_npz,
    "pytorch": pytorch,
    "sbs": lambda: written("in.sbs", sbs_files.container({"F\x1b[2J\x07": VALUES.tobytes()}, "v1")),
    "tiff": raster,
    "folder": folder,
    "index": lambda: written("in.index.json", json.dumps({"weight_map": {NAME: NAME}}).encode()),
    "text": lambda: written("in.txt", b"an \x1b[2J error \x9b page"),
}
COMMANDS = [
    *(
        f"{command} {flag}"
        for command in ("inspect IN", "verify IN", "diff IN IN", "diff IN other.npz")
        for flag in ("--all", "--json")
    ),
    "verify IN --finite",
    "show IN",
    "show IN --json",
    "show IN x",
    "convert IN out.gguf --dtype f16 --report",
    "convert IN out.npz --dry-run",
    "convert IN out.sbs --quantize sfp",
    "convert IN out.tif",
    "convert IN out/ --include x",
    "__complete show IN \0",
]


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


@pytest.mark.parametrize("kind", MAKERS)
def test_no_command_prints_a_control_character_or_bad_json(kind):
    source = MAKERS[kind]()
    np.savez("other.npz", a=1, b=2)
    escapes = 0
    for command in COMMANDS:
        arguments = [{"IN": source, "\0": ""}.get(word, word) for word in command.split()]
        result = subprocess.run([PROGRAM, *arguments], capture_output=True, check=False)
        assert 0 <= result.returncode <= 3
        printed = (result.stdout + result.stderr).decode()
        assert not CONTROLS.search(printed), command
        escapes += "\\x1b" in printed or "\\u001b" in printed
        if "--json" in command and (result.stdout or result.returncode == 0):
            json.loads(result.stdout, parse_constant=refuse)
    assert escapes > 1
