"""Tries a release's files on the system that they are for. It needs only the standard library."""

import argparse
import array
import contextlib
import ctypes
import http.server
import json
import os
import pickle
import random
import re
import shutil
import struct
import subprocess
import sys
import sysconfig
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from pathlib import Path

ROWS, COLUMNS = 64, 512
PROGRAM = "tensorferry.exe" if os.name == "nt" else "tensorferry"
SOURCE = Path("modèle 模型", "source.safetensors")
NATIVE_MARKS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"MZ")
LINUX_LIBRARIES = re.compile(r"(ld-linux[\w-]*|lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+|z))\.so")


def run(program: Path, *arguments: object, status: int = 0, simd: str = "") -> str:
    # Windows looks for DLLs on the path, where a compiler's may lie.
    environment = {**os.environ, "PATH": "", "TENSORFERRY_SIMD": simd}
    result = subprocess.run([program, *map(str, arguments)], capture_output=True, env=environment, timeout=300)
    output = (result.stdout + result.stderr).decode()
    assert result.returncode == status, f"{arguments}: exit status {result.returncode}: {output}"
    return output


def write_source() -> bytes:
    """Writes a safetensors file of one matrix, and returns the matrix's bytes."""
    rng = random.Random(0)
    data = array.array("f", (rng.gauss(0, 1) for _ in range(ROWS * COLUMNS))).tobytes()
    header = json.dumps({"weight": {"dtype": "F32", "shape": [ROWS, COLUMNS], "data_offsets": [0, len(data)]}})
    header += " " * (-len(header) % 8)
    SOURCE.parent.mkdir()
    SOURCE.write_bytes(struct.pack("<Q", len(header)) + header.encode() + data)
    return data


def check_stands_alone(binary: Path, installation: Path) -> None:
    """Checks that each library that a binary loads is the system's own, or came with it."""
    foreign = []
    if sys.platform == "linux":
        for name, path in re.findall(r"(\S+) => (.*)", subprocess.check_output(["ldd", binary], text=True)):
            if not LINUX_LIBRARIES.match(name) and not Path(path).resolve().is_relative_to(installation.resolve()):
                foreign.append(name)
    elif sys.platform == "darwin":
        paths = re.findall(r"^\t(\S+)", subprocess.check_output(["otool", "-L", binary], text=True), re.MULTILINE)
        foreign = [path for path in paths if not path.startswith(("/usr/lib/", "/System/", "@rpath/libtensorferry"))]
    assert not foreign, f"{binary} needs {foreign}"


@contextlib.contextmanager
def served(contents: bytes) -> Iterator[str]:
    """Gives the URL of a file on the loopback address."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Length", str(len(contents)))
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(contents)

        def log_message(self, *_: object) -> None:
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/source.safetensors"
        server.shutdown()


def check_formats(program: Path, data: bytes) -> None:
    for name, *options in (["a.gguf"], ["a.npz", "--compress"], ["a.tif"], ["b.tif", "--compression", "zstd"]):
        run(program, "convert", SOURCE, SOURCE.with_name(name), *options)
        run(program, "verify", SOURCE.with_name(name))
        run(program, "convert", SOURCE.with_name(name), "back.npy")
        assert Path("back.npy").read_bytes().endswith(data), name
    with zipfile.ZipFile(SOURCE.with_name("a.npz")) as members:
        assert members.read("weight.npy").endswith(data)
    run(program, "show", SOURCE, "weight", "--png", "weight.png")
    assert Path("weight.png").read_bytes().startswith(b"\x89PNG")

    Path("cut.safetensors").write_bytes(SOURCE.read_bytes()[:-1])
    assert "truncated" in run(program, "convert", "cut.safetensors", "back.npy", status=1)
    assert Path("back.npy").read_bytes().endswith(data)


def check_encoders(program: Path) -> None:
    """Checks that each SIMD target writes the same blocks, and that they are close to the source."""
    targets = run(program, "--version", status=2, simd="?").rpartition("it has ")[2].strip().split(", ")
    for encoding, tolerance in {"Q8_0": 0.03, "Q4_K": 0.5, "IQ4_XS": 0.8}.items():
        results = set()
        for target in targets:
            run(program, "convert", SOURCE, "blocks.gguf", "--quantize", encoding, simd=target)
            results.add(Path("blocks.gguf").read_bytes())
        assert len(results) == 1, f"{encoding} differs among {targets}"
        assert encoding in run(program, "inspect", "blocks.gguf").upper()
        run(program, "diff", SOURCE, "blocks.gguf", "--atol", tolerance)


def check_program(program: Path, data: bytes) -> None:
    assert program.read_bytes().startswith(NATIVE_MARKS), f"{program} is not a native program"
    check_formats(program, data)
    check_encoders(program)
    with served(SOURCE.read_bytes()) as url:
        run(program, "convert", url, "remote.npy")
    assert Path("remote.npy").read_bytes().endswith(data)
    print(run(program, "--version").strip(), "works")


def check_wheel(data: bytes, stands_alone: bool) -> None:
    import tensorferry as ferry

    program = Path(sysconfig.get_path("scripts"), PROGRAM)
    check_program(program, data)
    if stands_alone:
        check_stands_alone(program, Path(sys.prefix))
        check_stands_alone(Path(str(ferry._core.__file__)), Path(sys.prefix))
    with SOURCE.open("rb") as file, served(SOURCE.read_bytes()) as url:
        for source in (SOURCE, file, SOURCE.read_bytes(), url):
            with ferry.open(source) as archive:
                assert ferry.load(pickle.loads(pickle.dumps(archive)))["weight"].tobytes() == data
    weights = ferry.load(SOURCE, copy=False)
    ferry.save("python.gguf", weights, quantize="IQ4_XS")
    assert ferry.diff("python.gguf", "blocks.gguf").equal
    try:
        ferry.open("cut.safetensors")
    except ferry.TruncatedError:
        print("the package works on Python", sys.version.split()[0])
    else:
        raise AssertionError("a truncated file opened")


def check_archive(archive: Path, data: bytes) -> None:
    folder = Path("unpacked").resolve()
    shutil.unpack_archive(archive, folder)
    (program,) = (path for path in folder.rglob(PROGRAM) if path.is_file() and "share" not in path.parts[-4:])
    check_program(program, data)
    check_stands_alone(program, folder)
    (library,) = {path.resolve() for path in folder.rglob("*tensorferry*") if path.suffix in (".so", ".dylib", ".dll")}
    check_stands_alone(library, folder)
    version = ctypes.CFUNCTYPE(ctypes.c_char_p)(("ferry_version", ctypes.CDLL(str(library))))
    assert version().decode() == run(program, "--version").split()[1]
    print("the C library loads")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="a program, or a release's archive; by default the installed wheel")
    parser.add_argument("--system-libraries", action="store_true", help="the wheel may need libraries that it lacks")
    options = parser.parse_args()
    file, start = options.file and Path(options.file).resolve(), Path.cwd()
    os.environ["no_proxy"] = "*"
    # Windows cannot remove a library that is loaded.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.chdir(folder)
        data = write_source()
        if not file:
            check_wheel(data, not options.system_libraries)
        elif file.suffix in (".gz", ".zip"):
            check_archive(file, data)
        else:
            check_program(file, data)
        os.chdir(start)


if __name__ == "__main__":
    main()
