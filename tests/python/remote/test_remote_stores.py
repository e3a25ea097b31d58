"""What tests/servers cannot have MinIO do, and Ollama's store."""

import hashlib
import json
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

import tensorferry as ferry
from judges.mock_server import Reply
from judges.programs import error_of, inspect

CONTENTS = ferry.save(None, {"w": np.ones((2, 32), "f4")}, to="gguf")


@pytest.fixture
def s3(web, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    Path("bucket").mkdir()
    Path("bucket/m.gguf").write_bytes(CONTENTS)
    Path("home/.aws").mkdir(parents=True)
    return web


def signer_of(server):
    """The key and the region of the last request."""
    scope = server.requests[-1].headers["Authorization"].partition("Credential=")[2].split("/")
    return scope[0], scope[2]


def test_with_no_credentials_nothing_else_is_asked(s3, monkeypatch):
    for name in "AWS_EC2_METADATA_SERVICE_ENDPOINT", "http_proxy":
        monkeypatch.setenv(name, s3.url)  # Any request at all would come here.
    assert list(ferry.open("s3://bucket/m.gguf")) == ["w"]
    assert [(request.path, request.headers["Authorization"]) for request in s3.requests] == [("/bucket/m.gguf", None)]


@pytest.mark.parametrize(
    ("bucket", "region", "host"),
    [("data", "", "data.s3.us-east-1.amazonaws.com"), ("my.data", "cn-north-1", "s3.cn-north-1.amazonaws.com.cn")],
)
def test_the_hosts_of_aws(web, bucket, region, host):
    web.answer = lambda _: Reply(403)  # As a proxy, which lets nothing through.
    assert "the proxy answered 403" in error_of(
        "inspect",
        f"s3://{bucket}/k",
        env={"https_proxy": web.url, "AWS_REGION": region, "TENSORFERRY_HTTP_TIMEOUT": "1"},
    )
    assert {request.target for request in web.requests} == {f"{host}:443"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_profiles_as_people_write_them(s3, monkeypatch, encoding):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    credentials = (
        "# keys\r\n[default]\r\naws_access_key_id=A\r\naws_secret_access_key=a\r\n\r\n[ my work ] ; note\r\n"
        "  AWS_ACCESS_KEY_ID : B\r\n  aws_secret_access_key = b\r\n  aws_session_token = t+/=="
    )
    config = (
        f"[default]\nendpoint_url = {s3.url}\n[profile 'my work']\ns3 =\n  region = no\nregion =\xa0eu-west-1 # Cork\n"
        f"services = own\n[services own]\ns3 =\n\tendpoint_url = {s3.url}\n"
    )
    Path("home/.aws/credentials").write_bytes(credentials.encode(encoding))
    Path("home/.aws/config").write_bytes(config.encode(encoding))
    ferry.open("s3://bucket/m.gguf")
    assert signer_of(s3) == ("A", "us-east-1")
    monkeypatch.setenv("AWS_PROFILE", "my work")
    ferry.open("s3://bucket/m.gguf")
    assert (*signer_of(s3), s3.requests[-1].headers["x-amz-security-token"]) == ("B", "eu-west-1", "t+/==")
    assert "neither" in error_of("inspect", "s3://bucket/m.gguf", env={"AWS_PROFILE": "other"})
    assert "only one of" in error_of("inspect", "s3://bucket/m.gguf", env={"AWS_ACCESS_KEY_ID": "C"})


def test_a_key_is_asked_for_as_it_is_signed(s3, monkeypatch):
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.setenv(name, "key")
    for key in "../bucket/m.gguf", "./m.gguf", "a/..":
        assert "give the key itself" in error_of("inspect", f"s3://bucket/{key}", status=2)
    ferry.open("s3://bucket/m.gguf")
    assert ["accept-encoding" in request.headers["Authorization"] for request in s3.requests] == [False]


def test_the_buckets_region_is_found_and_signatures_stay_with_it(s3, monkeypatch):
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN":
        monkeypatch.setenv(name, "SECRET")
    elsewhere = s3.url.replace("127.0.0.1", "localhost")

    def answer(request):
        if "localhost" in request.headers["Host"]:
            return s3.usual(request)
        if "/eu-west-2/" not in request.headers["Authorization"]:
            return Reply(301, {"x-amz-bucket-region": "eu-west-2"})
        return Reply(307, {"Location": elsewhere + request.target})

    s3.answer = answer
    assert list(ferry.open("s3://bucket/m.gguf")) == ["w"]
    assert "SECRET" not in str(s3.requests[-1].headers)


def test_a_listing_has_pages_and_an_end(s3):
    pages = {None: ("a.txt", "t/1="), "t/1=": ("m.gguf", "")}

    def answer(request):
        if not (query := parse_qs(urlsplit(request.target).query)):
            return s3.usual(request)
        key, following = pages[query.get("continuation-token", [None])[0]]
        text = f"<Contents><Key>{key}</Key></Contents><NextContinuationToken>{following}</NextContinuationToken>"
        return Reply(200, {}, f"<ListBucketResult>{text}</ListBucketResult>".encode())

    s3.answer = answer
    assert list(ferry.open("s3://bucket").attachments) == ["a.txt"]
    assert "no such folder" in error_of("inspect", "s3://bucket/other/")
    pages["t/1="] = ("m.gguf", "t/1=")
    assert "does not end" in error_of("inspect", "s3://bucket/")


def pull(name, store="home/.ollama/models", **layers):
    """`name` is the manifest's path."""
    Path(store, "blobs").mkdir(parents=True, exist_ok=True)
    entries = []
    for kind, contents in ({"license": b"text"} | layers).items():
        digest = hashlib.sha256(contents).hexdigest()
        Path(store, f"blobs/sha256-{digest}").write_bytes(contents)
        entries.append(
            {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}", "size": len(contents)}
        )
    manifest = Path(store, "manifests", name)
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(json.dumps({"schemaVersion": 2, "layers": entries}))
    return manifest


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("llama3.2", "registry.ollama.ai/library/llama3.2/latest"),
        ("Qwen3:0.6b-q4_k_m", "registry.ollama.ai/library/qwen3/0.6b-q4_K_M"),
        ("me/mine:v1", "registry.ollama.ai/me/mine/v1"),
        ("hf.co/org/repo-GGUF:Q8_0", "hf.co/org/repo-GGUF/Q8_0"),
        ("localhost:5000/me/mine", "localhost:5000/me/mine/latest"),
    ],
)
def test_ollamas_names(no_accounts, monkeypatch, name, path):
    pull(path, model=CONTENTS)
    assert inspect(f"ollama:{name}")["format"] == "gguf"
    monkeypatch.setenv("OLLAMA_MODELS", "other")
    with pytest.raises(FileNotFoundError, match="ollama pull"):
        ferry.open(f"ollama:{name}")
    pull(path, "other", model=CONTENTS, projector=b"other weights")
    Path(f"other/blobs/sha256-{hashlib.sha256(b'other weights').hexdigest()}").unlink()
    with pytest.warns(ferry.ConversionWarning, match="not its projector"):
        assert ferry.convert(f"ollama:{name}", None, to="gguf", allow_inexact=True) == CONTENTS


