"""hf:// against a mock of the hub and its CDN. tests/peers has the real one, and huggingface_hub's own cache."""

import filecmp
import json
import re
import shutil
from pathlib import Path

import pytest

import tensorferry as ferry
from judges.arrays import assert_identical
from judges.folders import write_folder
from judges.mock_server import MockServer, Reply, file_reply
from judges.programs import convert, error_of

COMMIT, OTHER = "a" * 40, "b" * 40
TOKEN = "hf_SECRET"


class Hub:
    """One repository, org/hf. Its weights are redirected to another origin."""

    def __init__(self, web, cdn):
        self.web, self.cdn = web, cdn
        self.folders = {COMMIT: write_folder()}
        self.revisions = {"main": COMMIT, "refs%2Fpr%2F1": COMMIT, "v%2F1": COMMIT}
        self.gated, self.has_api, self.more_names = False, True, []
        web.answer = self.answer

    def answer(self, request):
        found = re.fullmatch(r"/(?:api/models/(.+)/revision|(.+)/resolve)/([^/]+)/?(.*)", request.target)
        if (found[1] or found[2]) != "org/hf":
            return Reply(401, {"X-Error-Code": "RepoNotFound"})
        if (commit := self.revisions.get(found[3], found[3])) not in self.folders:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        folder = self.folders[commit]
        if found[1]:
            names = [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()] + self.more_names
            info = {"sha": commit, "siblings": [{"rfilename": name} for name in names]}
            return Reply(200, {}, json.dumps(info).encode(), chunked=True) if self.has_api else Reply(404)
        if self.gated and (given := request.headers["Authorization"]) != f"Bearer {TOKEN}":
            return Reply(403 if given else 401, {"X-Error-Code": "GatedRepo", "X-Error-Message": given})
        if not (folder / found[4]).is_file():
            return Reply(404, {"X-Error-Code": "EntryNotFound"})
        if found[4].endswith(".safetensors"):
            return Reply(302, {"Location": f"{self.cdn.url}/{folder}/{found[4]}?signed", "X-Repo-Commit": commit})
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


def test_a_stale_cache_is_read_only_without_the_hub(hub, monkeypatch):
    hub.cache()
    hub.folders[OTHER], hub.revisions["main"] = write_folder("qwen2", Path("new")), OTHER
    assert_reads("hf://org/hf", "new")
    assert_reads("hf://org/hf/model.safetensors", "new")

    monkeypatch.setenv("TENSORFERRY_HTTP_TIMEOUT", "0.2")
    hub.web.answer = lambda _: Reply(503)
    with pytest.warns(ferry.ConversionWarning, match="503.*the cache is read instead"):
        assert_reads("hf://org/hf")

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    hub.web.reset()
    assert_reads("hf://org/hf")
    with pytest.raises(FileNotFoundError, match="not in the cache"):
        ferry.open("hf://org/hf/other.gguf")
    assert hub.web.requests == []
