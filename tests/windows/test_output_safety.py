"""A failed call, a kill, Ctrl-C or a destination that is open elsewhere leaves the old output."""

import itertools
import shutil
import signal
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from judges import programs, wine
from judges.arrays import gaussian
from judges.folders import write_multimodal
from judges.safetensors_files import write_arrays
from judges.same_bytes import files_in
from judges.samples import SOURCES

OUT = Path("out")
SINGLE = ["convert in out/x.gguf --quantize Q8_0", "convert in out/x.npz --compress", "edit out/x.gguf --metadata k=v"]
# Each of these jobs has the file by which a reader opens its output.
SEVERAL = {
    "convert in out/folder/ --max-shard-size 1": "out/folder",
    "convert in out/s.gguf --max-shard-size 1": "out/s-00001-of-00002.gguf",
    "convert in out/s.safetensors --max-shard-size 1": "out/s.safetensors.index.json",
    "convert hf out/x.gguf --mmproj out/mmproj.gguf": "out/x.gguf",
}
JOBS = [*SINGLE, *SEVERAL]


def state(hidden=True):
    """Returns each file's bytes, and None for each folder. A kill may leave the hidden ones."""
    entries = dict.fromkeys(OUT.rglob("*")) | files_in(OUT)
    return {p: entries[p] for p in entries if hidden or not any(x[0] == "." or ".partial" in x for x in p.parts)}


def reset():
    shutil.rmtree(OUT)
    shutil.copytree("old", OUT)


@pytest.fixture
def old():
    """Writes the sources, and old outputs with other values."""
    OUT.mkdir()
    write_multimodal(seed=1)
    write_arrays(Path("in"), {"a": gaussian(64, 64, seed=2), "b": gaussian(3, 64, seed=3)})
    for job in JOBS:
        if job.startswith("convert") and "folder" not in job:
            programs.run(*job.split())
    programs.run("edit", "out/x.gguf", "--metadata", "old=1")
    shutil.rmtree("hf")
    write_multimodal()
    SOURCES["safetensors"]().replace("in")
    shutil.copytree(OUT, "old")
    return state()


def each_fault(kind, job):
    """Yields the exit status and the message of a run that fails at each call in turn."""
    for at in itertools.count():
        reset()
        fault = {"FAULT_KIND": kind, "FAULT_AT": str(at)}
        faulty = wine.WINDOWS_BUILD / "tests/windows/faulty.exe"
        process = wine.start(*job.split(), exe=faulty, env=fault, bufsize=0)
        message = next((line.decode() for line in process.stderr if b"fault in" in line), "")
        if message and kind == "kill":
            process.kill()
            process.wait()
            wine.run("--version")  # Meanwhile Wine's server closes the files of the dead process.
        status, _, rest = wine.finish(process)
        message += rest
        if "fault in" not in message:
            assert (status, at > 1) == (0, True), message
            return
        yield status, message


def result_of(job):
    programs.run(*job.split())
    return state()


@pytest.mark.parametrize("job", JOBS)
def test_each_write_fails(job, old):
    new = result_of(job)
    for status, message in each_fault("write", job):
        if status == 0:  # The job had another way.
            assert "WriteFile" not in message
            assert state() == new, message
        else:
            assert (status, "No space left" in message) == (1, True), message
            assert state() == old, message


@pytest.mark.parametrize("job", SINGLE)
def test_each_read_fails(job, old):
    for status, message in each_fault("read", job):
        assert (status, "cannot read" in message) == (1, True), message
        assert state() == old


@pytest.mark.parametrize("job", SINGLE)
def test_a_kill_at_each_call(job, old):
    new = result_of(job)
    for _, message in each_fault("kill", job):
        assert state(hidden="WriteFile" in message) in (old, new), message


@pytest.mark.parametrize("job", SEVERAL)
def test_a_kill_never_mixes_old_and_new_files(job, old):
    """Files move one at a time, and meanwhile a reader finds no output. The next run puts the old files back."""
    new = result_of(job)
    for _, message in each_fault("kill", job):
        if state(hidden=False) not in (old, new):
            assert "SetFileInformationByHandle" in message
            assert not Path(SEVERAL[job]).exists()
            assert set(old.values()) <= set(state().values())
        if not Path("out/folder").exists():
            wine.run(*job.split())
        assert state(hidden=False) == new, message
        assert not list(OUT.glob("*.partial"))


@pytest.mark.parametrize("output", ["x.gguf", "s.gguf --max-shard-size 1", "folder/"])
def test_ctrl_c(output, old, web):
    """The server holds back the tensors, so the job is under way when the signal comes."""
    write_arrays(Path("in.safetensors"), {name: gaussian(2048, 2048) for name in "ab"})
    under_way = threading.Event()

    def answer(request):
        if request.range and request.range[1] > 8 << 20:
            under_way.set()
            return replace(web.usual(request), cut=1 << 20, stalls=True)  # The first answer holds the header too.
        return web.usual(request)

    web.answer = answer
    process = wine.start("convert", f"{web.url}/in.safetensors", *f"out/{output}".split())
    assert under_way.wait(60)
    while state().keys() == old.keys() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    status, _, message = wine.finish(process)
    assert status == 0xC000013A & 0xFF  # This is STATUS_CONTROL_C_EXIT, as Wine passes it on.
    assert message == "interrupted; nothing was written\n"
    assert state() == old


@pytest.mark.parametrize("sharing", ["read", "none", "mapped"])
@pytest.mark.parametrize(
    ("job", "held"),
    [
        ("convert in out/x.gguf", "x.gguf"),
        ("edit out/x.gguf --metadata k=v", "x.gguf"),
        ("edit out/x.gguf --metadata old=2", "x.gguf"),
        ("convert in out/s.gguf --max-shard-size 1", "s-00002-of-00002.gguf"),
        ("convert hf out/x.gguf --mmproj out/mmproj.gguf", "mmproj.gguf"),
    ],
)
def test_a_destination_that_is_open_elsewhere(job, held, sharing, old):
    new = result_of(job)
    reset()
    with wine.held_open(OUT / held, sharing):
        status, _, message = wine.finish(wine.start(*job.split()))
    if status == 0 and sharing == "mapped":  # Windows lets a file that is only mapped be renamed.
        assert state(hidden=False) == new
        return
    assert (status, held in message, "open in another program" in message) == (1, True, True), message
    assert state() == old


def test_a_source_that_is_open_elsewhere():
    source = SOURCES["gguf"]()
    with wine.held_open(source, "read"):
        wine.run("convert", source, "out.npz")
    with wine.held_open(source, "none"):
        assert "open in another program" in wine.error_of("inspect", source)
