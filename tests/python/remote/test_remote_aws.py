"""Signatures, settings and listings of s3://. botocore judges them, and sends no request."""

from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from xml.sax.saxutils import escape

import boto3
import numpy as np
import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

import tensorferry as ferry
from judges import checkpoints
from judges.mock_server import Reply
from judges.programs import error_of

CONTENTS = ferry.save(None, {"w": np.ones((2, 32), "f4")}, to="gguf")
KEYS = "aws_access_key_id = ID\naws_secret_access_key = secret\n"


@pytest.fixture
def s3(web, monkeypatch):
    """A bucket with one file. It is also the proxy for https, and lets nothing through."""
    for name in "AWS_ENDPOINT_URL", "https_proxy":
        monkeypatch.setenv(name, web.url)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("BOTO_CONFIG", "boto")
    Path("bucket").mkdir()
    Path("bucket/m.gguf").write_bytes(CONTENTS)
    Path("home/.aws").mkdir(parents=True)
    return web


def configure(monkeypatch, config="", credentials="", **variables):
    Path("home/.aws/config").write_text(f"[default]\n{config}\n")
    Path("home/.aws/credentials").write_text(f"[default]\n{credentials}\n")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def refusal(code, status=403):
    return Reply(status, {}, f"<Error><Code>{code}</Code></Error>".encode())


def page(*keys, more=""):
    entries = "".join(f"<Contents><Key>{escape(key)}</Key></Contents>" for key in keys)
    return Reply(200, {}, f"<ListBucketResult>{entries}{more}</ListBucketResult>".encode())


def token(text):
    return f"<IsTruncated>true</IsTruncated><NextContinuationToken>{escape(text)}</NextContinuationToken>"


def list_with(s3, pages):
    """`pages` has the reply for each continuation token or marker, and for None, the first."""

    def answer(request):
        if not (query := parse_qs(urlsplit(request.target).query)):
            return s3.usual(request)
        return pages[query.get("continuation-token", query.get("marker", [None]))[0]]

    s3.answer = answer


@pytest.mark.parametrize("session_token", [None, "to+ken/=="])
@pytest.mark.parametrize("folder", ["plain", "a b+c=d&e?#%41~*(1)'!,;@$ü"])
def test_signatures_are_botocores(s3, monkeypatch, folder, session_token):
    configure(monkeypatch, "region = eu-west-3", KEYS + f"aws_session_token = {session_token or ''}")
    monkeypatch.setenv("AWS_REQUEST_PAYER", "requester" if session_token else "")
    Path("bucket", folder).mkdir()
    Path("bucket", folder, "m.gguf").write_bytes(CONTENTS)
    list_with(s3, {None: page(more=token("1+a/b= c~")), "1+a/b= c~": page(f"{folder}/m.gguf")})
    assert list(ferry.open(f"s3://bucket/{folder}/")) == ["w"]
    assert len(s3.requests) == 3
    judge = S3SigV4Auth(Credentials("ID", "secret", session_token), "s3", "eu-west-3")
    for request in s3.requests:
        headers = {name: value for name, value in request.headers.items() if name.lower().startswith("x-amz-")}
        assert (headers.get("x-amz-security-token"), len(headers)) == (session_token, 4 if session_token else 2)
        theirs = AWSRequest("GET", s3.url + request.target, headers)
        theirs.context["timestamp"] = headers["x-amz-date"]
        signature = judge.signature(judge.string_to_sign(theirs, judge.canonical_request(theirs)), theirs)
        judge._inject_signature_to_request(theirs, signature)
        assert request.headers.get_all("Authorization") == [theirs.headers["Authorization"]]


def host_of_botocore(bucket):
    def stop(request, **_):
        raise InterruptedError(urlsplit(request.url).netloc)

    client = boto3.Session().client("s3", aws_access_key_id="ID", aws_secret_access_key="secret")
    client.meta.events.register("request-created", stop)
    with pytest.raises(InterruptedError) as stopped:
        client.get_object(Bucket=bucket, Key="k")
    return stopped.value.args[0]


