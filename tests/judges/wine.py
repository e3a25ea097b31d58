"""The programs for Windows, and helpers that run them under the Wine that `./dev test-windows` starts."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from judges.programs import BUILD

WINDOWS_BUILD = BUILD / "windows"
EXE = WINDOWS_BUILD / "tensorferry.exe"
LIBRARIES = Path(os.environ.get("TENSORFERRY_WINDOWS", ""))
PREFIX = Path(os.environ.get("WINEPREFIX", ""))
DRIVE_C = PREFIX / "drive_c"


def start(*arguments, exe=EXE, env=None, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(["wine", exe, *map(str, arguments)], env=os.environ | (env or {}), **pipes | options)


def finish(process):
    """Returns the exit status, the standard output and the standard error. Line ends stay as the program wrote them."""
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    return process.returncode, output.decode(), errors.decode()


def run(*arguments, **options):
    """Checks that the program succeeds, and returns its standard output."""
    status, output, errors = finish(start(*arguments, **options))
    assert status == 0, errors
    return output


def error_of(*arguments, status=1, **options):
    """Checks that the program fails with no standard output, and returns its standard error."""
    result = finish(start(*arguments, **options))
    assert result[:2] == (status, ""), result
    return result[2]


def on_drive_z(path):
    """Returns the absolute Windows path of a file. Wine's drive Z: is this machine's root."""
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")


@contextmanager
def held_open(path, sharing):
    """Has another Windows program keep a file open. tests/windows/hold_open.cc lists the kinds of `sharing`."""
    with start(path, sharing, exe=WINDOWS_BUILD / "tests/windows/hold_open.exe", stdin=subprocess.PIPE) as holder:
        assert holder.stdout.readline().strip() == b"open"
        yield


def imports_of(binary):
    """Returns the names of the DLLs that a program or a DLL needs."""
    headers = subprocess.check_output(["x86_64-w64-mingw32-objdump", "--private-headers", binary], text=True)
    return {line.split()[-1].lower() for line in headers.splitlines() if "DLL Name:" in line}
