"""The program's streams and stack, and what is packaged and installed."""

import json
import os
import pty
import shutil
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from judges import programs, wine
from judges.programs import ROOT
from judges.safetensors_files import write_arrays
from judges.samples import SOURCES

WINDOWS_OWN = {f"{name}.dll" for name in ("advapi32", "bcrypt", "crypt32", "secur32", "shell32", "ws2_32")}
WINDOWS_OWN |= {"kernel32.dll", "msvcrt.dll"}
NAME = "größe 模型 😀"


def test_a_pipe_or_a_file_gets_utf_8_with_plain_line_ends():
    source = write_arrays(Path("in.safetensors"), {NAME: np.ones(3, "f4")})
    expected = programs.run("inspect", source).stdout
    assert NAME in expected
    assert wine.run("inspect", source) == expected
    wine.run("/c", wine.on_drive_z(wine.EXE), "inspect", source, ">", "out.txt", exe="cmd")
    assert Path("out.txt").read_bytes() == expected.encode()


def test_a_console_shows_any_name():
    source = write_arrays(Path("in.safetensors"), {"größe_модель": np.ones(3, "f4")})
    screen, terminal = pty.openpty()
    process = wine.start("inspect", source, stdin=terminal, stdout=terminal, stderr=terminal, start_new_session=True)
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while piece := os.read(screen, 4096):
            shown += piece
    os.close(screen)
    assert (process.wait(60), "größe_модель" in shown.decode()) == (0, True)


def test_arguments_are_not_expanded_as_globs():
    source = SOURCES["safetensors"]()
    Path("a.txt").touch()
    wine.run("convert", source, "out.npz", "--include", "a*")
    assert list(np.load("out.npz")) == ["a"]


def test_wrong_usage():
    assert "--nonsense" in wine.error_of("inspect", "x", "--nonsense", status=2)
    assert wine.run("convert", "--help") == programs.run("convert", "--help").stdout


def test_the_stack_holds_the_deepest_nesting_and_the_longest_name():
    source = write_arrays(Path("in.safetensors"), {"a" * 512: np.ones(3, "f4")})
    wine.run("convert", source, "out.npz", "--rename-regex", "^((a|b)|(c))*$=x")
    assert list(np.load("out.npz")) == ["x"]
    Path("model").mkdir()
    source.rename("model/model.safetensors")
    Path("model/config.json").write_text('{"a": ' + "[" * 998 + "]" * 998 + "}")
    wine.run("convert", "model", "copy/", "--dtype", "f16", "--max-nesting", 1000)


def test_the_handoff_benchmark():
    results = json.loads(wine.run("bench", "handoff", "--json"))["results"]
    assert {"memcpy", "dlpack"} <= {row["route"] for row in results}


def test_the_package():
    script = ROOT / "scripts/windows_package.py"
    subprocess.check_call([sys.executable, script, wine.WINDOWS_BUILD, wine.LIBRARIES / "licenses", "dist"])
    version = programs.run("--version").stdout.split()[1]
    with zipfile.ZipFile(f"dist/tensorferry-{version}-windows-x86_64.zip") as package:
        package.extractall("unpacked")
    assert {"README.md", "LICENSE", "NOTICE", "licenses"} < set(os.listdir("unpacked"))
    assert {"curl.txt", "nettle.txt", "zlib.txt", "mingw-w64.txt", "LGPL-3"} < set(os.listdir("unpacked/licenses"))
    exe = Path("unpacked/tensorferry.exe")
    assert wine.imports_of(exe) <= WINDOWS_OWN
    assert version in wine.run("--version", exe=exe)
    assert (ROOT / "cli/windows/tensorferry.manifest").read_bytes() in exe.read_bytes()
    assert f"ProductVersion\0{version}".encode("utf-16-le") in exe.read_bytes()


def test_the_examples_build_against_the_installed_libraries():
    prefix = Path("prefix").absolute()
    subprocess.check_call(["cmake", "--install", wine.WINDOWS_BUILD, "--prefix", prefix])
    options = [f"-DCMAKE_FIND_ROOT_PATH={prefix}", "-DCMAKE_EXE_LINKER_FLAGS=-static"]
    toolchain = ROOT / "cmake/mingw.cmake"
    subprocess.check_call(["cmake", "-GNinja", "-S", ROOT / "examples", "-Bout", "--toolchain", toolchain, *options])
    subprocess.check_call(["ninja", "-C", "out", "-j1"])
    wine.run("model\\", exe="out/write_model.exe")
    wine.run("convert", "model", "model.gguf", "--quantize", "Q4_K_M", exe=prefix / "bin/tensorferry.exe")
    assert "blk.3.ffn_norm.weight: 1 to 1" in wine.run("model.gguf", exe="out/tensor_ranges.exe")

    dll = Path(shutil.copy(prefix / "bin/libtensorferry.dll", "out"))
    assert wine.imports_of(dll) <= WINDOWS_OWN
    assert dll.name in wine.imports_of("out/load_model.exe")
    loaded = wine.run("model\\", ".\\again.gguf", "quantize=Q8_0", exe="out/load_model.exe")
    assert "model.norm.weight: f32, 2048 bytes, first value 1" in loaded
    programs.run("diff", "again.gguf", programs.convert("model", Path("expected.gguf"), "--quantize", "Q8_0"))
