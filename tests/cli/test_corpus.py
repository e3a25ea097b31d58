"""Files that other programs made, against the hashes of their right values."""

import hashlib
import json
from pathlib import Path

import pytest

from judges.programs import CORPUS, convert
from judges.safetensors_files import read_raw

MANIFEST = CORPUS / "weights/manifest.json"
ENTRIES = json.loads(MANIFEST.read_text()) if MANIFEST.exists() else [{"path": "gguf/absent"}]


@pytest.mark.skipif(not MANIFEST.exists(), reason="there is no corpus; TENSORFERRY_CORPUS gives its folder")
@pytest.mark.parametrize("entry", ENTRIES, ids=lambda e: e["path"])
def test_weights_match_the_manifest(entry):
    output = convert(MANIFEST.parent / entry["path"], Path("out.safetensors"), "--dtype", entry["tensors"][0]["dtype"])
    found = {
        n: (t.lower(), shape, hashlib.sha256(data).hexdigest()) for n, (t, shape, data) in read_raw(output).items()
    }
    assert found == {t["name"]: (t["dtype"], t["shape"], t["sha256"]) for t in entry["tensors"]}
