"""The package as a user installs it, and real weights in transformers."""

import os
import subprocess
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoConfig, AutoModelForCausalLM

import tensorferry as ferry
from judges.programs import ROOT

MODEL = "distilbert/distilgpt2"


@pytest.fixture(scope="module")
def weights():
    return hf_hub_download(MODEL, "model.safetensors")


@torch.no_grad()
def test_transformers_gives_the_same_logits(weights):
    tokens = torch.tensor([[464, 2068, 7586, 21831, 18045, 625]])
    reference = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    torch.save(reference.state_dict(), "saved.pt")
    for source in (weights, "saved.pt"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(MODEL)).eval()
        missing, _ = model.load_state_dict(ferry.load(source, framework="torch"), strict=False)
        assert set(missing) <= {"lm_head.weight"}  # It is tied.
        assert torch.equal(model(tokens).logits, reference(tokens).logits)


def test_pip_installs_the_package_and_the_program_from_git(weights):
    """It installs the last commit, not the working tree."""
    # Every run builds in a new folder, which the compiler's cache is told to disregard.
    environment = {**os.environ, "TMPDIR": os.getcwd(), "CCACHE_BASEDIR": os.getcwd()}
    environment |= {
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "SKBUILD_BUILD_DIR": "build",
        "CMAKE_BUILD_PARALLEL_LEVEL": "2",
    }
    subprocess.check_call(["python3", "-m", "venv", "venv"])
    subprocess.check_call(["venv/bin/pip", "install", "--quiet", f"git+file://{ROOT}", "xarray"], env=environment)
    assert Path("venv/bin/tensorferry").read_bytes().startswith(b"\x7fELF")
    subprocess.check_call(["venv/bin/tensorferry", "convert", weights, "model.gguf", "--quantize", "Q8_0"])
    code = f"""
import importlib.resources, tensorferry as ferry
assert all(importlib.resources.files(ferry).joinpath(name).is_file() for name in ["py.typed", "_core.pyi"])
import numpy, xarray
ferry.save_raster("scene.tif", numpy.eye(3), (2, 0, 10, 0, -2, 20), 32633)
scene = xarray.open_dataarray("scene.tif", engine="tensorferry")
assert scene.sel(band=1, x=13, y=17) == 1 and scene.spatial_ref.attrs["spatial_ref"] == "EPSG:32633"
ferry.convert("model.gguf", "model.safetensors", dtype="bf16")
ours, original = ferry.load("model.safetensors", dtype="f32"), ferry.load({weights!r})
assert ours.keys() == original.keys()
print(max(abs(ours[name] - array).max() / abs(array).max() for name, array in original.items()))
"""
    assert 0 < float(subprocess.check_output(["venv/bin/python", "-c", code])) < 0.01
