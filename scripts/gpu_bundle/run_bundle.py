"""Runs tensorferry's GPU tests, and then its GPU benchmarks. Any other arguments go to pytest."""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path


def environment_in(tree: Path, doubles: bool) -> dict[str, str]:
    # The machine's own packages come before the bundle's, since its frameworks may need their versions.
    paths = [tree / "python", tree / "tests", *sys.path[1:], tree / "packages"]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "TENSORFERRY_CORPUS": str(tree / "corpus"),
        "TENSORFERRY_GDAL_FILES": str(tree / "gdal"),
        "TENSORFERRY_LIBTIFF": str(next(tree.glob("lib/libtiff.so*"))),
    }
    if doubles:
        # The package would load the real nvTIFF from its wheel, unless one is loaded already.
        folder = tree / "build/tests/doubles"
        environment |= {"LD_LIBRARY_PATH": str(folder), "LD_PRELOAD": "libnvtiff.so.0", "DOUBLES_ABORT": "1"}
    return environment


def commands_in(tree: Path, options: argparse.Namespace, for_pytest: list[str]) -> list[list[str]]:
    """A fault on the GPU spoils the rest of its process, so each file of tests has a process of its own."""
    files = sorted(tree.glob("tests/gpu/test_*.py"))
    tests = [[sys.executable, "-m", "pytest", str(file.relative_to(tree)), *for_pytest] for file in files]
    bench = [[sys.executable, "bench/gpu.py", *["--small"] * options.doubles]]
    return (tests if options.only != "bench" else []) + (bench if options.only != "tests" else [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--doubles", action="store_true", help="use the doubles of the driver and nvTIFF, not a GPU")
    parser.add_argument("--only", choices=["tests", "bench"])
    options, for_pytest = parser.parse_known_args()
    if (version := f"{sys.version_info.major}.{sys.version_info.minor}") != "3.12":
        sys.exit(f"The bundle is built for Python 3.12, but this is {version}.")

    with tempfile.TemporaryDirectory() as temporary:
        tree = Path(temporary)
        with tarfile.open(Path(__file__).with_name("tree.tar.gz")) as archive:
            archive.extractall(tree, filter="data")
        environment = environment_in(tree, options.doubles)
        # Without a GPU every test would be skipped, which must not look like a success.
        check = [sys.executable, "-c", "import tensorferry._core as core; core.check_device('cuda')"]
        if subprocess.call(check, cwd=tree, env=environment) != 0:
            sys.exit("No GPU can be used. --doubles tries the bundle without one.")
        failed = []
        for command in commands_in(tree, options, for_pytest):
            print("\n$", *command, flush=True)
            status = subprocess.call(command, cwd=tree, env=environment)
            if status != 0 and not (status == 5 and for_pytest):  # pytest's 5 means that no test was selected.
                failed.append(f"Failed, with status {status}: {' '.join(command)}")
    if failed:
        sys.exit("\n".join(failed))
    print("\nNothing failed.")


if __name__ == "__main__":
    main()