@pytest.mark.parametrize(
    ("bucket", "region", "config", "variables"),
    [
        ("data", "eu-west-1", "", {"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "True"}),
        ("data", "eu-west-1", "ignore_configured_endpoint_urls = true\nservices = absent", {}),
        ("data", "us-west-2", "use_fips_endpoint = true", {}),
        ("my.data", "us-west-2", "", {"AWS_USE_FIPS_ENDPOINT": "true", "AWS_USE_DUALSTACK_ENDPOINT": "true"}),
        ("data", "us-west-2", "use_fips_endpoint = true", {"AWS_USE_FIPS_ENDPOINT": "false"}),
        ("data", "fips-us-gov-west-1", "", {}),
        ("data", "cn-north-1", "s3 =\n  use_dualstack_endpoint = true", {}),
        ("data", "eu-west-1", "use_dualstack_endpoint = true\ns3 =\n  use_accelerate_endpoint = true", {}),
        ("data", "eu-west-1", "s3 =\n  addressing_style = path", {}),
        *(("data", region, "", {}) for region in ("eusc-de-east-1", "us-iso-east-1", "us-isob-east-1")),
    ],
)
def test_endpoints_are_botocores(s3, monkeypatch, bucket, region, config, variables):
    if "ignore" not in f"{config}{variables}".lower():
        monkeypatch.delenv("AWS_ENDPOINT_URL")
    configure(monkeypatch, f"region = {region}\n{config}", **variables)
    s3.answer = lambda _: Reply(403)
    message = error_of("inspect", f"s3://{bucket}/k", env={"TENSORFERRY_HTTP_TIMEOUT": "1"})
    assert {request.target for request in s3.requests} == {f"{host_of_botocore(bucket)}:443"}, message


def test_the_variable_may_restore_a_configured_endpoint(s3, monkeypatch):
    configure(monkeypatch, "ignore_configured_endpoint_urls = true", AWS_IGNORE_CONFIGURED_ENDPOINT_URLS="false")
    assert list(ferry.open("s3://bucket/m.gguf")) == ["w"]


@pytest.mark.parametrize(
    ("bucket", "config", "cause"),
    [
        ("data", "services = typo", "no such section"),
        ("data", "region = cn-north-1\nuse_fips_endpoint = true", "no FIPS endpoint"),
        ("my.data", "s3 =\n  use_accelerate_endpoint = true", "use_accelerate_endpoint"),
        ("data--usw2-az1--x-s3", "", "directory bucket"),
    ],
)
def test_an_endpoint_that_cannot_be_had_is_refused(s3, monkeypatch, bucket, config, cause):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    configure(monkeypatch, config)
    assert cause in error_of("inspect", f"s3://{bucket}/k")
    assert s3.requests == []


@pytest.mark.parametrize(
    ("setting", "where"),
    [
        ("role_arn", "beside credentials"),
        ("sso_role_name", "beside credentials"),
        ("web_identity_token_file", "beside credentials"),
        ("credential_process", "beside keys"),
        ("login_session", "beside keys"),
        ("sso_session", "alone"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "beside credentials"),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "alone"),
        ("AWS_CREDENTIAL_FILE", "alone"),
    ],
)
def test_a_way_to_a_key_that_is_not_followed_is_refused(s3, monkeypatch, setting, where):
    line, variables = ("", {setting: s3.url}) if setting.isupper() else (f"{setting} = touch ran\n", {})
    configure(monkeypatch, line + KEYS * (where == "beside keys"), KEYS * (where == "beside credentials"), **variables)
    with pytest.raises(ferry.UnsupportedError, match=f"{setting}.*export-credentials.*AWS_NO_SIGN_REQUEST"):
        ferry.open("s3://bucket/m.gguf")
    assert (s3.requests, Path("ran").exists()) == ([], False)
    for cure in {"AWS_NO_SIGN_REQUEST": "1"}, {"AWS_ACCESS_KEY_ID": "ID", "AWS_SECRET_ACCESS_KEY": "secret"}:
        with monkeypatch.context() as patch:
            for name, value in cure.items():
                patch.setenv(name, value)
            assert list(ferry.open("s3://bucket/m.gguf")) == ["w"]


@pytest.mark.parametrize(
    ("config", "credentials"),
    [
        ("credential_process = false", KEYS),
        (KEYS.replace("ID", "OTHER") + "aws_session_token = stale", KEYS),
        (KEYS + "aws_session_token = own", "region = eu-west-1"),
        ("", ""),
    ],
)
def test_the_key_is_the_one_that_botocore_takes(s3, monkeypatch, config, credentials):
    configure(monkeypatch, config, credentials)
    Path("boto").write_text("[Credentials]\n" + KEYS.replace("ID", "BOTO"))
    ferry.open("s3://bucket/m.gguf")
    theirs, headers = boto3.Session().get_credentials(), s3.requests[0].headers
    assert f"Credential={theirs.access_key}/" in headers["Authorization"]
    assert headers["x-amz-security-token"] == theirs.token


@pytest.mark.parametrize(
    ("pages", "cause"),
    [
        ({None: refusal("SignatureDoesNotMatch")}, "signature is wrong"),
        ({None: refusal("RequestTimeTooSkewed")}, "clock is wrong"),
        ({None: refusal("AllAccessDisabled")}, "403"),
        ({None: page("model.gguf", more=token("2")), "2": refusal("AccessDenied")}, "403"),
        ({None: Reply(200, {}, page("model.gguf", "a.txt").body[:-40])}, "cut short"),
        ({None: page(more="<IsTruncated>true</IsTruncated>")}, "incomplete"),
    ],
)
def test_a_listing_that_fails_drops_no_files(s3, pages, cause):
    Path("bucket/model.gguf").write_bytes(CONTENTS)
    list_with(s3, pages)
    assert cause in error_of("convert", "s3://bucket/", "out.gguf")
    assert not Path("out.gguf").exists()
    list_with(s3, {None: refusal("AccessDenied")})
    assert list(ferry.open("s3://bucket/")) == ["w"]


@pytest.mark.parametrize(
    "pages",
    [
        {None: page("a.txt", more=token("2")), "2": page(more=token("3")), "3": page("m.gguf", "z.txt")},
        {None: page("a.txt", "m.gguf", more="<IsTruncated>true</IsTruncated>"), "m.gguf": page("z.txt")},
    ],
    ids=["an empty page", "markers"],
)
def test_every_page_of_a_listing_is_read(s3, pages):
    list_with(s3, pages)
    assert list(ferry.open("s3://bucket/").attachments) == ["a.txt", "z.txt"]


@pytest.mark.parametrize(("code", "status"), [("ExpiredToken", 400), ("InvalidObjectState", 403)])
def test_a_config_that_is_there_is_not_taken_for_absent(s3, code, status):
    checkpoints.gptq(64, 256, v2=True).write()
    s3.answer = lambda request: refusal(code, status) if "config.json" in request.path else s3.usual(request)
    with pytest.raises(ferry.RemoteError, match=rf"config\.json: the server answered {status}"):
        ferry.open("s3://model/model.safetensors")
