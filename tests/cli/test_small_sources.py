"""The small library's list of sources is complete, as far as their text tells. `./dev test-small` builds it."""

import fnmatch
import re
from collections import defaultdict

from judges.programs import ROOT

SOURCE = ROOT / "src"
SOURCES = [path.relative_to(SOURCE).as_posix() for path in SOURCE.rglob("*.cc")]
LINES = [line for line in (SOURCE / "small/sources.txt").read_text().splitlines() if line and line[0] != "#"]

LIBRARIES = ("fmt/", "hwy/", "nlohmann/", "zlib.h")
# Files for one system include that system's headers.
SYSTEM_FOLDER = re.compile("/(posix|linux|macos|windows)/")
SYSTEM_HEADERS = {"iconv.h"}
# The small library calls none of the functions that these headers' own sources define.
ONLY_DECLARED = {"feedback/feedback.h", "formats/gguf/edit.h", "formats/safetensors/edit.h", "io/replace_head.h"}
# The small library defines none of the functions in these public headers.
ABSENT = re.compile(
    r"tensorferry/(coreml|diff|divided|edit|multi_array|raster|sbs\w*|verify|tensorferry|detail/options)\.h"
)


def units():
    """Returns the section of each source in the list."""
    chosen, unit = {}, ""
    for line in LINES:
        if line.startswith("["):
            unit = line
            continue
        matches = fnmatch.filter(SOURCES, line.removeprefix("-"))
        assert matches, f"{line} in small/sources.txt matches no file"
        chosen = {name: its_unit for name, its_unit in chosen.items() if name not in matches}
        if not line.startswith("-"):
            chosen |= dict.fromkeys(matches, unit)
    return chosen


def includes_of(name):
    return re.findall(r'^#include ["<](.+?)[">]', (SOURCE / name).read_text(), re.MULTILINE)


def all_includes():
    """Yields each file that the small library compiles, headers too, with each name that it includes."""
    files = list(units())
    for file in files:
        for name in includes_of(file):
            yield file, name
            if (SOURCE / name).exists() and name not in files:
                files.append(name)


def test_it_includes_no_other_library():
    for file, name in all_includes():
        is_ours = (SOURCE / name).exists() or (name.startswith("tensorferry/") and not ABSENT.fullmatch(name))
        is_systems = re.fullmatch("[a-z_]+", name) or name in SYSTEM_HEADERS or SYSTEM_FOLDER.search(file)
        assert is_ours or is_systems or name.startswith(LIBRARIES), (
            f"{file} is in the small library, and includes {name}"
        )


def test_each_header_that_it_includes_has_its_source_or_a_stand_in():
    listed = units()
    replaced = {
        name
        for stand_in in fnmatch.filter(listed, "small/*")
        for name in re.findall(r"[\w/]+\.cc", (SOURCE / stand_in).read_text().partition("\n")[0])
    }
    for file, name in all_includes():
        source = name.removesuffix(".h") + ".cc"
        if source in SOURCES and name not in ONLY_DECLARED:
            assert source in listed or source in replaced, (
                f"{file} is in the small library, and includes {name}. List {source} in small/sources.txt, give it a "
                "stand-in, or move what needs it to a file that is not listed"
            )


def private_names(text):
    """Yields the names that a source declares in anonymous namespaces, after the name of the namespace around them."""
    of_type = r"(?:class|struct|enum class|using) (\w+)"
    of_function_or_variable = r"[\w\[][^=(\n]*?[ *&](\w+)(?:\[\w*\])?(?: =|[({;])"
    declaration = f"^(?:{of_type}|{of_function_or_variable})"
    for outer, body in re.findall(r"^namespace (\S+) \{\n(.*?)^\}  // namespace \1$", text, re.M | re.S):
        for inner in re.findall(r"^namespace \{\n(.*?)^\}  // namespace$", body, re.M | re.S):
            for groups in re.findall(declaration, inner, re.M):
                yield f"{outer}::{''.join(groups)}"


def test_no_two_folders_of_a_unit_have_the_same_private_name():
    folders = defaultdict(set)
    for name, unit in units().items():
        if not SYSTEM_FOLDER.search(name) and "hwy/foreach_target.h" not in includes_of(name):
            for private in private_names((SOURCE / name).read_text()):
                folders[unit, private].add(name.rpartition("/")[0])
    assert ("[open]", "ferry::Opener") in folders
    assert {key: found for key, found in folders.items() if len(found) > 1} == {}
