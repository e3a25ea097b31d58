"""Servers that redirect, refuse, fail, stall and lie."""

import base64
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import tensorferry as ferry
from judges import checkpoints, rasters
from judges.arrays import assert_identical, gaussian
from judges.mock_server import MockServer, Reply, file_reply
from judges.programs import PROGRAM, ROOT, error_of
from judges.servers import free_port

TENSORS = {f"w{i}": gaussian(300, 256, seed=i) for i in range(4)}


@pytest.fixture
def url(web):
    ferry.save("in.safetensors", TENSORS)
    return f"{web.url}/in.safetensors"


def assert_reads(url):
    """Piece by piece, and whole."""
    file = ferry.open(url)
    assert_identical({name: file[name].numpy() for name in file}, TENSORS)
    assert_identical(ferry.load(url), TENSORS)


def without(reply, *names):
    return replace(reply, headers={name: value for name, value in reply.headers.items() if name not in names})


def error_of_conversion(url, **options):
    """The old output stays. The glob has the header come first, by itself."""
    Path("out.npz").write_text("old")
    before = set(Path().iterdir())
    message = error_of("convert", url, "out.npz", "--include", "*", **options)
    assert (set(Path().iterdir()), Path("out.npz").read_text()) == (before, "old")
    return message


@pytest.mark.parametrize(
    "quirk",
    [
        "ignores ranges",
        "tells no size",
        "ignores later",
        "caps",
        "starts early",
        "chunks",
        "no tag",
        "weak tag",
        "star",
    ],
)
def test_odd_servers_are_read(web, url, quirk):
    def answer(request):
        path, reply = web.root / "in.safetensors", web.usual(request)
        start, end = request.range or (0, 0)
        if quirk in ("ignores ranges", "tells no size") or (quirk == "ignores later" and start):
            return replace(file_reply(path, None), chunked=quirk == "tells no size")
        if quirk == "star" and request.range:
            reply.headers["Content-Range"] = reply.headers["Content-Range"].split("/")[0] + "/*"
        return {
            "caps": lambda: file_reply(path, (start, min(end, start + 20_000))),
            "starts early": lambda: file_reply(path, (start // 4096 * 4096, end + 100)),
            "chunks": lambda: replace(reply, chunked=True),
            "no tag": lambda: without(reply, "ETag"),
            "weak tag": lambda: replace(reply, headers=reply.headers | {"ETag": 'W/"x"'}),
        }.get(quirk, lambda: reply)()

    web.answer = answer
    assert_reads(url)
    assert quirk == "caps" or len(web.requests) <= 8


@pytest.mark.parametrize("headers", [{}, {"Content-Range": "bytes */80"}])
def test_a_server_that_refuses_a_range_past_the_end(web, headers):
    ferry.save("in.npy", {"w": np.arange(9)})
    size = Path("in.npy").stat().st_size
    web.answer = lambda request: Reply(416, headers) if (request.range or (0, 0))[1] > size else web.usual(request)
    assert [values.tolist() for values in ferry.load(f"{web.url}/in.npy").values()] == [list(range(9))]
    web.answer = lambda _: Reply(416, headers)
    assert "answered 416" in error_of("inspect", f"{web.url}/in.npy")


def test_an_empty_file_is_called_so(web):
    Path("empty").touch()
    assert "empty" in error_of("inspect", f"{web.url}/empty").partition("/empty")[2]


@pytest.mark.parametrize("seed", range(4))
def test_passing_faults_are_retried(web, url, seed):
    chance, numbers = random.Random(seed), count()

    def answer(request):
        reply = web.usual(request)
        faults = [Reply(503), Reply(500), Reply(429), Reply(0), replace(reply, cut=chance.randrange(len(reply.body)))]
        return chance.choice(faults) if next(numbers) % 2 == 0 else reply

    web.answer = answer
    assert_reads(url)


def test_a_cut_body_goes_on_where_it_stopped(web, url):
    web.answer = lambda request: replace(web.usual(request), cut=400_000)
    assert_identical(ferry.load(url), TENSORS)
    assert web.bytes_sent == Path("in.safetensors").stat().st_size


def test_retry_after_is_kept(web, url):
    times = []

    def answer(request):
        times.append(time.monotonic())
        return Reply(429, {"Retry-After": 1}) if len(times) == 1 else web.usual(request)

    web.answer = answer
    ferry.open(url)
    assert times[1] - times[0] >= 1
    web.answer = lambda _: Reply(503, {"Retry-After": 3600})
    assert "asks to wait 3600 s" in error_of("inspect", url)
    web.answer = lambda _: Reply(429, {"RateLimit": '"resolvers";r=0;t=280'})
    assert "asks to wait 280 s" in error_of("inspect", url)


@pytest.mark.parametrize("status", [429, 503])
def test_a_server_that_takes_few_requests_at_once(web, status):
    pixels = rasters.random_pixels((1, 256, 128 * 160), "u2")
    raster = ferry.open_raster(f"{web.url}/{rasters.write('in.tif', pixels, 128)}")
    places, refused = threading.Semaphore(2), []

    def answer(request):
        if not places.acquire(blocking=False):
            refused.append(request)
            return Reply(status)
        time.sleep(0.02)
        places.release()
        return web.usual(request)

    web.answer = answer
    windows = [((0, 128), (left, left + 128)) for left in range(0, pixels.shape[2], 512)]
    assert np.array_equal(raster.read_windows(windows), [pixels[:, :128, slice(*columns)] for _, columns in windows])
    assert 0 < len(refused) < len(windows) + 10


@pytest.mark.parametrize("when", ["at once", "later"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda _: Reply(503), "503 Service Unavailable, in"),
        (lambda _: Reply(0), "cannot read from 127.0.0.1"),
        (lambda _: Reply(0, stalls=True), "stalled"),
        (lambda reply: replace(reply, cut=0), "cut its answer short"),
        (lambda reply: replace(reply, cut=10, stalls=True), "stalled"),
        (lambda reply: replace(reply, body=reply.body[1:]), "Content-Range"),
        (lambda reply: replace(reply, body=reply.body + b"more", chunked=True), "more than it announced"),
        (lambda reply: without(reply, "Content-Range"), "Content-Range"),
        (
            lambda reply: Reply(206, reply.headers | {"Content-Range": "bytes 999999-999999/1229088"}, b"x"),
            "another range|changed",
        ),
        (lambda reply: replace(reply, headers=reply.headers | {"Content-Encoding": "gzip"}), "compressed with gzip"),
        (lambda _: Reply(204), "answered 204"),
        (lambda _: Reply(302, {"Location": "/again"}), "redirects over 10 times"),
        (lambda _: Reply(302, {"Location": "file:///in.safetensors"}), "other than an http"),
    ],
)
def test_a_lasting_fault_is_an_error(web, url, fault, message, when, monkeypatch):
    monkeypatch.setenv("TENSORFERRY_HTTP_TIMEOUT", "0.6")
    web.answer = lambda request: (
        web.usual(request) if when == "later" and len(web.requests) == 1 else fault(web.usual(request))
    )
    found = error_of_conversion(url)
    assert any(part in found for part in message.split("|")), found


@pytest.mark.parametrize("sign", ["tag", "if-match", "date", "size", "shorter", "whole"])
def test_a_file_that_changes_is_an_error(web, url, sign):
    def answer(request):
        reply, first = web.usual(request), len(web.requests) == 1
        if first:
            ferry.save(
                "in.safetensors",
                {"w": np.zeros(9)} if sign == "shorter" else {n: -a for n, a in TENSORS.items()},
                {"size": "other"} if sign == "size" else None,
            )
        if sign == "if-match" and not first:
            return Reply(412) if request.headers["If-Match"] != reply.headers["ETag"] else without(reply, "ETag")
        if sign == "whole" and not first:
            return file_reply(web.root / "in.safetensors", None)
        reply.headers |= {"Last-Modified": f"Thu, 01 Jan 2026 00:00:0{int(first)} GMT"} if sign == "date" else {}
        return without(reply, "ETag") if sign in ("date", "size", "shorter") else reply

    web.answer = answer
    assert "the file changed on the server" in error_of_conversion(url)


@pytest.mark.parametrize("cut", [None, 500_000])
def test_a_file_with_no_version_is_never_a_mix_of_two(web, url, cut):
    """It is replaced by one of the same size after each answer."""
    versions = [TENSORS, {name: -values for name, values in TENSORS.items()}]

    def answer(request):
        reply = without(web.usual(request), "ETag")
        ferry.save("in.safetensors", versions[len(web.requests) % 2])
        return replace(reply, cut=cut) if len(web.requests) == 2 and cut else reply

    web.answer = answer
    if cut:
        assert "the file changed on the server" in error_of_conversion(url)
    else:
        file = ferry.open(url)
        assert_identical({name: file[name].numpy() for name in file}, versions[1])
        web.reset()
        ferry.open(url, verify=False)["w3"].numpy()
        assert all(request.range for request in web.requests)


def test_a_failed_read_can_be_tried_again(web):
    pixels = rasters.random_pixels((1, 600, 600), "u2")
    raster = ferry.open_raster(f"{web.url}/{rasters.write('in.tif', pixels, 64, compress='lzw')}")
    web.answer = lambda _: Reply(403)
    with pytest.raises(PermissionError):
        raster.read()
    web.answer = web.usual
    assert np.array_equal(raster.read(), pixels)


def test_a_config_that_fails_is_not_taken_for_absent(web, monkeypatch):
    monkeypatch.setenv("TENSORFERRY_HTTP_TIMEOUT", "1")
    checkpoints.gptq(64, 256, v2=True).write()
    web.answer = lambda request: Reply(500) if request.path.endswith("/config.json") else web.usual(request)
    for name in "model/", "model/model.safetensors":
        with pytest.raises(ferry.RemoteError, match=r"config\.json: the server answered 500"):
            ferry.open(f"{web.url}/{name}")


@pytest.mark.parametrize("status", [400, 401, 403])
def test_a_signed_url_that_hides_a_needed_config_is_refused(web, url, status):
    layer = checkpoints.gptq(64, 256, v2=True, sym=False)
    layer.write()
    web.answer = lambda request: web.usual(request) if request.path.endswith(".safetensors") else Reply(status)
    quantized = f"{web.url}/model/model.safetensors?signature=1"
    with pytest.raises(ferry.InexactError, match="--quantization-config"):
        ferry.load(quantized)
    told = ferry.load(quantized, quantization_config={"checkpoint_format": "gptq_v2"})
    assert_identical(told, ferry.load("model"))
    assert_reads(url)


@pytest.mark.parametrize(
    ("status", "kind", "advice"),
    [(401, PermissionError, "password"), (403, PermissionError, "password"), (404, FileNotFoundError, "check the URL")],
)
@pytest.mark.parametrize("name", ["in.gguf", "model/"])
def test_a_refusal_says_what_to_do_and_keeps_the_secrets(web, status, kind, advice, name):
    web.answer = lambda request: Reply(status, {}, f"{request.target} {request.headers}".encode())
    with pytest.raises(kind, match=f"{status} .*{advice}") as caught:
        ferry.open(web.url.replace("//", "//me:SECRET@") + f"/{name}?signature=SECRET")
    assert "SECRET" not in repr(caught.value)
    again = pickle.loads(pickle.dumps(caught.value))
    assert (type(again), str(again), again.status) == (type(caught.value), str(caught.value), status)
    assert isinstance(again, ferry.RemoteError)


@pytest.mark.parametrize(
    "url",
    [
        "http://me:SECRET@/x",
        "http://me:SE/CRET@127.0.0.1:x/",
        "https://",
        "gs://b/k?SECRET",
        "s3://key:SECRET@b/k",
        "hf://me:SECRET@org/repo",
    ],
)
def test_a_malformed_url_is_refused(no_accounts, url):
    with pytest.raises((ValueError, ferry.UnsupportedError)) as caught:
        ferry.open(url)
    assert "CRET" not in str(caught.value)


def test_a_url_in_the_wrong_place_keeps_its_secrets(web, url):
    for extra in f"{url}?SECRET", f"--unknown={url}?SECRET", f"--threads={url}?SECRET":
        assert "SECRET" not in error_of("convert", url, "out.npz", extra, status=2)
    assert_reads(f" {url}?SECRET\n")
    assert "SECRET" not in error_of("inspect", f" {web.url}/absent?SECRET")


def test_a_closed_port_and_a_url_to_write_to(url):
    assert "check the address" in error_of("inspect", f"http://127.0.0.1:{free_port()}/x")
    assert "only read" in error_of("convert", "in.safetensors", url, status=2)


def test_a_password_follows_a_redirect_only_within_its_origin(web, url):
    with MockServer(Path()) as other:
        hops = {"/a": "b?x=%2F", "/b": f"{other.url}/in.safetensors?signed=a%2Bb"}
        web.answer = lambda request: Reply(307, {"Location": hops[request.path]}, b"moved")
        assert_reads(web.url.replace("//", "//me:p%40ss@") + "/a")
        assert {r.headers["Authorization"] for r in web.requests} == {"Basic " + base64.b64encode(b"me:p@ss").decode()}
        assert {(r.target, r.headers["Authorization"]) for r in other.requests} == {
            ("/in.safetensors?signed=a%2Bb", None)
        }
        assert [request.target for request in web.requests] == ["/a", "/b?x=%2F"] * 2  # Once for each opening.


def test_a_redirect_that_expires_is_followed_anew(web, url):
    tickets, used = count(), set()

    def answer(request):
        if request.path == "/start":
            return Reply(302, {"Location": f"/in.safetensors?{next(tickets)}"})
        return Reply(403) if request.target in used else (used.add(request.target), web.usual(request))[1]

    web.answer = answer
    assert_reads(f"{web.url}/start")


def test_a_tag_goes_only_to_where_it_came_from(web, url):
    failed = []

    def answer(request):
        if request.path == "/start":
            return Reply(412) if request.headers["If-Match"] else Reply(302, {"Location": "/in.safetensors"})
        if request.range[0] and not failed:
            failed.append(request.headers["If-Match"])
            return Reply(500)
        return web.usual(request)

    web.answer = answer
    assert_reads(f"{web.url}/start")
    assert failed[0]


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "all_proxy"])
def test_proxies(web, url, monkeypatch, variable):
    with MockServer(Path()) as proxy:
        monkeypatch.setenv(variable, proxy.url.replace("//", "//me:SECRET@"))
        assert_reads(url)
        assert ({request.target for request in proxy.requests}, web.requests) == ({url}, [])
        proxy.answer = lambda _: Reply(407)
        assert "proxy's user" in (message := error_of("inspect", url))
        assert "SECRET" not in message
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert_reads(url)


