"""Each read and each write fails in turn, and the program is killed at each step and at random."""

import hashlib
import itertools
import os
import random
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from judges.arrays import gaussian
from judges.folders import write_multimodal
from judges.programs import BUILD, PROGRAM, run
from judges.safetensors_files import write_arrays
from judges.samples import SOURCES

OUT = Path("out")
# The arguments after the source. All but the folders and new.gguf replace an earlier output.
OUTPUTS = [
    "out/x.safetensors",
    "out/x.gguf --quantize Q8_0",
    "out/x.sbs --quantize sfp",
    "out/x.npz",
    "out/x.npz --compress",
    "out/x.npy --include a",
    "out/x.tif --include a",
    "out/x.safetensors --max-shard-size 1",
    "out/x.gguf --max-shard-size 1",
    "out/x.gguf --mmproj out/mmproj.gguf",
    "out/new.gguf --mmproj out/mmproj.gguf",
    "out/folder/",
    "out/folder/ --max-shard-size 1 --quantize nf4",
]
# Without these, the job has another way, or is already done.
DISPENSABLE = {"fsync", "link", "symlink", "mkdir", "rename", "lstat", "readlink"}


def snapshot(hidden=True):
    """What each name leads to. A kill may leave the hidden ones."""
    files = (path for path in OUT.rglob("*") if path.is_file())
    shown = (path for path in files if hidden or not any(p[0] == "." or ".partial" in p for p in path.parts))
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in shown}


def names():
    return {(path, path.is_symlink()) for path in OUT.rglob("*")}


def faulty(kind, at, *arguments):
    """The result, and the call that failed; None if the run had no such call."""
    environment = {"LD_PRELOAD": str(BUILD / "tests/libfaults.so"), "FAULT_KIND": kind, "FAULT_AT": str(at)}
    result = subprocess.run(
        [PROGRAM, *map(str, arguments)], env=os.environ | environment, capture_output=True, text=True, timeout=60
    )
    return result, result.stderr.partition("fault in ")[2].partition("\n")[0] or None


class Job:
    def __init__(self, arguments, rows=600):
        for seed, name in enumerate(["old", "new"]):
            if "--mmproj" in arguments:
                write_multimodal(Path(name), seed)
                continue
            Path(name).mkdir()
            Path(name, "config.json").write_text("{}")
            arrays = {
                "a": gaussian(rows, 512, seed=seed),
                "b.weight": gaussian(64, 64, seed=seed),
                "c": gaussian(1, 32, seed=seed),
            }
            write_arrays(Path(name, "model.safetensors"), arrays)
        self.arguments = ["convert", "new", *arguments.split(), "--threads", "2"]
        self.arguments += ["--raw"] * ("--mmproj" not in arguments)
        (OUT / "apart" if "apart" in arguments else OUT).mkdir(parents=True)
        if "folder" not in arguments and "new" not in arguments:
            run("convert", "old", *self.arguments[2:])
        shutil.copytree(OUT, "before")
        self.old, self.old_names = snapshot(), names()
        start = time.monotonic()
        run(*self.arguments)
        self.seconds = time.monotonic() - start
        self.new, self.new_names = snapshot(), names()
        assert self.new != self.old

    def reset(self):
        shutil.rmtree(OUT)
        shutil.copytree("before", OUT)

    def check_after_a_kill(self):
        left = snapshot(hidden=False)
        assert left in (self.old, self.new)
        if left == self.old or self.old:
            # A next run that fails loses nothing either, and one that works tidies up.
            assert faulty("read", 3, *self.arguments)[0].returncode == 1
            assert snapshot(hidden=False) == left
            run(*self.arguments)
            assert {name for name in names() if name[0].suffix != ".tmp"} == self.new_names


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("command", ["convert", "verify", "diff"])
def test_each_read_fails(kind, command):
    source = SOURCES[kind]()
    OUT.mkdir()
    (old := OUT / "x.gguf").write_text("old")
    arguments = [command, source, *{"convert": [old, "--raw"], "verify": [], "diff": [source]}[command], "--threads", 2]
    before = snapshot()
    for at in itertools.count():
        result, call = faulty("read", at, *arguments)
        if not call:
            break
        if command == "diff" and result.returncode == 0:  # A file that holds only metadata does not change the status.
            assert re.search("not compared.*Input/output error", result.stdout, re.DOTALL), at
            continue
        assert (result.returncode, result.stdout) == (1, ""), at
        assert "Input/output error" in result.stderr
        assert snapshot() == before
    assert (result.returncode, at > 2) == (0, True)


@pytest.mark.parametrize("arguments", [*OUTPUTS, "out/x.gguf --mmproj out/apart/mmproj.gguf"])
def test_each_write_fails(arguments):
    job = Job(arguments)
    for at in itertools.count():
        job.reset()
        result, call = faulty("write", at, *job.arguments)
        if result.returncode == 0:
            assert call is None or call in DISPENSABLE
            assert (snapshot(), names()) == (job.new, job.new_names), call
        else:
            assert result.returncode == 1
            assert "No space left" in result.stderr
            assert (snapshot(), names()) == (job.old, job.old_names), call
        if not call:
            break
    assert at > 3


@pytest.mark.parametrize("arguments", OUTPUTS)
def test_a_kill_at_each_step(arguments):
    job = Job(arguments, rows=64)
    for at in itertools.count():
        job.reset()
        if not faulty("kill", at, *job.arguments)[1]:
            break
        job.check_after_a_kill()
    assert at > 3


@pytest.mark.parametrize("arguments", OUTPUTS)
def test_kills_at_random_moments(arguments):
    job, moments = Job(arguments), random.Random(0)
    for _ in range(8):
        job.reset()
        with subprocess.Popen([PROGRAM, *job.arguments], stderr=subprocess.DEVNULL) as process:
            time.sleep(moments.uniform(0, 1.2 * job.seconds))
            process.kill()
        job.check_after_a_kill()


def test_links_among_the_old_shards_stay_as_they_were():
    job = Job("out/x.gguf --max-shard-size 1", rows=64)
    first = min(OUT.iterdir()).name
    for at in itertools.count():
        job.reset()
        (OUT / first).rename("blob")
        (OUT / first).symlink_to("../blob")
        result, call = faulty("write", at, *job.arguments)
        assert snapshot() == (job.old if result.returncode else job.new)
        assert result.returncode == 0 or os.readlink(OUT / first) == "../blob"
        if not call:
            break


@pytest.mark.parametrize("name", ["x.gguf", "x.safetensors"])
@pytest.mark.parametrize("kind", ["read", "write", "kill"])
def test_a_fault_at_each_step_of_an_edit_leaves_a_whole_file(name, kind):
    OUT.mkdir()
    run("convert", write_arrays(Path("in.safetensors"), {"w": gaussian(300, 256)}), path := OUT / name)
    old, arguments = path.read_bytes(), ["edit", path, "--metadata", f"name={'x' * 100}"]
    run(*arguments)
    new, survived = path.read_bytes(), []
    for at in itertools.count():
        path.write_bytes(old)
        result, call = faulty(kind, at, *arguments)
        assert path.read_bytes() in {0: [new], 1: [old], -9: [old, new]}[result.returncode], call
        assert kind == "kill" or list(OUT.iterdir()) == [path]
        survived += [call] * (result.returncode == 0)
        if not call:
            break
    assert at > 2
    # A buffer takes over wherever the kernel's copy stops. A file system that shares extents has less to copy.
    assert kind != "write" or "copy_file_range" in survived
