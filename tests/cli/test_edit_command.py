"""What `tensorferry edit` prints, and what it needs of the disk and of memory."""

import os
import resource
from pathlib import Path

import pytest

from judges.arrays import gaussian
from judges.gguf_files import read_keys
from judges.programs import convert, error_of, peak_memory, run
from judges.safetensors_files import write_arrays

FILE = Path("m.gguf")
CHANGE = ["--metadata", f"name={'x' * 100}"]


@pytest.fixture(autouse=True)
def file(here):
    source = write_arrays(Path("m.safetensors"), {"w": gaussian(300, 256)}, {"name": "old", "gone": "\x1b[2J"})
    convert(source, FILE)


def test_it_says_what_it_changes():
    Path("n=3.txt").write_text("3\n")
    options = ["--metadata", "name=new", "--metadata-file", "n:u8=n=3.txt", "--remove-metadata", "g*"]
    lines = 'change name: str "old" -> "new"\nremove gone: str "\\u001b[2J"\nadd    n: u8 3\n'
    assert run("edit", FILE, *options, "--dry-run").stdout == lines + "would change 3 keys of m.gguf\n"
    assert run("edit", FILE, *options).stderr.startswith(lines + "changed 3 keys of m.gguf: 307 kB")
    assert read_keys(FILE) == {"name": "new", "n": 3}
    assert run("edit", FILE, *options[:4]).stderr == "nothing to change in m.gguf\n"
    assert run("edit", FILE, *CHANGE, "--quiet").stderr == ""


@pytest.mark.parametrize("options", [[], ["--metadata", "a"], ["--metadata", "a:u8=256"], ["--chat-template", ""]])
def test_wrong_usage(options):
    assert error_of("edit", FILE, *options, status=2).startswith("error: ")


def test_running_out_of_room_loses_nothing():
    old = FILE.read_bytes()
    limit = (100_000, 100_000)
    assert "too large" in error_of(
        "edit", FILE, *CHANGE, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    assert (FILE.read_bytes(), len(os.listdir())) == (old, 2)


def test_memory_does_not_grow_with_the_tensors():
    large = write_arrays(Path("large.safetensors"), {"w": gaussian(1024, 1024).repeat(20, axis=0)})
    assert peak_memory("edit", large, *CHANGE) < peak_memory("edit", "m.safetensors", *CHANGE) + (16 << 20)


def test_it_shows_where_a_long_text_changes():
    run("edit", FILE, "--metadata", f"name={'é' * 200} old end")
    said = run("edit", FILE, "--metadata", f"name={'é' * 200} new end", "--dry-run").stdout
    assert said.startswith(f'change name: str "...{"é" * 10} old end" -> "...{"é" * 10} new end"')


def test_a_misspelled_key_gets_a_suggestion():
    run("edit", FILE, "--metadata", "general.architecture=llama", "--metadata", "llama.context_length=8")
    assert 'did you mean "llama.context_length"?' in run("edit", FILE, "--metadata", "llama.context_lenght=9").stderr
