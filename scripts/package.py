"""Makes a source distribution, from that a wheel that holds its libraries, and Debian packages from ./build.

usage: package.py FOLDER
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def run_module(*command: object, **variables: str) -> None:
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # For patchelf.
    subprocess.check_call([sys.executable, "-m", *map(str, command)], env={**os.environ, "PATH": path, **variables})


def only(folder: Path, pattern: str) -> Path:
    (path,) = folder.glob(pattern)
    return path


def build_wheel(sdist: Path, work: Path) -> Path:
    with tarfile.open(sdist) as archive:
        archive.extractall(work, filter="data")
    # The folder is new each time, which the compiler's cache is told to disregard.
    cache = {
        "CXX": os.environ.get("CXX", "c++"),
        "CCACHE_NOHASHDIR": "1",
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CCACHE_BASEDIR": str(work),
        "TMPDIR": str(work),
    }
    source, jobs = only(work, "tensorferry-*"), str(os.cpu_count())
    # With the flags of ./build, that cache has nearly all of it already.
    strict = f"-Ccmake.define.TENSORFERRY_WERROR={os.environ.get('TENSORFERRY_WERROR', 'OFF')}"
    run_module(
        "build",
        strict,
        "--wheel",
        "-o",
        work,
        source,
        SKBUILD_BUILD_DIR="build",
        CMAKE_BUILD_PARALLEL_LEVEL=jobs,
        **cache,
    )
    run_module("auditwheel", "repair", "-w", work / "repaired", only(work, "*.whl"))
    return only(work / "repaired", "*.whl")


def add_licences(wheel: Path, work: Path, folder: Path) -> None:
    """Those of the libraries that it now holds, as their Debian packages state them."""
    run_module("wheel", "unpack", "-d", work / "unpacked", wheel)
    contents = only(work / "unpacked", "*")
    for library in (contents / "tensorferry.libs").iterdir():
        name = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name)
        package = subprocess.check_output(["dpkg-query", "--search", f"*/{name}"], text=True).partition(":")[0]
        shutil.copy(f"/usr/share/doc/{package}/copyright", only(contents, "*.dist-info") / "licenses" / package)
    run_module("wheel", "pack", "-d", folder, contents)


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        run_module("build", "--sdist", "-o", work / "source", ROOT)
        sdist = Path(shutil.copy(only(work / "source", "*.tar.gz"), folder))
        add_licences(build_wheel(sdist, work), work, folder)
        subprocess.check_call(["cpack", "-B", work / "debian"], cwd=ROOT / "build")
        for package in (work / "debian").glob("*.deb"):
            shutil.copy(package, folder)
    print(*sorted(folder.iterdir()), sep="\n")


if __name__ == "__main__":
    main()