@pytest.mark.parametrize("answered", [0, 1])
@pytest.mark.parametrize("job", ["program", "convert(url, 'out.npz', include='*')", "open(url)['w3'].numpy()"])
def test_ctrl_c_ends_a_wait(web, url, job, answered):
    web.answer = lambda request: web.usual(request) if len(web.requests) <= answered else Reply(0, stalls=True)
    command = [PROGRAM, "convert", url, "out.npz", "--include", "*"]
    if job != "program":
        command = [sys.executable, "-c", f"import tensorferry; url = {url!r}; tensorferry.{job}"]
    process = subprocess.Popen(
        command,
        env=os.environ | {"PYTHONPATH": str(ROOT / "python")},
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while len(web.requests) <= answered and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert process.wait(10) == -signal.SIGINT
    assert not Path("out.npz").exists()


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("meanwhile", ["overwritten", "expired", "nothing"])
def test_the_end_of_a_slow_body_is_vouched_for(web, url, ranges, meanwhile):
    path, cut, paused = Path("in.safetensors"), 500_000, threading.Event()

    def rest():
        time.sleep(0.7)
        if meanwhile == "overwritten":
            ferry.save(path, {name: -values for name, values in TENSORS.items()})
        paused.set()
        return path.read_bytes()[cut:]

    def answer(request):
        if paused.is_set() and meanwhile == "expired":
            return Reply(403)
        reply = file_reply(path, request.range if ranges else None)
        return reply if paused.is_set() or len(reply.body) < cut else replace(reply, cut=cut, rest=rest)

    web.answer = answer
    if meanwhile == "overwritten":
        assert "changed" in error_of("convert", url, "out.npz")
        assert not Path("out.npz").exists()
    else:
        assert_identical(ferry.load(url), TENSORS)


@pytest.mark.parametrize("status", [429, 503])
def test_a_rate_limit_may_count_the_redirect(web, url, status):
    def answer(request):
        if request.path == "/latest":
            return Reply(302, {"Location": url})
        return Reply(status) if web.requests[-2].path == "/latest" else web.usual(request)

    web.answer = answer
    assert_identical(ferry.load(f"{web.url}/latest"), TENSORS)


def test_a_url_that_was_made_a_path_says_so_and_keeps_its_secrets(url):
    path = Path(url.replace("//", "//me:SECRET@") + "?SECRET")
    with pytest.raises(ValueError, match="lost a slash") as raised:
        ferry.open(path)
    assert "SECRET" not in str(raised.value) + error_of("inspect", path, status=2)
    for destination in path, "ollama:new":
        assert "only read" in error_of("convert", "in.safetensors", destination, "--to", "gguf", status=2)
