"""s3:// against MinIO, which checks every signature. boto3 fills the buckets."""

import filecmp
import json
import time
from pathlib import Path

import boto3
import pytest
from botocore.config import Config

import tensorferry as ferry
from judges.arrays import assert_identical, gaussian
from judges.folders import write_folder
from judges.programs import convert, error_of
from judges.servers import minio

KEY, SECRET, REGION = "tester", "SECRET/with+signs=", "eu-north-1"
TENSORS = {f"w{i}": gaussian(512, 1024, seed=i) for i in range(3)}
CONTENTS = ferry.save(None, TENSORS)


def connect(service, url):
    config = Config(signature_version="s3v4" if service == "s3" else "v4", retries={"max_attempts": 10}, proxies={})
    return boto3.client(
        service, REGION, endpoint_url=url, aws_access_key_id=KEY, aws_secret_access_key=SECRET, config=config
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio"), KEY, SECRET, REGION) as url:
        client = connect("s3", url)
        for bucket in "private", "public":
            client.create_bucket(Bucket=bucket)
            client.put_object(Bucket=bucket, Key="m.safetensors", Body=CONTENTS)
        statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::public/*"}
        client.put_bucket_policy(
            Bucket="public", Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        )
        yield client


@pytest.fixture
def anonymous(server, no_accounts, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.meta.endpoint_url)
    return server


@pytest.fixture
def s3(anonymous, monkeypatch):
    for name, value in {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_REGION": REGION}.items():
        monkeypatch.setenv(name, value)
    return anonymous


def upload_model(client, bucket, prefix):
    ferry.convert(write_folder(folder=Path("whole")), "hf/", max_shard_size=30_000)
    for path in Path("hf").iterdir():
        client.upload_file(path, bucket, prefix + path.name)
    return convert("hf", Path("local.gguf"))


@pytest.mark.parametrize("key", ["plain", "a b/ü+=&?#%41~*(1)'!,;@$.safetensors"])
def test_signed_reads(s3, key):
    s3.put_object(Bucket="private", Key=key, Body=CONTENTS)
    assert_identical(ferry.load(f"s3://private/{key}"), TENSORS)
    assert_identical({name: tensor.numpy() for name, tensor in ferry.open(f"s3://private/{key}").items()}, TENSORS)


@pytest.mark.parametrize("slash", ["", "/"])
def test_a_prefix_is_a_folder(s3, slash):
    local = upload_model(s3, "private", "my models+=ü/hf/")
    assert filecmp.cmp(convert(f"s3://private/my models+=ü/hf{slash}", Path("remote.gguf")), local, shallow=False)


def test_a_listing_of_several_pages(s3):
    for number in range(1001):
        s3.put_object(Bucket="private", Key=f"many/{number}.txt", Body=b"")
    s3.put_object(Bucket="private", Key="many/z.safetensors", Body=CONTENTS)
    assert len(ferry.open("s3://private/many/").attachments) == 1001


def test_anonymous_reads_of_a_bucket_that_cannot_be_listed(anonymous):
    assert_identical(ferry.load("s3://public/m.safetensors"), TENSORS)
    local = upload_model(anonymous, "public", "hf/")
    assert filecmp.cmp(convert("s3://public/hf/", Path("remote.gguf")), local, shallow=False)
    assert "403 Forbidden; it needs credentials" in error_of("inspect", "s3://private/m.safetensors")


def test_a_wrong_signature_is_not_taken_for_a_bucket_that_cannot_be_listed(s3):
    message = error_of("inspect", "s3://public/", env={"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert "s3://public/: the server answered 403 Forbidden; the signature is wrong" in message


def test_temporary_credentials_from_the_file_in_the_wrong_region(anonymous):
    sts = connect("sts", anonymous.meta.endpoint_url)
    given = sts.assume_role(RoleArn="arn:minio:iam:::role/any", RoleSessionName="test")["Credentials"]
    Path("home/.aws").mkdir(parents=True)
    Path("home/.aws/credentials").write_text(
        "[default]\naws_access_key_id = {AccessKeyId}\naws_secret_access_key = {SecretAccessKey}\n"
        "aws_session_token = {SessionToken}\n".format(**given)
    )
    assert_identical(ferry.load("s3://private/m.safetensors"), TENSORS)


def test_a_presigned_url_until_it_expires(anonymous):
    def presigned(seconds):
        return anonymous.generate_presigned_url("get_object", {"Bucket": "private", "Key": "m.safetensors"}, seconds)

    brief = presigned(1)
    assert_identical(ferry.load(presigned(600)), TENSORS)
    time.sleep(2)
    assert "may have expired" in (message := error_of("inspect", brief))
    assert "Signature" not in message


@pytest.mark.parametrize(
    ("path", "variables", "advice"),
    [
        ("private/m.safetensors", {"AWS_SECRET_ACCESS_KEY": "SECRET-wrong"}, "signature is wrong"),
        ("private/m.safetensors", {"AWS_ACCESS_KEY_ID": "SECRET-unknown"}, "access key is unknown"),
        ("private/m.safetensors", {"AWS_NO_SIGN_REQUEST": "YES"}, "needs credentials"),
        ("private/", {"AWS_SECRET_ACCESS_KEY": "SECRET-wrong"}, "signature is wrong"),
        ("private/absent", {}, "no such key"),
        ("absent/m.safetensors", {}, "no such bucket"),
    ],
)
def test_refusals(s3, path, variables, advice):
    assert advice in (message := error_of("inspect", f"s3://{path}", env=variables))
    assert "SECRET-" not in message


def test_an_object_that_is_replaced(s3):
    s3.put_object(Bucket="private", Key="changing", Body=CONTENTS)
    file = ferry.open("s3://private/changing")
    s3.put_object(Bucket="private", Key="changing", Body=CONTENTS[:-1] + b"!")
    with pytest.raises(ferry.RemoteError, match="changed"):
        file["w1"].numpy()
