"""hf:// against a mock of the hub and its CDN. tests/peers has the real one, and huggingface_hub's own cache."""

import filecmp
import json
import re
import shutil
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest

import tensorferry as ferry
from judges import checkpoints, rasters
from judges.arrays import assert_identical, gaussian
from judges.folders import write_folder
from judges.mock_server import MockServer, Reply, file_reply
from judges.programs import convert, error_of

COMMIT, OTHER = "a" * 40, "b" * 40
TOKEN = "hf_SECRET"


class Hub:
    """One repository, org/hf. Its weights are redirected to another origin, for the Range that was asked for."""

    def __init__(self, web, cdn):
        self.web, self.cdn = web, cdn
        self.folders = {COMMIT: write_folder()}
        self.revisions = {"main": COMMIT, "refs%2Fpr%2F1": COMMIT, "v%2F1": COMMIT}
        self.gated, self.has_api, self.more_names = False, True, []
        self.siblings = lambda names: names
        web.answer, cdn.answer = self.answer, self.answer_as_cdn

    def answer_as_cdn(self, request):
        signed = request.target.partition("?range=")[2]
        return self.cdn.usual(request) if signed in ("", request.headers["Range"]) else Reply(403)

    def tree(self, request, commit, folder):
        """Two entries a page."""
        root, start = self.folders[commit], int(parse_qs(urlsplit(request.target).query).get("cursor", [0])[0])
        if not (root / folder).is_dir():
            return Reply(404, {"X-Error-Code": "EntryNotFound"})
        entries = [
            {"type": "directory" if path.is_dir() else "file", "path": str(path.relative_to(root))}
            for path in sorted((root / folder).iterdir())
        ]
        link = f'<{self.web.url}{urlsplit(request.target).path}?cursor={start + 2}>; rel="next"'
        headers = {"Link": f'<{self.web.url}>; rel="first", {link}'} if entries[start + 2 :] else {}
        return Reply(200, headers, json.dumps(entries[start : start + 2]).encode())

    def answer(self, request):
        if found := re.match(r"/api/models/org/hf/tree/(\w+)/?([^?]*)", request.target):
            return self.tree(request, found[1], unquote(found[2]))
        found = re.fullmatch(
            r"/(?:api/models/(.+)/revision|(.+)/resolve)/([^/]+)/?(.*)", request.target.replace("%20", " ")
        )
        if (found[1] or found[2]) != "org/hf":
            return Reply(401, {"X-Error-Code": "RepoNotFound"})
        if (commit := self.revisions.get(found[3], found[3])) not in self.folders:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        folder = self.folders[commit]
        if found[1]:
            names = [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()] + self.more_names
            info = {"sha": commit, "siblings": [{"rfilename": name} for name in self.siblings(names)]}
            return Reply(200, {}, json.dumps(info).encode(), chunked=True) if self.has_api else Reply(404)
        if self.gated and (given := request.headers["Authorization"]) != f"Bearer {TOKEN}":
            return Reply(403 if given else 401, {"X-Error-Code": "GatedRepo", "X-Error-Message": given})
        if not (folder / found[4]).is_file():
            return Reply(404, {"X-Error-Code": "EntryNotFound"})
        if found[4].endswith(".safetensors"):
            location = f"{self.cdn.url}/{folder}/{quote(found[4])}?range={request.headers.get('Range', '')}"
            return Reply(302, {"Location": location, "X-Repo-Commit": commit})
        reply = file_reply(folder / found[4], request.range)
        reply.headers["X-Repo-Commit"] = commit
        return reply

    def cache(self, root="home/.cache/huggingface/hub"):
        shutil.copytree(self.folders[COMMIT], Path(root, "models--org--hf/snapshots", COMMIT))
        Path(root, "models--org--hf/refs").mkdir()
        Path(root, "models--org--hf/refs/main").write_text(COMMIT)


