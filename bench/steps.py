"""Steps of the long benchmarks, whose results are kept in build/bench so that a later run does only what is new."""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen
from typing import Any, TypedDict

from judges.programs import BUILD, ROOT
from measure import MIB, THREADS

STORE = Path(os.environ.get("TENSORFERRY_BENCH", BUILD / "bench")).resolve()
Result = dict[str, Any]


class Cost(TypedDict):
    seconds: float
    peak_memory: int


def digest(path: Path) -> str:
    sha256 = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(MIB):
            sha256.update(piece)
    return sha256.hexdigest()


def write_json(path: Path, value: object) -> None:
    """Writes the file whole or not at all."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(value, indent=1) + "\n")
    partial.replace(path)


class Step:
    """A folder that holds one step's files and result. Its name has a hash of all that they depend on."""

    def __init__(self, parent: Path, name: str, *inputs: object) -> None:
        self.folder = parent / f"{name}-{hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:12]}"

    def has(self, *files: str) -> bool:
        """Returns whether the step has finished, and the named files of it are still there."""
        return all((self.folder / name).exists() for name in ("result.json", *files))

    def result(self, work: Callable[[Path], Result], *files: str) -> Result:
        """Returns the kept result. If it or one of `files` is missing, `work` first runs on the emptied folder."""
        if not self.has(*files):
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir(parents=True)
            write_json(self.folder / "result.json", work(self.folder))
        result: Result = json.loads((self.folder / "result.json").read_text())
        return result


def execute(
    *command: object, cwd: Path | None = None, threads: int = THREADS, on_line: Callable[[str], object] | None = None
) -> tuple[str, Cost]:
    """Runs a program with OpenMP and MKL held to `threads`, and returns what it printed and what it cost."""
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    environment |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    words, output = [str(word) for word in command], ""
    with tempfile.NamedTemporaryFile("r") as peak:
        timed, start = ["/usr/bin/time", "-f", "%M", "-o", peak.name, *words], time.perf_counter()
        with Popen(
            timed, cwd=cwd, env=environment, stdout=PIPE, stderr=STDOUT, encoding="utf-8", errors="replace"
        ) as run:
            for line in run.stdout or ():
                output += line
                if on_line:
                    on_line(line.strip())
        seconds = time.perf_counter() - start
        assert run.returncode == 0, f"{' '.join(words)} failed:\n{output[-2000:]}"
        return output, {"seconds": seconds, "peak_memory": int(peak.read()) * 1024}


def describe(cost: Cost | Result) -> str:
    return f"{cost['seconds']:.1f} s and {cost['peak_memory'] / MIB:.0f} MiB"
