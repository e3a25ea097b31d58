"""Files that earlier releases wrote open whole."""

import hashlib
import json
from pathlib import Path

import pytest
import rasterio

import tensorferry as ferry
from judges.programs import CORPUS, convert, run

RELEASED = CORPUS / "released"
MANIFEST = json.loads((RELEASED / "manifest.json").read_text()) if RELEASED.exists() else {"absent": None}
pytestmark = pytest.mark.skipif(not RELEASED.exists(), reason="there is no corpus; TENSORFERRY_CORPUS gives its folder")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MANIFEST)
def test_every_key_and_value_is_there(name):
    with ferry.open(RELEASED / name) as file:
        hashes = {key: hashlib.sha256(tensor.numpy("f32").tobytes()).hexdigest() for key, tensor in file.items()}
        assert hashes == MANIFEST[name]["tensors"]
        assert set(MANIFEST[name]["keys"]) <= set(file.metadata)
    assert not run("verify", RELEASED / name).stderr


def test_a_model_goes_back_to_its_folder():
    convert(RELEASED / "mistral-q8_0.gguf", "back/")
    assert json.loads(Path("back/config.json").read_text())["architectures"] == ["MistralForCausalLM"]
    assert ferry.diff(RELEASED / "mistral-q8_0.gguf", "back").equal


def test_a_raster_goes_back_to_a_geotiff():
    with rasterio.open(convert(RELEASED / "raster.safetensors", Path("back.tif"))) as file:
        assert file.crs.to_epsg() == 32633
        assert (file.read() == ferry.load(RELEASED / "raster.safetensors")["image"]).all()
