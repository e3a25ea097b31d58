"""The packages as a user installs them, and real weights in transformers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoConfig, AutoModelForCausalLM

import tensorferry as ferry
from judges.programs import PEERS, ROOT, check_installation, run

MODEL = "distilbert/distilgpt2"
PIP = [sys.executable, "-m", "pip", "--quiet"]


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


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.check_call([PEERS.with_name("venv") / "bin/python", ROOT / "scripts/package.py", folder])
    return folder


def test_the_debian_packages_hold_the_program_and_the_library(packages):
    depends = {"tensorferry": "libisal2", "libtensorferry0": "libisal2", "libtensorferry-dev": "libtensorferry0 (="}
    for name, needs in depends.items():
        (package,) = packages.glob(f"{name}_*.deb")
        assert needs in subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
        subprocess.check_call(["dpkg-deb", "--extract", package, "root"])
    assert Path("root/usr/share/bash-completion/completions/tensorferry").is_file()
    check_installation(Path("root/usr"))


def test_the_wheel_of_the_source_distribution_stands_alone(packages, weights):
    (wheel,) = packages.glob("*manylinux*.whl")
    subprocess.check_call(["python3", "-m", "venv", "--without-pip", "venv"])
    subprocess.check_call([*PIP, "--python", "venv/bin/python", "install", "--no-compile", f"{wheel}[xarray]"])
    # It also checks that the program is native, and that nothing needs a library from outside the wheel.
    subprocess.check_call(["venv/bin/python", ROOT / "scripts/release/smoke_test.py"])
    licences = {path.name for path in Path("venv/lib").glob("*/site-packages/tensorferry-*.dist-info/licenses/*")}
    assert licences >= {"LICENSE", "NOTICE", "libisal2", "libcli11-dev", "nanobind", "robin-map", "GPL-3", "LGPL-3"}
    assert subprocess.check_output(["venv/bin/tensorferry", "--version"], text=True) == run("--version").stdout
    without_extra = subprocess.run(["venv/bin/tensorferry-calibrate", "model", "out"], capture_output=True, text=True)
    assert (without_extra.returncode, "tensorferry[calibrate]" in without_extra.stderr) == (1, True)
    subprocess.check_call(["venv/bin/tensorferry", "convert", weights, "model.gguf", "--quantize", "Q8_0", "--raw"])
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


@pytest.mark.parametrize("place", [["--user"], ["--target", "home"]])
def test_the_program_finds_its_libraries_wherever_pip_puts_it(packages, place):
    (wheel,) = packages.glob("*manylinux*.whl")
    environment = {**os.environ, "PYTHONUSERBASE": os.path.abspath("home")}
    subprocess.check_call([*PIP, "install", "--no-deps", "--no-compile", *place, wheel], env=environment)
    Path("link").symlink_to("home/bin/tensorferry")  # As pipx and uv expose it.
    assert subprocess.check_output(["./link", "--version"], text=True) == run("--version").stdout
