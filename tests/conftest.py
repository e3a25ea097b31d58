import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("judges")
from judges.mock_server import MockServer  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Each test runs in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)
    return Path()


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
