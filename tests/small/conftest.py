"""These tests need the small library in build/small, which `./dev test-small` builds."""

import subprocess

import pytest

from judges.programs import BUILD, PEERS, ROOT


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    subprocess.check_call(["cmake", "--install", BUILD / "small", "--prefix", folder])
    return folder


def built_against(prefix, source, folder, *options):
    subprocess.check_call(["cmake", "-GNinja", "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}", *options])
    subprocess.check_call(["cmake", "--build", folder])
    return folder


@pytest.fixture(scope="session")
def small(prefix, tmp_path_factory):
    """The program `transcript`, linked to the installed small library."""
    return built_against(prefix, ROOT / "tests/small", tmp_path_factory.mktemp("transcript")) / "transcript"


@pytest.fixture(scope="session")
def full():
    return BUILD / "tests/small/transcript"


@pytest.fixture(scope="session")
def examples(prefix, tmp_path_factory):
    return built_against(prefix, ROOT / "examples", tmp_path_factory.mktemp("examples"), f"-DGGML_ROOT={PEERS}")
