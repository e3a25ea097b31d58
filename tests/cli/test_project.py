"""The shape of the source tree, and the installed package."""

import re
import subprocess
from pathlib import Path

from judges.programs import BUILD, ROOT, check_installation

# A folder of src/ includes only from itself and from the lines above its own.
LAYERS = [
    ["base"],
    ["io", "kernels", "codecs"],
    ["encodings", "remote"],
    ["tensor"],
    ["containers", "plan", "raster", "survey", "tokenizers"],
    ["formats", "schemes", "recipes", "engine", "devices"],
    ["api"],
]
LEVELS = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}


def includes(folder):
    paths = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cc", ".cu", ".mm")]
    assert paths
    for path in paths:
        for name in re.findall(r'^#include ["<](.+?)[">]', path.read_text(), re.MULTILINE):
            yield path, name


def test_the_layers_include_only_downwards():
    assert {path.name for path in (ROOT / "src").iterdir() if path.is_dir()} == set(LEVELS)
    for path, name in includes("src"):
        own = path.relative_to(ROOT / "src")
        if (ROOT / "src" / name).exists() and Path(name).parent not in own.parents:
            assert LEVELS[Path(name).parts[0]] < LEVELS[own.parts[0]], f"{own} includes {name}"


def test_public_headers_include_only_each_other_and_the_standard_library():
    for path, name in includes("include"):
        assert name.startswith("tensorferry/") or re.fullmatch("[a-z_]+", name), f"{path} includes {name}"


def test_the_programs_use_only_public_headers():
    for folder in ("cli", "python", "examples", "bench"):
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
