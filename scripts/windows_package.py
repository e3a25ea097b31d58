"""Makes the zip for Windows: the program, its documents, and the licences of the libraries that it holds.

usage: windows_package.py BUILD LICENCES FOLDER
"""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Debian's copyright files only point to these texts. Nettle's LGPL asks for a copy of the GPL too.
COMMON_LICENCES = [Path("/usr/share/common-licenses", name) for name in ("Apache-2.0", "GPL-3", "LGPL-3")]


def main() -> None:
    build, licences, folder = map(Path, sys.argv[1:])
    (version,) = re.findall("^CMAKE_PROJECT_VERSION:STATIC=(.+)", (build / "CMakeCache.txt").read_text(), re.MULTILINE)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"tensorferry-{version}-windows-x86_64.zip"
    with tempfile.TemporaryDirectory() as work, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as package:
        program = Path(work, "tensorferry.exe")
        subprocess.check_call(["x86_64-w64-mingw32-strip", "-o", program, build / program.name])
        package.write(program, program.name)
        for document in [ROOT / "README.md", ROOT / "LICENSE", ROOT / "NOTICE", *sorted(ROOT.glob("docs/*.md"))]:
            package.write(document, document.relative_to(ROOT))
        for licence in [*sorted(licences.iterdir()), *COMMON_LICENCES]:
            package.write(licence, f"licenses/{licence.name}")
    print(path)


if __name__ == "__main__":
    main()