@pytest.fixture
def hub(web, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", web.url + "/")
    with MockServer(Path()) as cdn:
        yield Hub(web, cdn)


def assert_reads(url, path="hf"):
    assert_identical(ferry.load(url), ferry.load(path))


@pytest.mark.parametrize("has_api", [True, False])
@pytest.mark.parametrize("suffix", ["", "/", "@main", f"@{COMMIT}", "@refs/pr/1", "@v%2F1/"])
def test_a_repository_converts_as_its_folder_does(hub, suffix, has_api):
    hub.has_api = has_api
    assert filecmp.cmp(convert(f"hf://org/hf{suffix}", Path("a.gguf")), convert("hf", Path("b.gguf")), shallow=False)


def test_a_file_takes_two_requests(hub):
    ferry.open("hf://org/hf/model.safetensors")
    assert (len(hub.web.requests), len(hub.cdn.requests)) == (1, 1)


@pytest.mark.parametrize("url", ["hf://org/hf/large.safetensors", "{}/org/hf/resolve/main/large.safetensors"])
def test_one_resolve_serves_every_range(hub, url):
    ferry.save("hf/large.safetensors", tensors := {f"w{i}": gaussian(256, 1024, seed=i) for i in range(6)})
    file = ferry.open(url.format(hub.web.url))
    assert_identical({name: file[name].numpy() for name in reversed(list(file))}, tensors)
    assert [request.range for request in hub.web.requests] == [None]
    assert len(hub.cdn.requests) > 6


@pytest.mark.parametrize("chunked", [False, True])
def test_a_mirror_that_does_not_redirect_is_read_in_ranges(hub, chunked):
    ferry.save("hf/large.npy", {"w": (values := gaussian(1024, 1024))})
    hub.web.answer = lambda request: replace(hub.answer(request), chunked=chunked)
    (tensor,) = ferry.open("hf://org/hf/large.npy").values()
    assert_identical({"w": tensor[900:].numpy()}, {"w": values[900:]})
    assert [request.range is None for request in hub.web.requests] == [True] + [False] * (1 + chunked)


@pytest.mark.parametrize("headers", [{"RateLimit": '"resolvers"; r=0; t=1', "Retry-After": 9000}, {"Retry-After": 1}])
def test_a_rate_limit_is_waited_out_past_the_timeout(hub, monkeypatch, headers):
    monkeypatch.setenv("TENSORFERRY_HTTP_TIMEOUT", "0.9")
    renewal = time.monotonic() + 1.5
    hub.web.answer = lambda request: Reply(429, headers) if time.monotonic() < renewal else hub.answer(request)
    assert_reads("hf://org/hf/model.safetensors")
    assert len(hub.web.requests) <= 2
    hub.web.answer = lambda _: Reply(429, {"RateLimit": '"api";r=0;t=9000'})
    assert "asks to wait 9000 s" in error_of("inspect", "hf://org/hf")


@pytest.mark.parametrize("siblings", [[], [f"data/{number}" for number in range(1000)]], ids=["none", "cut short"])
def test_the_tree_is_paged_if_the_siblings_may_be_incomplete(hub, siblings):
    Path("hf/modeling_own.py").write_text("# Only a listing names this file.")
    Path("hf/a b").mkdir()
    write_folder("qwen2", Path("hf/a b/inner"))
    hub.siblings = lambda _: siblings
    assert list(ferry.open("hf://org/hf").attachments) == list(ferry.open("hf").attachments)
    assert_identical(ferry.load("hf://org/hf/a b/inner/"), ferry.load("hf/a b/inner"))
    assert "no such folder" in error_of("inspect", "hf://org/hf/absent/")
    hub.web.answer = lambda request: Reply(404) if "cursor" in request.target else hub.answer(request)
    assert "404" in error_of("convert", "hf://org/hf", "out/")


def test_siblings_that_may_be_incomplete_hide_no_file_of_a_mirror_with_no_tree(hub):
    hub.siblings = lambda _: ["model.safetensors", *(f"data/{number}" for number in range(1000))]
    hub.web.answer = lambda request: Reply(404) if "/tree/" in request.target else hub.answer(request)
    convert("hf://org/hf", "out/")
    assert sorted(path.name for path in Path("out").iterdir()) == sorted(path.name for path in Path("hf").iterdir())


def test_a_gated_config_is_not_taken_for_absent(hub):
    checkpoints.gptq(64, 256, v2=True).write()
    hub.folders[COMMIT], hub.gated = Path("model"), True
    hub.cache()
    Path("home/.cache/huggingface/hub/models--org--hf/snapshots", COMMIT, "config.json").unlink()
    assert "needs a token" in error_of("inspect", f"hf://org/hf@{COMMIT}/model.safetensors")


def test_a_cache_that_is_known_to_be_partial_drops_no_config(hub, monkeypatch):
    hub.cache()
    tree = Path("home/.cache/huggingface/hub/models--org--hf/trees", f"{COMMIT}.json")
    tree.parent.mkdir()
    names = [path.name for path in Path("hf").iterdir()] + ["README.md", "pytorch_model.bin.index.json"]
    tree.write_text(json.dumps({"format_version": 1, "files": {name: {} for name in names}}))
    monkeypatch.setenv("TENSORFERRY_HTTP_TIMEOUT", "1")
    hub.web.answer = lambda _: Reply(503)
    convert(f"hf://org/hf@{COMMIT}", "whole/")

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tree.parents[1] / "snapshots" / COMMIT / "tokenizer_config.json").unlink()
    assert_reads("hf://org/hf")
    assert "tokenizer_config.json: it is not in the cache" in error_of("convert", "hf://org/hf", "out/")
    convert("hf://org/hf", "out/", "--allow-inexact")


