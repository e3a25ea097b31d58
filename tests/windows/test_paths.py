"""Paths as people write them on Windows, and files over 4 GiB."""

import json
import os
import shutil
import subprocess
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest

from judges import programs, wine
from judges.folders import write_folder
from judges.safetensors_files import entry, handmade
from judges.same_bytes import files_in
from judges.samples import SOURCES

LONG = "/".join(["a long folder's name " * 4 + "ends"] * 4)


@pytest.fixture
def on_drive_c(monkeypatch):
    """Runs the test in a new folder at the root of C:, and returns its name."""
    with tempfile.TemporaryDirectory(dir=wine.DRIVE_C) as folder:
        monkeypatch.chdir(folder)
        yield Path(folder).name


@pytest.fixture
def share(on_drive_c):
    """Has Wine show that folder as a network share too."""
    link = wine.PREFIX / "dosdevices/unc/server" / on_drive_c
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(Path.cwd())
    yield on_drive_c
    link.unlink()


def contents_of(folder):
    return {path.relative_to(folder): contents for path, contents in files_in(Path(folder)).items()}


def assert_every_kind_of_output(folder, spell):
    """Works in `folder`. `spell` turns a path within that folder into the path that the program gets."""
    Path(folder).mkdir(parents=True)
    write_folder(folder=Path(folder, "hf"), num_hidden_layers=1)
    shutil.copytree(folder, "expected")
    for job in [
        "convert @hf @x.gguf",
        "convert @hf/ @x.gguf --quantize Q8_0",
        "edit @x.gguf --metadata-file general.description=@hf/config.json",
        "convert @x.gguf @back/",
        "convert @back/model.safetensors @x.safetensors --max-shard-size 100kB",
        "convert @back @x.safetensors --max-shard-size 100kB --dtype f16",
        "convert @x.gguf @{quant}/y.gguf --quantize F16,BF16",
        "show @x.gguf output.weight --png @x.png",
    ]:
        words = [word.partition("@") for word in job.split()]
        wine.run(*(before + (spell(path) if path else "") for before, _, path in words))
        programs.run(*job.replace("@", "").split(), cwd="expected")
    assert contents_of(folder) == contents_of("expected")


@pytest.mark.parametrize("folder", ["größe 模型 😀", "a&b %PATH% #1 [x];", LONG], ids=["unicode", "signs", "long"])
def test_names_of_folders(folder):
    assert_every_kind_of_output(folder, lambda path: f"{folder}/{path}".replace("/", "\\"))


@pytest.mark.parametrize(
    "start",
    [
        "C:\\TOP\\work\\",
        "c:/TOP/work/",
        "C:/TOP\\work//",
        "C:work\\",
        "\\TOP\\work\\",
        "/TOP/work/",
        ".\\WORK\\",
        "..\\TOP\\work\\.\\",
        "\\\\?\\C:\\TOP\\work\\",
        "\\\\server\\TOP\\work\\",
        "\\\\?\\UNC\\server\\TOP\\work\\",
    ],
)
def test_forms_of_paths(start, share):
    assert_every_kind_of_output("work", lambda path: start.replace("TOP", share) + path.replace("/", "\\"))


def test_names_of_files():
    source = SOURCES["safetensors"]().rename("𠮷 größe.safetensors")
    wine.run("convert", source, "模型😀.gguf", "--max-shard-size", 1)
    wine.run("diff", source, "模型😀-00001-of-00002.gguf")
    assert set(os.listdir()) == {source.name, "模型😀-00001-of-00002.gguf", "模型😀-00002-of-00002.gguf"}
    assert "𠮷 fehlt.gguf" in wine.error_of("inspect", "𠮷 fehlt.gguf")


@pytest.mark.parametrize("url", ["file:///C:/TOP/gr%C3%B6%C3%9Fe%201.gguf", "file:///c%3A/TOP/größe 1.gguf"])
def test_file_urls(url, on_drive_c):
    SOURCES["gguf"]().rename("größe 1.gguf")
    assert json.loads(wine.run("inspect", url.replace("TOP", on_drive_c), "--json"))["format"] == "gguf"


def test_an_output_on_another_drive(on_drive_c, tmp_path):
    source = SOURCES["safetensors"]()
    wine.run("convert", source, wine.on_drive_z(tmp_path / "out") + "\\")
    programs.run("diff", source, tmp_path / "out")


@pytest.mark.parametrize("spelling", ["IN.GGUF", "in.gguf.", "in.gguf ", "C:in.gguf", "x\\..\\in.gguf"])
def test_the_source_is_not_overwritten_by_another_of_its_names(spelling, on_drive_c):
    source = SOURCES["gguf"]()
    before = files_in()
    wine.error_of("convert", source, spelling, "--to", "npz")
    assert files_in() == before


@pytest.mark.parametrize("name", ["CON", "aux", "x.gguf:stream", "a?.gguf", "a|b.gguf", 'out" --quantize Q8_0'])
def test_names_that_no_file_can_have(name):
    source = SOURCES["gguf"]()
    assert name in wine.error_of("convert", source, name, "--to", "gguf").replace('\\"', '"')
    assert os.listdir() == [source.name]


@pytest.mark.parametrize("shard", ["..\\outside", "C:outside", "Z:\\outside", "\\outside", "inside:stream", "NUL"])
def test_an_index_names_only_files_in_its_folder(shard):
    Path("model").mkdir()
    shutil.copy(SOURCES["safetensors"]().rename("outside"), "model/inside")
    Path("model/model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": shard, "b": shard}}))
    assert "outside" in wine.error_of("inspect", "model").replace(shard, "outside")


def checksum_of(path):
    checksum = 0
    with open(path, "rb") as file:
        while piece := file.read(1 << 22):
            checksum = zlib.crc32(piece, checksum)
    return checksum, os.path.getsize(path)


def test_files_over_4_gib():
    size, tail = 2**32 + 2**20, np.arange(1000, dtype="u1")
    head = handmade({"large": entry("U8", [size], 0, size), "tail": entry("U8", [1000], size, size + 1000)})
    source, output = Path("in.safetensors"), Path("out.npz")
    try:
        with source.open("wb") as file:
            file.write(head)
            for offset in (0, 2**31 - 500, 2**32 - 500, size):
                file.seek(len(head) + offset)
                file.write(tail)
        subprocess.check_call([programs.PROGRAM, "convert", source, output, "-q"])
        expected = checksum_of(output)
        output.unlink()
        wine.run("convert", source, output)
        assert checksum_of(output) == expected
        wine.run("verify", output)
        wine.run("convert", output, "tail.npy", "--include", "tail")
        assert np.array_equal(np.load("tail.npy"), tail)
    finally:
        source.unlink()
        output.unlink(missing_ok=True)
