"""Converts hf/ with a changed config.json, and returns why that is refused. The config is restored afterwards."""

from contextlib import contextmanager
from pathlib import Path

from judges.folders import edit_json, inexact_cause
from judges.programs import error_of


@contextmanager
def _changed_config(changes):
    """Yields the output's path. It is the same for each key, so that a message cannot name a key by naming the path."""
    config, output = Path("hf/config.json"), Path("variant.gguf")
    original = config.read_text()
    edit_json(**changes)
    yield output
    config.write_text(original)
    output.unlink(missing_ok=True)


def inexact_cause_with(changes):
    with _changed_config(changes) as output:
        return inexact_cause("hf", output)


def error_with(changes, *options):
    with _changed_config(changes) as output:
        return error_of("convert", "hf", output, *options)
