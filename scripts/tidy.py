"""Runs clang-tidy on every file of a build, except those that passed before with the same inputs.

usage: tidy.py BUILD_FOLDER CACHE_FOLDER
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The kernels are the same source for every SIMD target, so one target is checked.
TIDY = ["clang-tidy", "--quiet", "--extra-arg=-DHWY_COMPILE_ONLY_STATIC", "--extra-arg=-Wno-everything"]
# At its default of 225,000 steps for each function, the path analyzer takes twice as long as all other checks together.
TIDY += [f"--extra-arg={word}" for word in ("-Xclang", "-analyzer-config", "-Xclang", "max-nodes=25000")]


def fingerprint(entry: dict[str, str], tool: bytes) -> str:
    """A hash of the tool, the flags, and each file of the project that goes into this one."""
    command = shlex.split(entry["command"])
    flags = command[: command.index("-o")]
    listing = subprocess.check_output([*flags, "-MM", entry["file"]], cwd=entry["directory"], text=True)
    digest = hashlib.sha256(tool + " ".join(flags).replace(str(ROOT), "").encode())
    for name in shlex.split(listing.replace("\\\n", " "))[1:]:
        digest.update(Path(name).read_bytes())
    return digest.hexdigest()


def main() -> int:
    build, cache = Path(sys.argv[1]), Path(sys.argv[2])
    cache.mkdir(parents=True, exist_ok=True)
    settings = [ROOT / ".clang-tidy", ROOT / "tests/.clang-tidy", Path(__file__)]
    tool = subprocess.check_output(["clang-tidy", "--version"]) + b"".join(path.read_bytes() for path in settings)

    def check(entry: dict[str, str]) -> bool:
        stamp = cache / fingerprint(entry, tool)
        if not stamp.exists():
            result = subprocess.run([*TIDY, "-p", build, entry["file"]], capture_output=True, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
                return False
            stamp.touch()
        return True

    entries = json.loads((build / "compile_commands.json").read_text())
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        clean = sum(pool.map(check, entries))
    print(f"clang-tidy: {clean} of {len(entries)} files are clean")
    return 0 if clean == len(entries) else 1


if __name__ == "__main__":
    sys.exit(main())
