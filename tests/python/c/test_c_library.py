"""The shared library, its header and its installation."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file

from judges import c_api
from judges.c_api import CONSTANTS, FUNCTIONS, HANDLES, HEADER, LIBRARY, STRUCTS, call, new, raw, room_for, settings
from judges.models import write_model
from judges.programs import BUILD, ROOT, run

STRICT = "-pedantic-errors -Wall -Wextra -Wconversion -Werror"


def shell(command, **variables):
    return subprocess.run(command, shell=True, capture_output=True, text=True, env={**os.environ, **variables})


def output_of(command, **variables):
    result = shell(command, **variables)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize("compiler", ["cc -x c -std=c99 -Wstrict-prototypes", "c++ -x c++ -std=c++11"])
def test_the_header_compiles_alone_and_its_structs_have_no_padding(compiler):
    Path("app").write_text("#include <tensorferry/c.h>\n" * 2)
    output_of(f"{compiler} {STRICT} -Wpadded -fsyntax-only -I {ROOT}/include app")


def test_the_library_exports_the_functions_of_the_header_and_nothing_else():
    exported = output_of(f"nm --dynamic --defined-only --format=just-symbols {LIBRARY}").split()
    assert sorted(exported) == sorted(FUNCTIONS) == sorted(re.findall(r"\b(ferry_\w+)\(", HEADER))
    assert "soname: [libtensorferry.so.0]" in output_of(f"readelf --dynamic {LIBRARY}")


def test_the_header_needs_nothing_that_other_languages_lack():
    assert not re.search(r"\.\.\.|\w : \d|#define \w+\(|\b(int|long|short|unsigned|bool|size_t|union)\b", HEADER)
    assert [name for name, struct in STRUCTS.items() if struct._fields_[0][0] != "struct_size"] == ["ferry_range"]
    assert not [item for _, items in FUNCTIONS.values() for item in items if item.type in STRUCTS]


def test_the_version_and_the_names_of_the_statuses():
    assert call("version").decode() in run("--version").stdout.split()
    statuses = {number: f"FERRY_{name}" for name, number in CONSTANTS.items() if name.startswith(("OK", "ERROR_"))}
    names = [call("status_name", number).decode() for number in range(-1, len(statuses) + 1)]
    assert names == ["", *map(statuses.get, range(len(statuses))), ""]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.check_call(["cmake", "--install", BUILD, "--prefix", folder / "first"])
    return (folder / "first").rename(folder / "second")


def test_the_c_example_builds_from_pkg_config_alone_and_is_clean_under_asan(prefix):
    shutil.copy(ROOT / "examples/load_model.c", "example.c")
    (folder,) = prefix.glob("lib*/**/pkgconfig")
    assert output_of("pkg-config --modversion tensorferry", PKG_CONFIG_PATH=folder) == f"{call('version').decode()}\n"
    for flags in ("-o plain", f"-o checked -std=c99 {STRICT} -g -fsanitize=address,undefined"):
        output_of(f"cc {flags} example.c $(pkg-config --cflags --libs tensorferry)", PKG_CONFIG_PATH=folder)

    expected = "2 layers\n"
    for tensor in gguf.GGUFReader(write_model(Path("model.gguf"))).tensors:
        if len(tensor.shape) == 1:
            expected += f"{tensor.name}: f32, {4 * tensor.n_elements} bytes, first value {tensor.data[0]:g}\n"
        else:
            expected += f"{tensor.name}: {tensor.tensor_type.name.lower()}, {tensor.n_bytes} bytes\n"
    assert output_of("./plain model.gguf") == expected
    leaks = {"ASAN_OPTIONS": "detect_leaks=1:exitcode=9"}
    assert output_of("./checked model.gguf q.gguf quantize=Q4_K_M", **leaks) == expected
    run("convert", "model.gguf", "expected.gguf", "--quantize", "Q4_K_M")
    assert Path("q.gguf").read_bytes() == Path("expected.gguf").read_bytes()

    Path("short.gguf").write_bytes(Path("model.gguf").read_bytes()[:-100])
    for arguments, status in {"absent": "SYSTEM", "short.gguf": "TRUNCATED", "model.gguf x.gguf y": "ARGUMENT"}.items():
        result = shell(f"./checked {arguments}", **leaks)
        assert (result.returncode, result.stderr.partition(":")[0]) == (1, f"FERRY_ERROR_{status}")


@pytest.mark.parametrize(("chosen", "has_run_path"), [("/usr", False), ("/usr/local", True), ("/", True)])
def test_the_prefix_that_is_chosen_when_installing_decides_the_run_path(chosen, has_run_path):
    output_of(f"cmake --install {BUILD} --component library --prefix {chosen}", DESTDIR=Path("root").resolve())
    (folder,) = Path(f"root{chosen}").glob("lib*/**/pkgconfig")
    assert ("-rpath" in output_of("pkg-config --libs tensorferry", PKG_CONFIG_PATH=folder)) == has_run_path
    shutil.rmtree("root")  # The static library is large.


def test_the_recipes_of_the_docs_run(prefix):
    recipes = "".join(re.findall("^```c\n(.*?)^```", (ROOT / "docs/c.md").read_text(), re.MULTILINE | re.DOTALL))
    includes = "".join(re.findall("#include.*\n", recipes))
    Path("recipes.c").write_text(f"{includes}int main(void) {{\n{recipes.replace(includes, '')}}}\n")
    (folder,) = prefix.glob("lib*/**/pkgconfig")
    output_of(f"cc -std=c99 {STRICT} recipes.c $(pkg-config --cflags --libs tensorferry)", PKG_CONFIG_PATH=folder)
    tokens = f"tokenizer.ggml.tokens:str[]={json.dumps(list(map(str, range(512))))}"
    run("convert", write_model(Path("plain.gguf")), "model.gguf", "--metadata", tokens)
    stored = {tensor.name: tensor.data for tensor in gguf.GGUFReader("model.gguf").tensors}
    assert output_of("./a.out") == f"{stored['output_norm.weight'][0]:g}\n"
    assert [tensor.name for tensor in gguf.GGUFReader("mine.gguf").tensors] == ["row"]


def test_the_ctypes_example(prefix):
    run("convert", write_model(Path("model.gguf")), "model.safetensors", "--dtype", "f32")
    (library,) = prefix.glob("lib*/**/libtensorferry.so.0")
    example = f"{sys.executable} -S {ROOT}/examples/read_with_ctypes.py"
    lines = output_of(f"{example} model.safetensors", LD_LIBRARY_PATH=library.parent).splitlines()
    arrays = load_file("model.safetensors")
    assert set(lines) == {f"{name!r} {list(x.shape)}: {x.min():g} to {x.max():g}" for name, x in arrays.items()}
    result = shell(f"{example} absent {library}")
    assert (result.returncode, "No such file" in result.stderr) == (1, True)


class Arguments:
    """Makes valid inputs for any function, by their names and types."""

    def __init__(self):
        self.values = np.ones(32, "f4")
        self.shape = np.array([32], "u8")
        self.tensor = call("tensor_from_memory", "w", 1, "f32", self.shape, 1, self.values, 128, self.no_release, None)
        self.archive = call("archive_new")
        call("archive_add_tensor", self.archive, self.tensor)
        self.value = call("value_parse", "str[]", '["a"]', -1)
        call("archive_set_value", self.archive, "w", 1, self.value)
        self.loader = call("loader_new", self.archive)
        call("loader_request", self.loader, "w", 1, None)
        self.weights = call("loader_load", self.loader, None, None)
        self.backend = call("backend_host")
        self.error = ctypes.c_void_p()
        raw("ferry_archive_new")(None, ctypes.addressof(self.error))
        self.error = self.error.value
        self.room = np.zeros(4096, "u1")

    no_release = c_api.CALLBACKS["ferry_release"]()

    def of(self, item):
        kind = item.type.removeprefix("const ").removeprefix("ferry_").rstrip("*")
        if item.is_output:
            return room_for(item)
        if f"ferry_{kind}" in HANDLES:
            return getattr(self, kind)
        if item.type == "const char*":
            return {"encoding": "f32", "dtype": "f32", "type": "str"}.get(item.name, "w")
        if item.type == "ferry_release":
            return self.no_release
        if kind.endswith("options") or kind.startswith("struct "):
            return settings("to=npz") if kind == "convert_options" else None
        return self.room if item.type.endswith("*") else 0 if item.name in ("index", "axis") else 1


def is_cleared(output):
    return not any(bytes(output)[8 if isinstance(output, ctypes.Structure) else 0 :])


@pytest.mark.parametrize("name", [name for name, (_, items) in FUNCTIONS.items() if items and items[-1].is_output])
def test_null_pointers_and_wrong_handles_give_a_status_and_clear_the_outputs(name):
    given, declared = Arguments(), FUNCTIONS[name][1]
    for position, item in enumerate(declared[:-1]):
        is_handle = item.type.removeprefix("const ").removesuffix("*") in HANDLES
        for bad in [None, given.error] if is_handle else [None] if item.type.endswith("*") else []:
            arguments = [given.of(other) for other in declared]
            outputs = [own for own, other in zip(arguments, declared, strict=True) if other.is_output]
            for output in outputs:
                if not isinstance(output, ctypes.Structure):
                    output.value = 1
            outputs = [output for output in outputs if output is not arguments[position]]
            arguments[position] = bad
            passed = [ctypes.addressof(own) if any(own is x for x in outputs) else c_api.to_c(own) for own in arguments]
            status = raw(name)(*passed)
            error = outputs.pop().value
            assert status == call("error_status", error)
            assert status == 0 or all(map(is_cleared, outputs)), item
            if is_handle and (name, item.name, bad) != ("ferry_loader_load", "backend", None):
                assert status == CONSTANTS["ERROR_ARGUMENT"], item
            call("error_free", error)


def test_functions_without_a_status_take_null_and_wrong_handles():
    given = Arguments()
    for name, (result, declared) in FUNCTIONS.items():
        if declared and not declared[-1].is_output and declared[0].type.endswith("*"):
            own = declared[0].type.removeprefix("const ").removesuffix("*")
            wrong = [given.tensor if own == "ferry_error" else given.error] if own in HANDLES else []
            for handle in [None, *wrong]:
                assert not raw(name)(handle, *[1] * (len(declared) - 1)), (name, result)
    assert call("error_status", given.error) == CONSTANTS["ERROR_ARGUMENT"]
    assert c_api.read(given.tensor, options=new("read_options")).tolist() == [1] * 32