@pytest.mark.parametrize("layer", ["adapter", "projector"])
def test_ollamas_other_weights_are_not_dropped(no_accounts, layer):
    pull("registry.ollama.ai/library/m/latest", model=CONTENTS, **{layer: b"other weights"})
    message = error_of("convert", "ollama:m", "out.gguf")
    assert f"not its {layer}" in message
    assert not Path("out.gguf").exists()
    assert list(ferry.open(message.partition("layer, ")[2].partition(", is read")[0])) == ["w"]
    if layer == "projector":
        assert inspect("ollama:m")["format"] == "gguf"
    else:
        with pytest.raises(ferry.InexactError, match="not its adapter"):
            ferry.open("ollama:m")


def test_ollamas_projector_is_not_dropped_from_an_open_model(no_accounts):
    pull("registry.ollama.ai/library/m/latest", model=CONTENTS, projector=b"other weights")
    model = ferry.open("ollama:m")
    with pytest.raises(ferry.InexactError, match="projector"):
        ferry.convert(model, None, to="gguf")
    assert "projector" in error_of("convert", "ollama:m", "out.gguf", "--include", "*")
    assert ferry.convert(model, None, to="gguf", exclude="projector") == CONTENTS
    assert list(ferry.load("ollama:m", include="w")) == ["w"]


def test_ollamas_faults(no_accounts):
    manifest = pull("registry.ollama.ai/library/m/1b", model=CONTENTS)
    assert 'has its tags "1b"' in error_of("inspect", "ollama:m")
    for name in "", "../m", "m:..", "a/b/c/d", "m:", "m n":
        assert "not of the form" in error_of("inspect", f"ollama:{name}", status=2)
    text, digest = manifest.read_text(), hashlib.sha256(CONTENTS).hexdigest()
    Path("outside").write_bytes(CONTENTS)
    for old, new, message in [
        (f"sha256:{digest}", "../../../../outside", "64 hexadecimal"),
        (digest, "0" * 64, "missing or incomplete"),
        (str(len(CONTENTS)) + "}", "1}", "missing or incomplete"),
        ("image.model", "image.tensor", "no GGUF layer"),
    ]:
        manifest.write_text(text.replace(old, new))
        assert message in error_of("inspect", "ollama:m:1b")
