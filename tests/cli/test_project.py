"""The shape of the source tree, and the installed package."""

import re
import subprocess
from collections import Counter
from pathlib import Path

from judges.programs import BUILD, ROOT, check_installation

# A folder of src/ includes only from itself and from the lines above its own. "formats/*" stands for each subfolder of
# formats/ that no line names, and a format's own subfolders count as a part of it.
LAYERS = [
    ["base"],
    ["io", "kernels", "codecs"],
    ["encodings", "remote"],
    ["feedback"],
    ["tensor"],
    ["containers", "plan", "raster", "survey", "tokenizers"],
    ["formats/*", "schemes", "engine", "devices/*", "models"],
    ["models/families", "models/hf", "models/gguf", "models/gemma_cpp", "models/native"],
    ["models/lora", "models/vision", "models/diffusion", "models/encoders"],
    ["models/towers"],
    ["transform"],
    ["load"],
    ["targets"],
    ["targets/*"],
    ["open"],
    ["convert", "raster_io", "report"],
    ["checks"],
    ["small"],
]
LEVELS = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
PLATFORMS = ("posix", "linux", "macos", "windows")  # A subfolder for one system counts as a part of its parent.


def unit_of(path):
    """Returns the folder that a path under src/ belongs to in LAYERS, such as "io" or "formats/tiff"."""
    return "/".join(part for part in Path(path).parent.parts[:2] if part not in PLATFORMS)


def line_of(unit):
    """Returns the entry of LAYERS that stands for a folder."""
    return unit if unit in LEVELS else unit.split("/")[0] + "/*"


def includes(folder):
    paths = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cc", ".cu", ".mm")]
    assert paths
    for path in paths:
        for name in re.findall(r'^#include ["<](.+?)[">]', path.read_text(), re.MULTILINE):
            yield path, name


def test_the_layers_include_only_downwards():
    source = ROOT / "src"
    assert {line_of(unit_of(path.relative_to(source))) for path in source.glob("*/**/*.*")} == set(LEVELS)
    for path, name in includes("src"):
        own, other = unit_of(path.relative_to(source)), unit_of(name)
        if (source / name).exists() and other != own:
            assert LEVELS[line_of(other)] < LEVELS[line_of(own)], f"{path.relative_to(source)} includes {name}"


def test_only_the_system_layer_knows_the_system():
    macros = re.compile(r"^ *# *(?:el)?if.*\b(?:_WIN32|_WIN64|_MSC_VER|__MINGW\w*|__APPLE__|__linux__)\b", re.MULTILINE)
    headers = re.compile(r"(sys/.*|unistd|fcntl|dlfcn|poll|pthread|windows|winsock2|io)\.h|filesystem|fstream")
    for folder in ("src", "cli", "c", "python/src"):
        for path, name in includes(folder):
            if path.parent.name in PLATFORMS:
                continue
            assert not macros.search(path.read_text()), path
            # That file uses std::filesystem only on the text of a path.
            assert not headers.fullmatch(name) or path == ROOT / "src/io/paths.cc", f"{path} includes {name}"


def test_no_folder_of_the_source_has_over_45_files():
    counts = Counter(path.parent for path in (ROOT / "src").rglob("*") if path.is_file())
    assert {folder: count for folder, count in counts.items() if count > 45} == {}


def test_public_headers_include_only_each_other_and_the_standard_library():
    for path, name in includes("include"):
        assert name.startswith("tensorferry/") or re.fullmatch("[a-z_]+|stdint.h", name), f"{path} includes {name}"


def test_the_programs_use_only_public_headers():
    for folder in ("c", "cli", "python", "examples", "bench"):
        for path, name in includes(folder):
            assert not (ROOT / "src" / name).exists(), f"{path} includes {name}"


def test_the_examples_build_against_the_installed_package(tmp_path):
    subprocess.check_call(["cmake", "--install", BUILD, "--prefix", tmp_path / "prefix"])
    check_installation(tmp_path / "prefix")


def test_the_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for name, anchor in re.findall(
            r"\]\((?!https:)([^)#]*)#?([^)]*)\)", re.sub("```(?s:.*?)```", "", page.read_text())
        ):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            titles = re.findall("^#+ (.+)", target.read_text(), re.MULTILINE) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], (
                f"{page.name}: {anchor}"
            )
