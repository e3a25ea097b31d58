import itertools
import os
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("judges")
from judges.mock_server import MockServer  # noqa: E402
from judges.seeds import Seeds  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Each test runs in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)
    return Path()


@pytest.fixture(scope="session")
def seeds():
    return Seeds(Path(folder)) if (folder := os.environ.get("TENSORFERRY_SEEDS")) else None


@pytest.fixture(autouse=True)
def sow(seeds, tmp_path, monkeypatch):
    """What a test opens from memory, or leaves in its folder, seeds the fuzzers."""
    if seeds:
        core = import_module("tensorferry._core")
        borrow, calls = core.buffer_source, itertools.count()

        def keep_and_borrow(buffer):
            if (call := next(calls)) < 20 or call % 100 == 0:  # Some tests damage a file in every way.
                with memoryview(buffer) as contents:
                    seeds.add_contents(contents)
            return borrow(buffer)

        monkeypatch.setattr(core, "buffer_source", keep_and_borrow)
    yield
    if seeds:
        seeds.add_files(tmp_path)


@pytest.fixture
def no_accounts(monkeypatch, tmp_path):
    """Hides the tokens, caches and proxies of whoever runs the tests."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "AWS_", "OLLAMA_", "XDG_CACHE")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


@pytest.fixture
def web(no_accounts, here):
    """Serves the test's folder."""
    with MockServer(here) as server:
        yield server
