"""Runs each fuzzer for SECONDS seconds. With 0, runs each fuzzer once on each of its seeds.

usage: run_fuzzers.py SECONDS [TARGET...]
"""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"
FUZZER = BUILD / "sanitize/fuzz/fuzzer"


def fuzz(target: str, seconds: int) -> bool:
    """Runs one fuzzer, and returns whether it passed. New inputs stay in build/fuzzing for the next run."""
    folder, seeds = BUILD / "fuzzing" / target, BUILD / "seeds" / target
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    flags = [f"-max_total_time={seconds}", "corpus"] if seconds else ["-runs=0"]
    with (folder / "log").open("w") as log:
        command = [str(FUZZER), f"--target={target}", "-timeout=20", "-len_control=0", *flags, str(seeds)]
        status = subprocess.run(command, cwd=folder, stdout=log, stderr=log, check=False).returncode
    text = (folder / "log").read_text(errors="replace")
    if status != 0:
        print(f"{target}: FAILED; the input and the whole log are in {folder}\n{text[-6000:]}", flush=True)
        return False
    runs, edges = re.findall(r"#(\d+)\s+DONE\s+cov: (\d+)", text)[-1]
    print(f"{target}: {len(os.listdir(seeds)):,} seeds, {int(runs):,} runs, {int(edges):,} edges", flush=True)
    return True


def main() -> int:
    known = subprocess.check_output([FUZZER], text=True).split()
    seconds, *targets = sys.argv[1:]
    if not seconds.isdigit() or not set(targets) <= set(known):
        sys.exit(f"usage: ./dev fuzz [SECONDS [TARGET...]]; the targets are {', '.join(known)}")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return 0 if all(list(pool.map(lambda target: fuzz(target, int(seconds)), targets or known))) else 1


if __name__ == "__main__":
    sys.exit(main())
