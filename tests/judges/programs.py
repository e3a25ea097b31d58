"""The paths of tensorferry and its peers, and helpers that run them."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
PROGRAM = Path(os.environ.get("TENSORFERRY_PROGRAM", BUILD / "tensorferry"))
PEERS = Path(os.environ.get("TENSORFERRY_PEERS", Path.home() / ".cache/tensorferry/peers"))
SERVERS = Path(os.environ.get("TENSORFERRY_SERVERS", Path.home() / ".cache/tensorferry/servers"))
NVIDIA = Path(os.environ.get("TENSORFERRY_NVIDIA", Path.home() / ".cache/tensorferry/nvidia"))
DOUBLES = BUILD / "tests/doubles"
CORPUS = Path(os.environ.get("TENSORFERRY_CORPUS", ROOT.parent / "shared/corpus"))
GEMMA_CPP = os.environ.get("TENSORFERRY_GEMMA_CPP", "")
"""The path of a build of bench/gemma_cpp_peer.cc, or "" if there is none."""
SIMD = os.environ.get("TENSORFERRY_SIMD", "")


def run(*arguments: object, status: int = 0, simd: str = SIMD, **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs tensorferry, and checks its exit status."""
    environment = {**os.environ, "TENSORFERRY_SIMD": simd, **options.pop("env", {})}
    result = subprocess.run(
        [PROGRAM, *map(str, arguments)], capture_output=True, text=True, env=environment, timeout=300, **options
    )
    assert result.returncode == status, f"exit status {result.returncode}: {result.stderr}"
    return result


def convert(source: object, destination: Path, *options: object, simd: str = SIMD) -> Path:
    run("convert", source, destination, *options, simd=simd)
    return destination


def inspect(source: object, *options: object) -> Any:
    return json.loads(run("inspect", source, "--json", *options).stdout)


def error_of(*arguments: object, status: int = 1, **options: Any) -> str:
    """Runs tensorferry, checks that it fails with no standard output, and returns its standard error."""
    result = run(*arguments, status=status, **options)
    assert not result.stdout
    return result.stderr


@cache
def simd_targets() -> list[str]:
    return error_of("--version", status=2, simd="?").rpartition("it has ")[2].strip().split(", ")


def peak_memory(*arguments: object) -> int:
    """Runs tensorferry, and returns its peak resident memory in bytes."""
    command = ["/usr/bin/time", "-f", "%M", str(PROGRAM), *map(str, arguments)]
    return int(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()[-1]) * 1024


def check_installation(prefix: Path) -> None:
    """Builds a copy of the examples against the installation in `prefix`, and converts a model with it."""

    def call(*command: Any) -> str:
        return subprocess.check_output(command, text=True)

    assert not (prefix / "include/tensorferry/detail").exists()
    shutil.copytree(ROOT / "examples", "consumer")
    call("cmake", "-G", "Ninja", "-S", "consumer", "-B", "examples", f"-DCMAKE_PREFIX_PATH={prefix.resolve()}")
    call("cmake", "--build", "examples")
    call("examples/write_model", "model/")
    call(prefix / "bin/tensorferry", "convert", "model/", "model.gguf", "--quantize", "Q4_K_M")
    assert "blk.3.ffn_norm.weight: 1 to 1\n" in call("examples/tensor_ranges", "model.gguf")


def run_peer(name: str, *arguments: object) -> str:
    result = subprocess.run([PEERS / "bin" / name, *map(str, arguments)], capture_output=True, check=False)
    output = (result.stdout + result.stderr).decode(errors="replace")
    assert result.returncode == 0, output[-2000:]
    return output


def run_python(code: str, **options: Any) -> str:
    """Runs `code` in a new interpreter with the package on its path, and returns what it prints."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python"), **options.pop("env", {})}
    return subprocess.check_output([sys.executable, "-c", code], env=environment, **options).decode().strip()  # type: ignore[no-any-return]


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def peak_memory_of_load(path: Path, **options: object) -> int:
    return peak_memory_of(f"tensorferry.load({str(path)!r}, **{options!r})")


def peak_memory_of(call: str) -> int:
    """Returns how many bytes the statement `call` adds to the peak resident memory of a new interpreter."""
    peak = "int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return int(run_python(f"import tensorferry; before = {peak}; {call}; print({peak} - before)")) * 1024