@pytest.mark.parametrize(
    "missing", ["source.spm", "tokenizer.model.v3", "sparse_linear.pt", "scene.RPB", "scene_RPC.TXT", "scene.xml"]
)
def test_a_cache_that_is_known_to_be_partial_drops_no_part_or_sidecar(hub, monkeypatch, missing):
    is_raster = missing.startswith("scene")
    if is_raster:
        Path("hf/scene.tif").write_bytes(rasters.one_strip(2, 2, bytes(4)))
    hub.cache()
    tree = Path("home/.cache/huggingface/hub/models--org--hf/trees", f"{COMMIT}.json")
    tree.parent.mkdir()
    tree.write_text(json.dumps({"files": {name: {} for name in [missing, *(p.name for p in Path("hf").iterdir())]}}))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    job = ("hf://org/hf/scene.tif", "out.tif") if is_raster else ("hf://org/hf", "out/")
    assert f"{missing}: it is not in the cache" in error_of("convert", *job)
    convert(*job, "--allow-inexact")


def test_subfolders_and_further_templates(hub):
    Path("hf/additional_chat_templates").mkdir()
    Path("hf/additional_chat_templates/tool_use.jinja").write_text("tools")
    write_folder("qwen2", Path("hf/inner"))
    assert_reads("hf://org/hf/inner", "hf/inner")
    convert("hf://org/hf", Path("a.gguf"))
    assert ferry.open("a.gguf").metadata["tokenizer.chat_template.tool_use"] == "tools"


def test_names_in_a_listing_stay_inside(hub):
    hub.more_names = ["../escape.json", "/root.json", "..", "a\\..\\..\\b.json", "x\0.json"]
    convert("hf://org/hf", "out/")
    assert sorted(path.name for path in Path("out").iterdir()) == sorted(path.name for path in Path("hf").iterdir())
    for url in "hf://org/hf/../../other/x", "hf://../x/y", "hf://org/hf@../x", "hf://", "hf://org/hf@/x":
        with pytest.raises(ValueError, match="not of the form"):
            ferry.open(url)


