"""What the small library depends on, and the ways in which an engine builds and links it."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest

from judges import gguf_files, samples
from judges.models import write_model
from judges.programs import BUILD, PEERS, ROOT, run_peer

SMALL = BUILD / "small"
ENGINE = ROOT / "tests/small/engine"


def call(*command):
    return subprocess.check_output(list(map(str, command)), text=True)


def searches_of(source, *options):
    """Configures a project in the folder "b", and returns what its files and ours look for."""
    call(
        "cmake",
        "-GNinja",
        "-S",
        source,
        "-B",
        "b",
        "--trace-format=json-v1",
        "--trace-redirect=trace",
        "--trace-expand",
        *options,
    )
    commands = [json.loads(line) for line in Path("trace").read_text().splitlines()[1:]]
    return {
        command["args"][0]
        for command in commands
        if re.fullmatch("find_(package|path|library|file|program|dependency)", command["cmd"])
        and not command["file"].startswith("/usr/")
    }


def test_configuring_looks_for_four_libraries():
    assert searches_of(ROOT, "-DTENSORFERRY_SMALL=ON") == {"Threads", "hwy", "ZLIB", "fmt", "nlohmann_json"}


def test_the_installed_package_looks_for_three(prefix):
    found = searches_of(ROOT / "tests/small", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert found == {"tensorferry", "Threads", "hwy", "ZLIB", "fmt"}
    assert not (prefix / "bin").exists()


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="it asks Debian's packages")
def test_the_compiler_read_the_headers_of_no_other_library():
    headers = {
        str(Path(line).resolve())
        for line in call("ninja", "-C", SMALL, "-t", "deps").split()
        if line.startswith("/usr/")
    }
    packages = {line.partition(":")[0] for line in call("dpkg-query", "--search", *headers).splitlines()}
    others = {name for name in packages if not re.fullmatch(r"(libc6|linux-libc|lib(stdc\+\+|gcc)-\d+)-dev", name)}
    assert others == {"libhwy-dev", "libfmt-dev", "zlib1g-dev", "nlohmann-json3-dev"}


def test_every_object_links_with_three_libraries():
    archive = ["-Wl,--whole-archive", SMALL / "src/libtensorferry.a", "-Wl,--no-whole-archive"]
    call("c++", "-shared", "-o", "all.so", "-Wl,--no-undefined", *archive, "-lhwy", "-lfmt", "-lz")
    needed = set(re.findall(r"NEEDED.*\[(lib[a-z_+]+)", call("readelf", "--dynamic", SMALL / "c/libtensorferry.so")))
    assert needed <= {"libhwy", "libfmt", "libz", "libstdc++", "libgcc_s", "libm", "libc"}


def test_a_function_that_is_left_out_does_not_link(prefix):
    Path("a.cc").write_text('#include <tensorferry/convert.h>\nint main() { ferry::convert("a", "b"); }\n')
    archive = next(prefix.rglob("libtensorferry.a"))
    command = ["c++", "-std=c++20", f"-I{prefix}/include", "a.cc", archive, "-lhwy", "-lfmt", "-lz"]
    assert re.search("undefined .*ferry::convert", subprocess.run(command, capture_output=True, text=True).stderr)


@pytest.mark.parametrize("matrix", ["blk.0.ffn_up.weight", "output.weight"])
def test_the_ggml_example_multiplies(examples, matrix):
    run_peer("llama-quantize", write_model(Path("m.gguf")), "q.gguf", "Q4_K_M")
    values = {t.name: gguf.dequantize(t.data, t.tensor_type) for t in gguf.GGUFReader("q.gguf").tensors}
    for way in ("copy", "map"):
        printed = call(examples / "ggml_matmul", "q.gguf", matrix, "output_norm.weight", way)
        # ggml rounds the vector to eight bits.
        expected = values[matrix] @ values["output_norm.weight"]
        np.testing.assert_allclose(np.array(printed.split(), "f4"), expected, atol=0.005)


def test_the_c_example_loads_but_does_not_convert(examples):
    model = write_model(Path("m.gguf"))
    assert "output_norm.weight: f32" in call(examples / "load_model", model)
    result = subprocess.run([examples / "load_model", model, "out.npz"], capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search("FERRY_ERROR_UNSUPPORTED: .*the small library", result.stderr)
    assert not Path("out.npz").exists()


def test_the_c_library_exports_all_of_its_header():
    declared = set(re.findall(r"^FERRY_API [^(]*?(ferry_\w+)\(", (ROOT / "include/tensorferry/c.h").read_text(), re.M))
    assert "ferry_convert" in declared
    assert declared <= set(re.findall(r"ferry_\w+", call("nm", "-D", "--defined-only", SMALL / "c/libtensorferry.so")))


def test_an_engine_gets_nothing_but_the_library_and_its_flags_change_no_result(full):
    found = searches_of(ENGINE, "-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    assert found == {"Threads", "hwy", "ZLIB", "fmt"}
    commands = json.loads(Path("b/compile_commands.json").read_text())
    assert set(re.findall(r"CMakeFiles/(\w+)\.dir", str(commands))) == {"engine", "tensorferry", "tensorferry_control"}
    [own] = [entry["command"] for entry in commands if entry["file"].endswith("transcript.cc")]
    flags = {word for word in own.split() if word.startswith(("-f", "-m", "-W", "-O"))}
    assert flags == {"-O3", "-ffast-math", "-march=native"}

    call("cmake", "--build", "b")
    call("cmake", "--install", "b", "--prefix", "prefix")
    assert [str(path) for path in Path("prefix").rglob("*") if path.is_file()] == ["prefix/bin/engine"]
    blocks = [Path(f"{encoding}.gguf") for encoding in gguf_files.BLOCKS]
    for path in blocks:
        gguf_files.random_blocks(path, path.stem)
    np.savez("w.npz", w=samples.ARRAYS["a"], importance=np.ones(512, "f4"), odd=np.array([np.nan, np.inf, 1e-40], "f4"))
    for arguments in ([*blocks, "w.npz"], ["--quantize", "", "w.npz", *gguf_files.ENCODERS]):
        assert call("b/engine", *arguments).splitlines() == call(full, *arguments).splitlines()


def test_an_engine_may_have_its_own_newer_fmt():
    shutil.copytree(PEERS / "include/fmt", "own/fmt")
    assert Path("own/fmt/base.h").is_file()  # It came with version 11, which moved `join` to another header.
    options = [f"-DOWN_FMT={Path('own').resolve()}", "-DTENSORFERRY_UNITY=OFF", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    assert "fmt" not in searches_of(ENGINE, *options)
    commands = json.loads(Path("b/compile_commands.json").read_text())
    [own] = [entry["command"] for entry in commands if entry["file"].endswith("transcript.cc")]
    assert "-include" not in own
    joins = next(entry for entry in commands if "fmt::join" in Path(entry["file"]).read_text())
    subprocess.check_call(joins["command"] + " -fsyntax-only", shell=True, cwd=joins["directory"])
