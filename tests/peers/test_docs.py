"""The examples in the README and docs/, among the files that they name."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tomllib
import torch

import tensorferry as ferry
from judges import adapters, checkpoints, native_files, rasters, sbs_files
from judges.arrays import gaussian
from judges.coreml_files import Compiled
from judges.folders import write_adapter, write_folder, write_multimodal
from judges.models import random_importance, write_imatrix, write_model
from judges.programs import BUILD, PROGRAM, ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# What the examples take for given.
PYTHON_NAMES = """
import numpy, torch, xarray, tensorferry as ferry
model, window = torch.nn.Linear(4, 4), ((0, 256), (0, 256))
matrix, columns = numpy.ones((4, 256), "f4"), numpy.ones(256, "f4")
values, norm, labels = matrix.ravel(), columns, numpy.zeros((1200, 1200), "u1")
"""
CPP_PROGRAM = """
#include <tensorferry/tensorferry.h>
#include <iostream>
int main() {{
const std::vector<float> values(1024);
{{
{}
}}
}}
"""


def blocks(page, language):
    found = re.findall(rf"(<!-- not run: .+ -->\n)?^```{language}\n((?s:.*?))^```", page.read_text(), re.MULTILINE)
    return [code for excuse, code in found if not excuse]


def examples(language, join):
    return [pytest.param(code, id=page.name) for page in PAGES if (own := blocks(page, language)) for code in join(own)]


def write_core_ml():
    from coremltools import convert
    from coremltools.converters.mil import Builder

    program = Builder.program([Builder.TensorSpec((1, 16))])(lambda x: Builder.linear(x=x, weight=gaussian(8, 16)))
    convert(program, skip_model_load=True).save("model.mlpackage")
    compiled = Compiled()
    compiled.const("w", compiled.blob("fp16", gaussian(4, 4)))
    compiled.write()


def register_entry_points():
    """As pip would. The current folder is on the examples' path."""
    (record := Path("tensorferry-0.dist-info")).mkdir()
    (record / "METADATA").write_text("Name: tensorferry\n")
    with (record / "entry_points.txt").open("w") as file:
        for group, points in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"].items():
            print(f"[{group}]", *(f"{name} = {target}" for name, target in points.items()), sep="\n", file=file)


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("given"))
        llama = write_folder(folder=Path("SmolLM2-135M-Instruct"), hidden_size=256, intermediate_size=256, head_dim=64)
        write_adapter(llama)
        pair = {"a": gaussian(4, 256), "b": gaussian(256, 4)}
        adapters.write_gguf({f"blk.0.attn_q.weight.lora_{part}": pair[part] for part in pair})
        write_folder(dtype="f2", head_dim=16)
        native_files.write_meta(ranks=2).rename("Llama3.1-70B")
        native_files.write_mistral().rename("Ministral-3-8B")
        ferry.convert(llama, "base-bnb-4bit/", quantize="nf4")
        ferry.convert(llama, "checkpoint/")
        for name in ("model.gguf", "a.gguf", "model-q4_k_m.gguf"):
            ferry.convert(llama, name, quantize="Q4_K_M")
        shutil.copy(bf16 := write_model(Path("bf16.gguf")), "model-bf16.gguf")
        write_imatrix(Path("imatrix.gguf"), random_importance(bf16))
        gemma = write_folder("gemma3", Path("gemma-3-1b-it"))
        for name in ("2b-it-sfp.sbs", "old.sbs"):
            ferry.convert(gemma, name, quantize="sfp")
        write_multimodal(Path("gemma-3-4b-it"))
        Path("tokenizer.model").write_bytes(sbs_files.TOKENIZER)
        checkpoints.gptq(128, 256).write(Path("model-gptq"))
        checkpoints.awq(128, 256).write(Path("model-awq"))
        torch.save({"model": torch.nn.Linear(4, 4).state_dict(), "epoch": 1}, "checkpoint.pt")
        np.savez("weights.npz", w=gaussian(4, 4))
        ferry.save("gpt2.safetensors", {"h.0.weight": gaussian(4, 4), "h.0.ln.bias": gaussian(4)})
        np.save("pixels.npy", pixels := rasters.random_pixels((3, 1200, 1200), "u1"))
        with rasters.open_gdal(rasters.write("scene.tif", pixels, 256), "r+") as scene:
            scene.build_overviews([2, 4, 8])
        shutil.copy("scene.tif", "other.tif")
        write_core_ml()
        register_entry_points()
    return folder


@pytest.fixture
def among_the_files(given, here):
    shutil.copytree(given, here, dirs_exist_ok=True)


@pytest.mark.parametrize("code", examples("sh", list))
def test_commands(among_the_files, code):
    finding_a_difference_is_fine = f'tensorferry() {{ "{PROGRAM}" "$@" || [ $? = 3 ]; }}\n'
    subprocess.check_call(["bash", "-ec", finding_a_difference_is_fine + code])


@pytest.mark.parametrize("code", examples("python", lambda own: ["\n".join(own)]))
def test_python(among_the_files, code):
    assert run_python(f"{PYTHON_NAMES}\n{code}\nprint('done')").endswith("done")


@pytest.mark.parametrize("code", examples("cpp", lambda own: ["\n".join(own)]))
def test_cpp(among_the_files, code):
    subprocess.check_call(["cmake", "--install", BUILD, "--prefix", "prefix"])
    Path("app.cc").write_text(CPP_PROGRAM.format(re.sub("#include.*", "", code)))
    (project,) = blocks(ROOT / "docs/cpp.md", "cmake")
    Path("CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.22)\nproject(app CXX)\nadd_executable(app app.cc)\n{project}"
    )
    subprocess.check_call(["cmake", "-G", "Ninja", "-B", "out", f"-DCMAKE_PREFIX_PATH={os.getcwd()}/prefix"])
    subprocess.check_call(["cmake", "--build", "out"])
    subprocess.check_call(["out/app"])
