"""URLs on the loopback address, and the caches under USERPROFILE."""

import hashlib
import json
import shutil
import socket
import ssl
import struct
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from judges import programs, wine
from judges.folders import write_folder
from judges.mock_server import Reply
from judges.samples import SOURCES


@pytest.fixture
def in_profile(no_accounts):
    """Returns a function that makes a folder in Wine's USERPROFILE, for this test alone."""
    profile = wine.run("/c", "echo", "%USERPROFILE%", exe="cmd").strip()
    made = []

    def make(name):
        made.append(wine.DRIVE_C / profile.removeprefix("C:\\").replace("\\", "/") / name)
        made[-1].mkdir()
        return made[-1]

    yield make
    for folder in made:
        shutil.rmtree(folder)


@contextmanager
def trusted_by_windows(certificate):
    """Adds a certificate to the roots in Wine's registry, as the property of number 32."""
    roots = r"HKCU\Software\Microsoft\SystemCertificates\Root\Certificates"
    key = f"{roots}\\{hashlib.sha1(certificate).hexdigest().upper()}"
    blob = struct.pack("<III", 32, 1, len(certificate)) + certificate
    wine.run("add", key, "/v", "Blob", "/t", "REG_BINARY", "/d", blob.hex(), "/f", exe="reg")
    try:
        yield
    finally:
        wine.run("delete", key, "/f", exe="reg")


def assert_reads_as(url, source, **options):
    wine.run("convert", url, "out.gguf", **options)
    assert Path("out.gguf").read_bytes() == programs.convert(source, Path("expected.gguf")).read_bytes()


def test_a_file_and_a_folder(web):
    assert_reads_as(f"{web.url}/in.safetensors.index.json", SOURCES["shards"]())
    assert_reads_as(f"{web.url}/hf/", write_folder())


def test_a_server_that_ignores_ranges(web):
    source = SOURCES["deflated npz"]()
    web.answer = lambda request: Reply(200, {}, source.read_bytes()) if request.path == "/in.npz" else Reply(404)
    assert_reads_as(f"{web.url}/in.npz", source)


def test_a_response_that_is_cut_short_is_resumed(web):
    web.answer = lambda request: replace(web.usual(request), cut=1000 if len(web.requests) < 3 else None)
    assert_reads_as(f"{web.url}/in.gguf", SOURCES["gguf"]())


def test_errors(web):
    assert "404" in wine.error_of("inspect", f"{web.url}/absent.gguf")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/x.gguf"
        assert "refused" in wine.error_of("inspect", url, env={"TENSORFERRY_HTTP_TIMEOUT": "6"})


def test_https_trusts_only_known_authorities(web, monkeypatch):
    for name in ("CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out größe.pem -subj /CN=localhost"
    subprocess.run([*request.split(), "-addext", "subjectAltName=DNS:localhost"], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("größe.pem", "key.pem")
    accept = web.get_request
    web.get_request = lambda: (context.wrap_socket((pair := accept())[0], server_side=True), pair[1])
    source, url = SOURCES["gguf"](), f"https://localhost:{web.server_port}/in.gguf"
    assert "certificate" in wine.error_of("inspect", url)
    assert web.requests == []
    assert_reads_as(url, source, env={"CURL_CA_BUNDLE": wine.on_drive_z("größe.pem")})

    with trusted_by_windows(ssl.PEM_cert_to_DER_cert(Path("größe.pem").read_text())):
        assert_reads_as(url, source)
        assert "certificate" in wine.error_of("inspect", url.replace("localhost", "127.0.0.1"))


def test_s3_with_the_profile_of_the_user(web, in_profile):
    credentials = "[default]\r\naws_access_key_id=KEY\r\naws_secret_access_key=secret\r\n"
    (in_profile(".aws") / "credentials").write_bytes(credentials.encode("utf-16"))
    Path("bucket").mkdir()
    source = SOURCES["gguf"]().rename("bucket/m.gguf")
    assert_reads_as("s3://bucket/m.gguf", source, env={"AWS_ENDPOINT_URL": web.url})
    assert f"Credential=KEY/{web.requests[0].headers['x-amz-date'][:8]}/" in web.requests[0].headers["Authorization"]


def test_the_cache_of_hugging_face(web, in_profile):
    """Without the privilege to make links, huggingface_hub puts the files themselves in a snapshot."""
    repository, commit = in_profile(".cache") / "huggingface/hub/models--org--hf", "a" * 40
    shutil.copytree(write_folder(), repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    settings = {"HF_HUB_OFFLINE": "1", "HF_ENDPOINT": web.url}
    wine.run("diff", "hf://org/hf", "hf", env=settings)
    shutil.move(repository.parents[1], "größe")
    wine.error_of("inspect", "hf://org/hf", env=settings)
    wine.run("diff", "hf://org/hf", "hf", env=settings | {"HF_HOME": wine.on_drive_z("größe")})
    assert web.requests == []


def test_the_store_of_ollama(in_profile):
    store, source = in_profile(".ollama") / "models", SOURCES["gguf"]()
    digest = hashlib.sha256(source.read_bytes()).hexdigest()
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"}
    manifest = {"schemaVersion": 2, "layers": [layer | {"size": source.stat().st_size}]}
    for name, contents in {
        f"blobs/sha256-{digest}": source.read_bytes(),
        "manifests/registry.ollama.ai/library/m/1b": json.dumps(manifest).encode(),
    }.items():
        (store / name).parent.mkdir(parents=True)
        (store / name).write_bytes(contents)
    assert_reads_as("ollama:m:1b", source)
    shutil.move(store, "größe")
    assert "ollama pull" in wine.error_of("inspect", "ollama:m:1b")
    assert_reads_as("ollama:m:1b", source, env={"OLLAMA_MODELS": wine.on_drive_z("größe") + "\\"})