@pytest.mark.parametrize("path", ["", "/model.safetensors.index.json"])
def test_every_file_comes_from_one_commit(hub, path):
    ferry.convert("hf", "old/", max_shard_size=20_000)
    ferry.convert("hf", "new/", max_shard_size=20_000, dtype="f32")
    hub.folders = {COMMIT: Path("old"), OTHER: Path("new")}
    hub.web.answer = lambda request: (hub.answer(request), hub.revisions.update(main=OTHER))[0]
    assert_reads(f"hf://org/hf{path}")


@pytest.mark.parametrize(
    "way", ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HOME", "XDG_CACHE_HOME", "HOME"]
)
def test_the_token_goes_to_the_hub_alone(hub, monkeypatch, way):
    hub.gated = True
    path = Path(
        "there",
        {"HF_TOKEN_PATH": "", "HF_HOME": "token", "XDG_CACHE_HOME": "huggingface/token"}.get(
            way, ".cache/huggingface/token"
        ),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"\ufeff{TOKEN}\r\n")
    monkeypatch.setenv(way, f" {TOKEN}\n" if way.endswith("TOKEN") else "there")
    assert_reads("hf://org/hf")
    assert {request.headers["Authorization"] for request in hub.cdn.requests} == {None}
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    assert "needs a token" in error_of("inspect", "hf://org/hf")


def test_refusals_say_what_to_do(hub, monkeypatch):
    assert "no such repository, or it is private" in error_of("inspect", "hf://org/other")
    assert "no such revision" in error_of("inspect", "hf://org/hf@v9")
    assert "no such file" in error_of("inspect", "hf://org/hf/model.gguf")
    hub.gated = True
    for url in "hf://org/hf", "hf://org/hf/model.safetensors":
        assert re.search("401 .*gated, so it needs a token.*HF_TOKEN", error_of("inspect", url))
        for token, advice in ("hf_WRONG", "ask for access"), ("hf_WRONG\r\nX: y", "line break"):
            assert advice in (message := error_of("inspect", url, env={"HF_TOKEN": token}))
            assert "WRONG" not in message


@pytest.mark.parametrize(
    ("variable", "root"), [("HF_HUB_CACHE", "there"), ("HF_HOME", "there/hub"), ("", "home/.cache/huggingface/hub")]
)
def test_the_cache_spares_the_download(hub, monkeypatch, variable, root):
    monkeypatch.setenv(variable or "UNUSED", "there")
    hub.cache(root)
    Path(root, "models--org--hf/snapshots", COMMIT, "tokenizer.json").unlink()
    assert filecmp.cmp(convert("hf://org/hf", Path("a.gguf")), convert("hf", Path("b.gguf")), shallow=False)
    assert {Path(request.path).name for request in hub.web.requests} == {"main", "tokenizer.json"}
    hub.web.reset()
    assert_reads(f"hf://org/hf@{COMMIT}/model.safetensors")
    assert hub.web.requests == []


def test_a_stale_cache_is_read_only_when_asked_for(hub, monkeypatch):
    hub.cache()
    hub.folders[OTHER], hub.revisions["main"] = write_folder("qwen2", Path("new")), OTHER
    assert_reads("hf://org/hf", "new")
    assert_reads("hf://org/hf/model.safetensors", "new")

    monkeypatch.setenv("TENSORFERRY_HTTP_TIMEOUT", "1")
    hub.web.answer = lambda _: Reply(503)
    for url, doubt in ("hf://org/hf", "older commit"), (f"hf://org/hf@{COMMIT}", "lack some files"):
        with pytest.raises(ferry.InexactError, match=f"503.*HF_HUB_OFFLINE.*{doubt}"):
            ferry.open(url)
    with pytest.warns(ferry.ConversionWarning, match="older commit"):
        ferry.convert("hf://org/hf", "old/", allow_inexact=True)
    assert_identical(ferry.load("old"), ferry.load("hf"))

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    hub.web.reset()
    assert_reads("hf://org/hf")
    with pytest.raises(FileNotFoundError, match="not in the cache"):
        ferry.open("hf://org/hf/other.gguf")
    assert hub.web.requests == []
