"""Makes build/gpu-bundle from what `./dev gpu-bundle` has built.

usage: pack.py PACKAGES

The bundle is run.py and an archive. The archive is laid out like a checkout, with these folders added: lib/ has the
shared libraries, packages/ has the Python packages in PACKAGES, gdal/ has the files that GDAL writes for the tests,
and corpus/ has a part of the corpus of TIFFs.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from judges.programs import BUILD, DOUBLES, ROOT
from judges.rasters import ENTRIES, MANIFEST

BUNDLE = BUILD / "gpu-bundle"
MOST_BYTES = 55 << 20
MOST_CORPUS_BYTES = 7 << 20
SOURCES = "pyproject.toml", "python/tensorferry", "tests/conftest.py", "tests/gpu", "tests/judges", "bench"
# Every machine that runs NumPy has these, and an older copy of ours would break its frameworks.
SYSTEM_LIBRARIES = "libc.so", "libm.so", "libdl.so", "libpthread.so", "librt.so", "libstdc++.so", "libgcc_s.so"


def copy(source: Path, destination: Path, *left_out: str) -> Path:
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, destination, ignore=shutil.ignore_patterns("__pycache__", *left_out))
    else:
        shutil.copy(source, destination)
    return destination


def libraries_of(binary: Path) -> dict[str, Path]:
    """The shared libraries that it loads, directly or not, and that a bare machine may lack."""
    found = re.findall(r"(\S+) => (/.+) \(0x", subprocess.check_output(["ldd", binary], text=True))
    return {name: Path(path) for name, path in found if not name.startswith((*SYSTEM_LIBRARIES, "libcuda.so"))}


def add_binaries(tree: Path) -> None:
    """Each finds its libraries by a relative path of its own, so the machine's other programs never see them."""
    (extension,) = (BUILD / "bundle-extension").glob("_core.*.so")
    own = BUILD / "tensorferry", DOUBLES / "libcuda.so.1", DOUBLES / "libnvtiff.so.0"
    binaries = {tree / path.relative_to(ROOT): path for path in own}
    binaries[tree / "python/tensorferry" / extension.name] = extension
    binaries |= {
        tree / "lib" / name: path for binary in binaries.values() for name, path in libraries_of(binary).items()
    }
    patchelf = Path(sys.executable).with_name("patchelf")
    for destination, source in binaries.items():
        search = f"$ORIGIN/{os.path.relpath(tree / 'lib', destination.parent)}"
        subprocess.check_call([patchelf, "--set-rpath", search, copy(source, destination)])


def add_gdal_files(tree: Path) -> None:
    """rasterio does not fit beside nvCOMP, so the tests run once here, on the doubles, and keep what GDAL writes."""
    (tree / "gdal").mkdir()
    variables = {"LD_LIBRARY_PATH": str(DOUBLES), "TENSORFERRY_GDAL_FILES": str(tree / "gdal")}
    command = [sys.executable, "-m", "pytest", "tests/gpu/test_rasters.py", "-k", "not corpus"]
    subprocess.check_call(command, cwd=ROOT, env=os.environ | variables)


def add_corpus(tree: Path) -> None:
    """Takes as many of its files as fit, smallest first."""
    folder, kept, size = tree / "corpus/tiff", [], 0
    folder.mkdir(parents=True)
    for entry in sorted(ENTRIES, key=lambda entry: (MANIFEST.parent / entry["file"]).stat().st_size):
        source = MANIFEST.parent / entry["file"]
        if (size := size + source.stat().st_size) <= MOST_CORPUS_BYTES:
            copy(source, folder / entry["file"])
            kept.append(entry)
    (folder / MANIFEST.name).write_text(json.dumps(kept))


def main() -> None:
    if not (BUILD / "src/kernels.fatbin").exists():
        sys.exit("The library was built without nvcc, so it has no kernels to test. Install nvcc 12 or later.")
    shutil.rmtree(BUNDLE, ignore_errors=True)
    with tempfile.TemporaryDirectory() as temporary:
        tree = Path(temporary)
        for source in SOURCES:
            copy(ROOT / source, tree / source, "*.so")
        copy(Path(sys.argv[1]), tree / "packages", "numpy", "numpy.libs", "numpy-*", "bin", "include")
        add_corpus(tree)
        add_binaries(tree)
        add_gdal_files(tree)
        copy(Path(__file__).with_name("run_bundle.py"), BUNDLE / "run.py")
        with tarfile.open(BUNDLE / "tree.tar.gz", "w:gz", compresslevel=6) as archive:
            archive.add(tree, ".")

    size = sum(path.stat().st_size for path in BUNDLE.iterdir())
    if size >= MOST_BYTES:
        shutil.rmtree(BUNDLE)
        sys.exit(f"The bundle would have {size / 2**20:.1f} MiB, but it must stay under {MOST_BYTES >> 20}.")
    folder = BUNDLE.relative_to(ROOT)
    print(f"{folder} has {size / 2**20:.1f} MiB. Copy it to the GPU's machine, and there run: python3 {folder}/run.py")


if __name__ == "__main__":
    main()
