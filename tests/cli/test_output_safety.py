"""The destination appears whole or not at all."""

import os
import pty
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from judges.arrays import gaussian
from judges.programs import PROGRAM, convert, error_of, inspect, run
from judges.safetensors_files import entry, handmade

IN = Path("in.safetensors")


def snapshot():
    return {path: path.read_bytes() if path.is_file() else None for path in Path().rglob("*") if path != IN}


@pytest.fixture
def small():
    save_file({"a": gaussian(100, 256), "b": gaussian(1000, 256)}, IN)


@pytest.fixture
def slow():
    """Arguments for a job that takes many seconds, on a sparse file."""
    half = 1 << 30
    header = {name: entry("F32", [half // 1024, 256], i * half, (i + 1) * half) for i, name in enumerate("ab")}
    IN.write_bytes(handmade(header))
    os.truncate(IN, IN.stat().st_size + 2 * half)
    return ["--quantize", "Q4_K", "--to", "gguf", "--threads", "2"]


def wait_until_writing(process):
    deadline = time.monotonic() + 60
    while int(Path(f"/proc/{process.pid}/io").read_text().split()[3]) == 0:
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize(
    "arguments", ["old.gguf", "new.safetensors", "old.npz --compress", "folder/", "old.gguf --max-shard-size 1"]
)
def test_running_out_of_room_loses_nothing(small, arguments):
    Path("old.gguf").write_text("old")
    Path("old.npz").write_text("old")
    before = snapshot()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    assert "File too large" in error_of("convert", IN, *arguments.split(), preexec_fn=limit_file_size)
    assert snapshot() == before


@pytest.mark.parametrize(
    ("number", "destination"),
    [
        (signal.SIGINT, "old.gguf"),
        (signal.SIGKILL, "old.gguf"),
        (signal.SIGKILL, "new.gguf"),
        (signal.SIGINT, "folder/"),
        (signal.SIGTERM, "folder/"),
    ],
)
def test_a_signal_loses_nothing(slow, number, destination):
    Path("old.gguf").write_text("old")
    before = snapshot()
    with subprocess.Popen(
        [PROGRAM, "convert", IN, destination, *slow], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        wait_until_writing(process)
        process.send_signal(number)
    assert process.returncode == -number
    assert snapshot() == before


def test_a_folder_is_written_through_a_link_whose_text_ends_in_a_slash():
    Path("real").mkdir()
    os.symlink("real/", "link")
    save_file({"w": gaussian(2, 32)}, "own.safetensors")
    run("convert", "own.safetensors", "link/")
    assert (Path("link").is_symlink(), os.listdir("real")) == (True, ["model.safetensors"])


def test_the_next_run_removes_what_a_killed_one_staged(slow):
    with subprocess.Popen([PROGRAM, "convert", IN, "folder/", *slow]) as process:
        wait_until_writing(process)
        process.kill()
    assert sorted(map(str, snapshot())) == ["folder.partial", "folder.partial/.tensorferry"]
    Path("folder.partial/model-00001-of-00009.gguf").write_text("stale")
    np.save("small.npy", [1])
    run("convert", "small.npy", "folder/")
    assert sorted(map(str, snapshot())) == ["folder", "folder/model.safetensors", "small.npy"]


def test_a_terminal_gets_a_progress_bar(slow):
    reader, terminal = pty.openpty()
    command = [PROGRAM, "convert", IN, "out.gguf", *slow]
    with subprocess.Popen(command, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(terminal)
        shown = b""
        while b"left" not in shown:
            shown += os.read(reader, 1000)
        process.terminate()
    os.close(reader)
    assert b"of 302 MB" in shown
    assert b"B/s" in shown


def test_a_bad_value_late_in_the_job_leaves_no_output():
    weights = gaussian(4000, 256)
    weights[-1, -1] = np.nan
    save_file({"w": weights}, IN)
    assert '"w" holds a NaN' in error_of("convert", IN, "out.gguf", "--quantize", "Q8_0")
    assert not snapshot()


def test_the_source_is_never_the_destination(small):
    Path("link.safetensors").symlink_to(IN)
    os.link(IN, "hard.safetensors")
    for name in [IN, IN.resolve(), "link.safetensors", "hard.safetensors"]:
        assert "is the source" in error_of("convert", IN, name)
    run("convert", IN, "m/", "--max-shard-size", 1)
    assert "is the source" in error_of("convert", "m", "m/model-00002-of-00002.safetensors")
    assert "is the source" in error_of("convert", IN, IN, "--max-shard-size", 1)
    Path("m/config.json").write_text("{}")
    assert "part of the source" in error_of("convert", "m", "m/config.json", "--to", "npz")


def test_a_folder_of_the_users_with_the_staging_name_is_left_alone(small):
    Path("out.partial").mkdir()
    Path("out.partial/thesis.txt").write_text("mine")
    run("convert", IN, "out/")
    assert sorted(map(str, snapshot())) == ["out", "out.partial", "out.partial/thesis.txt", "out/model.safetensors"]


def test_destinations_that_are_refused(small):
    Path("full").mkdir()
    Path("full/file").write_text("mine")
    os.mkfifo("pipe.npz")
    before = snapshot()
    assert "not empty" in error_of("convert", IN, "full/")
    assert "Is a directory" in error_of("convert", IN, "full", "--to", "npz")
    assert "not a regular file" in error_of("convert", IN, "pipe.npz")
    assert "No such file" in error_of("convert", IN, "absent/out.npz", "--dry-run")
    assert snapshot() == before


def test_empty_folders_and_links_are_filled(small):
    for name in ("empty", "working", "elsewhere"):
        Path(name).mkdir()
    run("convert", IN, "empty/")
    run("convert", IN.resolve(), "./", cwd="working")
    assert os.listdir("empty") == os.listdir("working") == ["model.safetensors"]
    Path("link.npz").symlink_to("elsewhere/real.npz")
    assert convert(IN, Path("link.npz")).is_symlink()
    assert inspect("elsewhere/real.npz")["format"] == "npz"
