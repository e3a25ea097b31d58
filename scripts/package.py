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

from windows_package import COMMON_LICENCES

ROOT = Path(__file__).resolve().parent.parent
HEADER_PACKAGES = ["libcli11-dev", "libprotozero-dev", "nlohmann-json3-dev"]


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
    run_module("auditwheel", "repair", "--zip-compression-level=0", "-w", work / "repaired", only(work, "*.whl"))
    return only(work / "repaired", "*.whl")


def restore_program(contents: Path) -> None:
    """Puts the program back in place of the Python script by which auditwheel starts it.

    The way from bin/ to site-packages depends on the Python that installs the wheel, and the way to the wheel's data
    does not. So the program gets its own copy of the libraries there. `pip install --target` drops a folder named lib.
    """
    data = only(contents, "*.data")
    program = (contents / "tensorferry.scripts/tensorferry").replace(data / "scripts/tensorferry")
    (contents / "tensorferry.scripts").rmdir()
    shutil.copytree(contents / "tensorferry.libs", data / "data/libexec/tensorferry")
    # The second folder serves an installer that links to the unpacked wheel, as uv can.
    folders = "$ORIGIN/../libexec/tensorferry:$ORIGIN/../data/libexec/tensorferry"
    patchelf = Path(sys.executable).with_name("patchelf")
    subprocess.check_call([patchelf, "--force-rpath", "--set-rpath", folders, program])


def add_licences(contents: Path) -> None:
    """Adds those of the libraries that the wheel holds, as their Debian packages state them."""
    names = [re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name) for library in (contents / "tensorferry.libs").iterdir()]
    owners = subprocess.check_output(["dpkg-query", "--search", *(f"*/{name}" for name in names)], text=True)
    folder = only(contents, "*.dist-info") / "licenses"
    for package in [line.partition(":")[0] for line in owners.splitlines()] + HEADER_PACKAGES:
        shutil.copy(f"/usr/share/doc/{package}/copyright", folder / package)
    for licence in COMMON_LICENCES:
        shutil.copy(licence, folder)


def finish_wheel(wheel: Path, work: Path, folder: Path) -> None:
    run_module("wheel", "unpack", "-d", work / "unpacked", wheel)
    contents = only(work / "unpacked", "*")
    restore_program(contents)
    add_licences(contents)
    run_module("wheel", "pack", "-d", folder, contents)


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        run_module("build", "--sdist", "-o", work / "source", ROOT)
        sdist = Path(shutil.copy(only(work / "source", "*.tar.gz"), folder))
        finish_wheel(build_wheel(sdist, work), work, folder)
        subprocess.check_call(["cpack", "-B", work / "debian"], cwd=ROOT / "build")
        for package in (work / "debian").glob("*.deb"):
            shutil.copy(package, folder)
    print(*sorted(folder.iterdir()), sep="\n")


if __name__ == "__main__":
    main()
