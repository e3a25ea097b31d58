"""A real web server: ranges, ETags, kept connections, passwords and TLS."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensorferry as ferry
from judges import rasters
from judges.arrays import assert_identical, gaussian
from judges.programs import SERVERS, error_of, inspect
from judges.servers import nginx, self_signed

pytestmark = pytest.mark.usefixtures("no_accounts")

TENSORS = {f"w{i}": gaussian(1024, 2048, seed=i) for i in range(8)}
TRUST_VARIABLES = ["CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR"]


def logged():
    """The connection, the method, the status and the size of each request, once the server has ended."""
    return [line.split()[:4] for line in Path("nginx/access.log").read_text().splitlines()]


@pytest.mark.parametrize("more", ["", "max_ranges 0;", "etag off;", "gzip on; gzip_types *;", "keepalive_timeout 0;"])
def test_whole_files_and_slices(more):
    ferry.save("in.safetensors", TENSORS)
    with nginx(Path(), Path("nginx"), more) as url:
        assert_identical(ferry.load(f"{url}/in.safetensors"), TENSORS)
        assert np.array_equal(ferry.open(f"{url}/in.safetensors")["w7"][5:9].numpy(), TENSORS["w7"][5:9])


def test_inspecting_is_one_request():
    ferry.save("in.safetensors", TENSORS)
    with nginx(Path(), Path("nginx")) as url:
        assert len(inspect(f"{url}/in.safetensors")["tensors"]) == 8
    assert [request[1:] for request in logged()] == [["GET", "206", "32768"]]


def test_a_window_is_three_requests_and_three_for_sidecars():
    pixels = rasters.random_pixels((3, 2048, 2048), "u2")
    with rasters.create("in.tif", pixels.shape, "u2", driver="COG", blocksize=256) as file:
        file.write(pixels)
    with nginx(Path(), Path("nginx")) as url:
        window = ferry.open_raster(f"{url}/in.tif").read(((256, 768), (512, 1280)))
    assert np.array_equal(window, pixels[:, 256:768, 512:1280])
    assert sorted(status for _, _, status, _ in logged()) == ["206"] * 3 + ["404"] * 3
    assert len({connection for connection, *_ in logged()}) <= 4  # The header and the sidecars go at once.


def test_a_replaced_file_and_a_password():
    ferry.save("in.safetensors", TENSORS)
    Path("users").write_text("me:{PLAIN}p@ss\n")
    with nginx(Path(), Path("nginx"), f"auth_basic in; auth_basic_user_file {Path.cwd()}/users;") as url:
        assert "401 Unauthorized; it needs credentials" in error_of("inspect", f"{url}/in.safetensors")
        file = ferry.open(url.replace("//", "//me:p%40ss@") + "/in.safetensors")
        ferry.save("in.safetensors", TENSORS, {"now": "longer"})
        with pytest.raises(ferry.RemoteError, match="changed"):
            ferry.convert(file, "out.npz")
    assert not Path("out.npz").exists()


@pytest.mark.parametrize("others", ["unset", "set"])
@pytest.mark.parametrize("variable", TRUST_VARIABLES)
def test_tls_needs_a_trusted_certificate(monkeypatch, variable, others):
    ferry.save("in.safetensors", TENSORS)
    certificate, stranger = self_signed(Path("own.pem")), self_signed(Path("stranger.pem"))
    for name in TRUST_VARIABLES:
        monkeypatch.setenv(name, str(stranger) if others == "set" else "")
    Path("folder").mkdir()
    shutil.copy(certificate, "folder")
    subprocess.check_call([SERVERS / "bin/openssl", "rehash", "folder"])
    with nginx(Path(), Path("nginx"), certificate=certificate) as url:
        assert "certificate of 127.0.0.1" in error_of("inspect", f"{url}/in.safetensors")
        monkeypatch.setenv(variable, "folder" if variable == "SSL_CERT_DIR" else str(certificate))
        assert_identical(ferry.load(f"{url}/in.safetensors"), TENSORS)
        assert "certificate of localhost" in error_of(
            "inspect", f"{url.replace('127.0.0.1', 'localhost')}/in.safetensors"
        )
