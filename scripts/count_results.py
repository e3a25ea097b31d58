"""Prints one total for several JUnit reports. A report that is missing, since its suite crashed, is a failure."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcomes(report: Path) -> list[str]:
    if not report.exists():
        return ["failed"]
    tags = [{child.tag for child in case} for case in ElementTree.parse(report).iter("testcase")]
    return ["failed" if own & {"failure", "error"} else "skipped" if "skipped" in own else "passed" for own in tags]


def main() -> None:
    counts = Counter(outcome for path in sys.argv[1:] for outcome in outcomes(Path(path)))
    if counts["skipped"]:
        print(f"{counts['skipped']} skipped, for the reasons above")
    print(f"{counts['passed']} passed, {counts['failed']} failed")


if __name__ == "__main__":
    main()
