"""Runs clang-tidy on all the code of a build, except what passed before with the same inputs.

By default it checks the build's translation units, most of which hold a whole folder, and leaves out the path analyzer.
That takes a fraction of the time of --each-file, which checks each source by itself, with the analyzer. So --each-file
also shows that no source leans on what an earlier one of its unit includes.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The kernels are the same source for every SIMD target, so one target is checked.
FLAGS = ["-DHWY_COMPILE_ONLY_STATIC", "-Wno-everything"]
# At its default of 225,000 steps for each function, the path analyzer takes twice as long as all other checks together.
FLAGS += ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=25000"]
# A unit is made of #include lines that name .cc files.
UNIT_CHECKS = "--checks=-clang-analyzer-*,-bugprone-suspicious-include"


@dataclass(frozen=True)
class Job:
    file: str
    compiler: list[str]
    """The compiler and its flags."""
    options: list[str]
    """Those of clang-tidy."""

    def fingerprint(self, tool: bytes) -> str:
        """A hash of the tool, the flags, and each file of the project that goes into this one."""
        listing = subprocess.check_output([*self.compiler, "-MM", self.file], text=True)
        digest = hashlib.sha256(tool + " ".join(self.compiler + self.options).replace(str(ROOT), "").encode())
        for name in shlex.split(listing.replace("\\\n", " "))[1:]:
            digest.update(Path(name).read_bytes())
        return digest.hexdigest()


def jobs_of(entry: dict[str, str], each_file: bool) -> list[Job]:
    """What to run for one entry of compile_commands.json."""
    command, file = shlex.split(entry["command"]), entry["file"]
    compiler = command[: command.index("-o")]
    sources = re.findall('#include "(.+)"', Path(file).read_text()) if "/Unity/" in file else [file]
    if each_file:
        return [Job(source, compiler, []) for source in sources]
    # A unit lies in the build folder, so it has to be given the .clang-tidy of its sources.
    config = subprocess.check_output(["clang-tidy", "--dump-config", sources[0], "--"], text=True)
    return [Job(file, compiler, [f"--config={config}", UNIT_CHECKS])]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--each-file", action="store_true")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    settings = [ROOT / ".clang-tidy", ROOT / "tests/.clang-tidy", Path(__file__)]
    tool = subprocess.check_output(["clang-tidy", "--version"]) + b"".join(path.read_bytes() for path in settings)

    def check(job: Job) -> bool:
        stamp = arguments.cache / job.fingerprint(tool)
        if not stamp.exists():
            command = ["clang-tidy", "--quiet", *job.options, job.file, "--", *job.compiler[1:], *FLAGS]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
                return False
            stamp.touch()
        return True

    entries = json.loads((arguments.build / "compile_commands.json").read_text())
    jobs = [job for entry in entries for job in jobs_of(entry, arguments.each_file)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        clean = sum(pool.map(check, jobs))
    print(f"clang-tidy: {clean} of {len(jobs)} {'files' if arguments.each_file else 'units'} are clean")
    return 0 if clean == len(jobs) else 1


if __name__ == "__main__":
    sys.exit(main())
