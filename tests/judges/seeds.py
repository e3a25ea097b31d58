"""Collects the small files that tests make, as seeds for the fuzzers. fuzz/bundle.h describes a packed folder."""

import hashlib
import os
from pathlib import Path

LARGEST = 70_000
MAGIC = {b"GGUF": "gguf", b"\x93NUM": "numpy", b"\x80": "pytorch", b"SBS\n": "sbs", b"II": "tiff", b"MM": "tiff"}
TEXTS = [
    b"https://user:word@Example.org:443/a/../b%20c?X-Amz-Signature=1&v=2#x\n//[::1]:8/d",
    b"HTTP/1.1 206 Partial Content\r\nContent-Range: bytes 0-9/20\r\nContent-Length: 10\r\nETag: x\r\n",
    b"blk.[!0-3]*.w?\nblk.7.attn.wq",
    b"1.5 GiB",
    b"-1.#INF",
    b"f32[]\n[1, 2e-3]",
    b'str[]\n["a"]',
]


def target_of(contents: bytes, name: str = "") -> str | None:
    if "imatrix" in name or name.endswith(".dat") or b"imatrix.chunk_count" in contents:
        return "imatrix"
    if contents.startswith(b"PK"):
        return "pytorch" if b".pkl" in contents else "numpy"
    if contents[8:9] == b"{" and contents[4:8] == bytes(4):
        return "safetensors"
    if name in ("config.json", "config", "credentials"):
        return "text"
    return next((target for magic, target in MAGIC.items() if contents.startswith(magic)), None)


def bundled(path: Path, name: str) -> bytes:
    """Returns one file as an entry of a bundle. Large weights are left out, and the fuzzer reads them as zeros."""
    with path.open("rb") as file:
        contents = file.read(LARGEST)
    if target_of(contents) == "safetensors" and len(contents) > 8000:
        contents = contents[: 8 + int.from_bytes(contents[:8], "little")]
    elif target_of(contents) == "gguf":
        contents = contents[:30_000]
    return b"\n==> %s %d\n" % (os.fsencode(name), path.stat().st_size) + contents


class Seeds:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        for text in TEXTS:
            self._keep("text", text)

    def _keep(self, target: str | None, contents: bytes) -> None:
        if target and len(contents) <= LARGEST * (2 if target == "model" else 1):
            (self._folder / target).mkdir(parents=True, exist_ok=True)
            (self._folder / target / hashlib.sha1(contents).hexdigest()).write_bytes(contents)

    def add_contents(self, contents: memoryview) -> None:
        if contents.nbytes <= LARGEST:
            self._keep(target_of(bytes(contents)), bytes(contents))

    def add_files(self, root: Path) -> None:
        files = [Path(folder, name) for folder, _, names in os.walk(root) for name in names]
        files = [path for path in files if os.path.isfile(path) and path.stat().st_size < 1 << 20][:200]
        for path in files:
            contents = path.read_bytes()
            self._keep(target_of(contents, path.name), contents)
            if contents.startswith(b"GGUF") and b"block_count" in contents:
                mmproj = path.with_name("mmproj.gguf")
                tower = bundled(mmproj, "vision/mmproj.gguf") if mmproj in files else b""
                self._keep("model", bundled(path, "model.gguf") + tower)
        for path in (path for path in files if path.suffix == ".tif"):
            family = [other for other in files if other.parent == path.parent and other.name.startswith(path.stem)]
            if len(family) > 1:
                names = ["scene" + other.name.removeprefix(path.stem) for other in family]
                self._keep("sidecars", b"".join(map(bundled, family, names)))
        for folder in {path.parent for path in files}:
            inside = {str(path.relative_to(folder)): path for path in files if folder in path.parents}
            names = " ".join(path.name for path in files if path.parent == folder)
            if folder.suffix in (".mlmodelc", ".mlpackage"):
                target = "coreml"
            elif "config.json" in inside and any(word in names for word in ("tokenizer", "vocab.txt", "piece.")):
                target = "model"
                inside |= {f"adapter/{path.name}": path for path in files if path.parent == folder.with_name("adapter")}
            elif "config.json" in inside or "index.json" in names or "-of-0" in names:
                target = "checkpoint"
            else:
                continue
            self._keep(target, b"".join(bundled(path, name) for name, path in inside.items()))
